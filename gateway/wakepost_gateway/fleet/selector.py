"""`DEVICES`: how the command line, the API and the dashboard choose devices, by name, by pattern or by group."""

import fnmatch
import heapq
import re
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec import Struct

from wakepost_gateway.errors import UserError

MAX_PATTERNS = 20
MAX_PATTERN_LENGTH = 200
WILDCARDS = frozenset("*?[")
SORTED_AT_ONCE = 2000

_NUMBER = re.compile("[0-9]+")


class NoSuchDevices(UserError):
    """A name, pattern or group matches no device."""


class Selector(Struct, kw_only=True, forbid_unknown_fields=True):
    """With both `devices` and `group`, a device must match both. An endpoint's arguments may extend this class."""

    devices: str = ""  # Names and patterns, separated by commas.
    group: str = ""  # Groups, separated by commas.
    all: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.devices or self.group or self.all)

    @property
    def single_name(self) -> str | None:
        """The name, if this is one plain name rather than a list, a pattern or a group."""
        is_plain = self.devices and not self.group and not set(self.devices) & {*WILDCARDS, ","}
        return self.devices if is_plain else None

    def as_arguments(self) -> dict[str, object]:
        """The selector as arguments for the API."""
        return {key: value for key in Selector.__struct_fields__ if (value := getattr(self, key))}

    def describe(self) -> str:
        return (
            " in ".join(filter(None, [self.devices, self.group and f"group {self.group}"])) or "all devices"
        )

    def pick(self, names: Collection[str], groups: Mapping[str, Collection[str]]) -> set[str]:
        """Those of `names` that are selected. An empty selector selects them all.

        Each name, pattern and group must match a device, so that a mistyped one is never skipped in silence.
        """
        known = set(names)
        chosen = _named(self.devices, known) if self.devices else known
        if self.group:
            chosen = chosen & {name for each in _split(self.group) for name in _members(each, groups, known)}
        if not chosen and (self.devices or self.group):
            raise NoSuchDevices(f"No device matches {self.describe()}.")
        return chosen


def searcher(text: str) -> Callable[[str], object]:
    """A test of a name against what is typed in a search box: a pattern, or else any part of the name."""
    if not WILDCARDS & set(text):
        return lambda name: text in name
    _check_patterns([text])
    return re.compile(fnmatch.translate(text)).match


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """Sorts sensor-2 before sensor-10. It sorts in parts, since one long `sorted` would keep other threads waiting."""
    keyed = [(_NUMBER.sub(lambda digits: digits[0].zfill(20), name.casefold()), name) for name in names]
    parts = [sorted(keyed[start : start + SORTED_AT_ONCE]) for start in range(0, len(keyed), SORTED_AT_ONCE)]
    return [name for _, name in heapq.merge(*parts)]


def _split(text: str) -> set[str]:
    return {name for part in text.split(",") if (name := part.strip())}


def _named(text: str, known: set[str]) -> set[str]:
    if text in known:  # A device with no credential may have any name, even one that looks like a pattern.
        return {text}
    parts = _split(text)
    # The dashboard may name a whole fleet. Unlike `&` and `-`, comprehensions let other threads run meanwhile.
    chosen = {part for part in parts if part in known}
    patterns = sorted(part for part in parts if part not in known)
    for name in patterns:
        if not WILDCARDS & set(name):
            raise NoSuchDevices(f"There is no device {name!r}. `wakepost status` lists them.")
    _check_patterns(patterns)
    for pattern in patterns:
        if not (found := fnmatch.filter(known, pattern)):
            raise NoSuchDevices(f"No device matches {pattern!r}. `wakepost status` lists them.")
        chosen.update(found)
    return chosen


def _check_patterns(patterns: list[str]) -> None:
    if len(patterns) > MAX_PATTERNS or any(len(each) > MAX_PATTERN_LENGTH for each in patterns):
        raise UserError(f"Give at most {MAX_PATTERNS} patterns, of at most {MAX_PATTERN_LENGTH} characters.")


def _members(group: str, groups: Mapping[str, Collection[str]], known: set[str]) -> set[str]:
    if not (members := known.intersection(groups.get(group, ()))):
        raise NoSuchDevices(f"There is no group {group!r}. `wakepost group list` shows them.")
    return members
