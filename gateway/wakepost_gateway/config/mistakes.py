"""Explains a mistake in a TOML file: its line, its key and the likely fix.

This module is imported only when a file is bad. Its messages never quote a line or a value of the wrong type, which
may be a password.
"""

import math
import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

Place = tuple[str | int, ...]  # The keys and list indexes that lead to a value.
Convert = Callable[[Any, Any], Any]

_TOML_NAMES = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}
_BOUNDS = {">=": "at least", "<=": "at most", ">": "more than", "<": "less than"}
_SYNTAX_HINTS = [
    (r"\x00", "Save the file again with the encoding UTF-8"),
    (r"^[^#]*[\u2018\u2019\u201c\u201d]", 'Use straight quotes ("), not curly ones'),
    (r"^[^#\"']*[^\x00-\x7f]", "The line holds an unusual character, perhaps an invisible one. Retype it"),
    (r"^\s*```", "Remove the lines with ```, which belong to the page that this was copied from"),
    (r"^\s*(//|;)", "A comment starts with #"),
    (r"^\s*[\w.-]+\s*:", "Write key = value, with = and not a colon"),
    (r'=\s*"[^"]*\\', "Put text that holds a backslash in single quotes"),
    (r"(?i)=\s*(true|false|yes|no|on|off)\s*(#|$)", "Write true or false, in small letters"),
    (r"=\s*-?\d[\d.]*,\d", "Write numbers with a decimal point and no commas"),
    (r"=\s*[^\s\"'\[{]", 'Text, durations and sizes go in quotes, as in interval = "15m"'),
]


class Mistake(NamedTuple):
    place: Place
    problem: str


def explain_syntax(text: str, error: Exception) -> str:
    """Describes a TOML syntax error. The result follows the file's name in the message."""
    if isinstance(error, RecursionError):
        return ": its lists or tables nest too deeply."
    if not (match := re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", str(error))):
        return f": this is not valid TOML: {error}."
    cause, number = match[1], int(match[2])
    line = text.split("\n")[number - 1]
    if cause.startswith("Cannot"):
        return f", line {number}: this key or table is already set further up. Keep one of the two."
    hints = (f" {hint}." for pattern, hint in _SYNTAX_HINTS if re.search(pattern, line[:500]))
    return f", line {number}: this is not valid TOML: {cause}.{next(hints, '')}"


def explain_value(text: str, document: dict[str, Any], kind: Any, convert: Convert) -> str:
    """Describes the first value that does not fit the type `kind`. The result follows the file's name."""
    return explain(text, next(_mistakes(document, kind, (), convert)))


def explain(text: str, mistake: Mistake) -> str:
    """Formats a mistake to follow the file's name, with a line number if its key appears in `text`."""
    place, problem = mistake
    number = _line_of(place, text)
    line = f", line {number}" if 0 < number <= text.count("\n") + 1 else ""
    key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in place)[1:]
    return f"{line}: {key}{': ' if key else ''}{problem.rstrip('.')}{'' if problem.endswith('?') else '.'}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Names the choice that was probably meant, or else all of them."""
    choices = list(choices)
    word = word.lower()
    close = get_close_matches(word, choices, n=1) or [name for name in choices if word in name.split("_")]
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."


def _mistakes(value: Any, kind: Any, place: Place, convert: Convert) -> Iterator[Mistake]:
    """Yields the mistakes in a value, innermost first, since a table also fails whenever anything in it does."""
    container = _container_type(kind, value)
    arguments = get_args(container) or (Any,)
    if isinstance(value, dict) and _is_struct(container):
        fields = {field.encode_name: field for field in msgspec.structs.fields(container)}
        for key, item in value.items():
            if key in fields:
                yield from _mistakes(item, fields[key].type, (*place, key), convert)
            elif key != container.__struct_config__.tag_field:
                yield Mistake((*place, key), f"unknown key. {_unknown_key_advice(key, fields, place)}")
        for key, field in fields.items():
            if field.required and key not in value:
                yield Mistake(place, f"{key} is missing. Add it")
    elif isinstance(value, dict) and (container is Any or get_origin(container) is dict):
        for key, item in value.items():
            yield from _mistakes(key, arguments[0], (*place, key), convert)
            yield from _mistakes(item, arguments[-1], (*place, key), convert)
    elif isinstance(value, list) and container and arguments[1:] in ((), (...,)):
        for index, item in enumerate(value):
            yield from _mistakes(item, arguments[0], (*place, index), convert)
    elif isinstance(value, float) and not math.isfinite(value):
        yield Mistake(place, "must be a finite number")
    try:
        convert(value, kind)
    except msgspec.ValidationError as error:
        yield _reword(str(error), value, kind, place)


def _unknown_key_advice(key: str, fields: Iterable[str], place: Place) -> str:
    """Advice for an unknown key. Often it is a top-level key added at the end of the file, inside the last table."""
    advice = suggest(key, fields)
    if place and not advice.endswith("?"):
        return f"{advice} Or move it, since a key belongs to the [table] above it"
    return advice


def _reword(message: str, value: Any, kind: Any, place: Place) -> Mistake:
    """Turns msgspec's error message into a mistake in TOML's terms."""
    message, _, inner = message.partition(" - at `$")
    if isinstance(value, dict):
        tags = [option.__struct_config__ for option in _allowed_types(kind) if _is_struct(option)]
        if tags and tags[0].tag_field and value.get(tags[0].tag_field) not in [tag.tag for tag in tags]:
            key, names = tags[0].tag_field, [str(tag.tag) for tag in tags]
            if key not in value:
                return Mistake(place, f"{key} is missing. {suggest('', names)}")
            return Mistake((*place, key), f"{value[key]!r} is unknown. {suggest(str(value[key]), names)}")
        keys = re.split(r"[^\w.-]", message)[0].split(".")
        if not inner and keys[0] in value:
            return Mistake((*place, *keys), message.removeprefix(".".join(keys)).lstrip(": "))
    if message.startswith("Invalid enum value"):
        return Mistake(place, f"{value!r} is not allowed. {suggest(str(value), _choices(kind))}")
    if wrong := re.fullmatch(r"Expected `(.+)`, got `(.+)`", message):
        wanted = [name for name in wrong[1].split(" | ") if name != "null"]
        kinds = " or ".join(_TOML_NAMES.get(name, name) for name in wanted)
        return Mistake(place, f"must be {kinds}{_type_hint(wanted[0], wrong[2], place)}")
    if bound := re.fullmatch(r"Expected `\w+` (of length )?([<>]=?) (.+)", message):
        return Mistake(place, f"{'its length ' if bound[1] else ''}must be {_BOUNDS[bound[2]]} {bound[3]}")
    if message.startswith("Expected `str` matching regex") and (
        wanted_text := next(_descriptions(kind), None)
    ):
        return Mistake(place, f"must be {wanted_text}")
    return Mistake(place, message)


def _type_hint(wanted: str, found: str, place: Place) -> str:
    key = ".".join(step for step in place if isinstance(step, str))
    match wanted, found:
        case "array", "object":
            return f". Head each entry with double brackets: [[{key}]]"
        case "object", "array":
            return f". Head it with single brackets: [{key}]"
        case "array", _:
            return ". Put it in square brackets, even if it has one item"
        case "int" | "float" | "bool", "str":
            return ", without quotes"
    return ""


def _allowed_types(kind: Any) -> list[Any]:
    """The types that an annotation allows, without `Annotated`, None or unset."""
    if get_origin(kind) is Annotated:
        return _allowed_types(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [option for part in get_args(kind) for option in _allowed_types(part)]
    return [] if kind in (NoneType, msgspec.UnsetType) else [kind]


def _container_type(kind: Any, value: Any) -> Any:
    """The member of the annotation `kind` that should hold this table or list, if any."""
    for option in _allowed_types(kind):
        if isinstance(value, dict) and _is_struct(option):
            config = option.__struct_config__
            if not config.tag_field or value.get(config.tag_field) == config.tag:
                return option
        elif option is Any or get_origin(option) in (
            (dict,) if isinstance(value, dict) else (list, tuple, set, frozenset)
        ):
            return option
    return None


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _descriptions(kind: Any) -> Iterator[str]:
    for part in get_args(kind):
        if isinstance(part, msgspec.Meta) and part.description:
            yield part.description
        yield from _descriptions(part)


def _choices(kind: Any) -> Iterator[str]:
    for option in _allowed_types(kind):
        if get_origin(option) is Literal:
            yield from map(str, get_args(option))
        elif isinstance(option, type) and issubclass(option, Enum):
            yield from (str(member.value) for member in option)


def _line_of(place: Place, text: str) -> int:
    """The line that sets a key. tomllib keeps no positions, so this bisects for the fewest lines that define it."""
    lines = text.split("\n")

    def defines_key(count: int) -> bool:
        for end in range(count, min(count + 200, len(lines)) + 1):  # finish a value that spans lines
            try:
                found: Any = tomllib.loads("\n".join(lines[:end]))
                for step in place:
                    found = found[step]
            except tomllib.TOMLDecodeError:
                continue
            except (LookupError, TypeError):
                return False
            break
        return True

    return bisect_left(range(len(lines) + 1), True, key=defines_key)
