"""The table of message types, which decides each topic's QoS, retention, expiry and handling on the uplink."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import combinations
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.units import Duration
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.mqtt.topics import check_filter, matches

Qos = Annotated[int, Meta(ge=0, le=2)]
Direction = Literal["up", "down"]
Priority = Literal["first", "normal", "last"]

# In the cloud, these topics directly under the site belong to the bridge and to `unpack`.
BRIDGE_TOPICS = ("status", "packs", "dictionary", "receipts")


class MessageType(Struct, frozen=True):
    """One row of the table: how the messages of one type, such as telemetry, are handled."""

    name: str
    way: Direction = "up"  # "up" is towards the cloud.
    qos: int = 1
    retain: bool = False
    expiry: float | None = None  # Seconds, for a message that sets none of its own.
    topic: str | None = None  # A filter, in place of <site>/+/<name>.
    uplink_qos: int | None = None  # In place of `qos`, between the gateway and the cloud.
    priority: Priority = "normal"
    latest_only: bool = False  # A newer message on a topic replaces one that is still queued.
    spool: bool = True  # If not, it goes up only while the bridge is connected.
    pack: bool = False  # Many are sent up together, as one compressed message.

    @property
    def cloud_qos(self) -> int:
        return self.qos if self.uplink_qos is None else self.uplink_qos


BUILT_IN = (
    MessageType("alarm", qos=2, priority="first"),
    MessageType("reply", priority="first"),
    MessageType("count", qos=2),
    MessageType("status", retain=True, latest_only=True),
    MessageType("state", retain=True, latest_only=True),
    MessageType("telemetry", priority="last"),
    MessageType("diagnostics", qos=0, priority="last", spool=False),
    MessageType("config", way="down", retain=True),
    MessageType("command", way="down", qos=2, expiry=3600.0),
)


class TypeSettings(Table):
    """A `[types.NAME]` table: what it sets overrides that row of `BUILT_IN`, or makes a new row."""

    way: Direction | None = None
    qos: Qos | None = None
    retain: bool | None = None
    expiry: Duration | None = None
    topic: str | None = None
    uplink_qos: Qos | None = None
    priority: Priority | None = None
    latest_only: bool | None = None
    spool: bool | None = None
    pack: bool | None = None

    def __post_init__(self) -> None:
        if self.expiry is not None and not 1 <= self.expiry < 2**32:
            raise ValueError("expiry must be at least 1s, and under 136 years")
        if self.topic is not None:
            try:
                check_filter(self.topic)
            except ProtocolError as error:
                raise ValueError(f"topic is not a topic filter: {error.detail}") from None


class TypeTable:
    """A site's message types: `BUILT_IN` with the user's changes. Raises `ValueError` if those conflict."""

    def __init__(self, site: str, settings: dict[str, TypeSettings]) -> None:
        self.site = site
        self._rows = {row.name: row for row in BUILT_IN}
        for name, overrides in settings.items():
            changes = {key: value for key, value in structs.asdict(overrides).items() if value is not None}
            built_in = self._rows.get(name)
            self._rows[name] = structs.replace(built_in or MessageType(name), **changes)
            _check(self._rows[name], built_in, set(changes))
        self._filtered = [row for row in self if row.topic]
        for earlier, later in combinations(self._filtered, 2):
            if matches(self.topic_filter(earlier), self.topic_filter(later)):
                raise ValueError(
                    f"types.{later.name}.topic: {earlier.name} comes first and takes all of these topics. "
                    "Put the narrower type first"
                )

    def __getitem__(self, name: str) -> MessageType:
        return self._rows[name]

    def __iter__(self) -> Iterator[MessageType]:
        return iter(self._rows.values())

    def topic_filter(self, row: MessageType) -> str:
        return row.topic or f"{self.site}/+/{row.name}"

    def has_topics_under(self, prefix: str) -> bool:
        depth = prefix.count("/") + 1
        return any(matches("/".join(self.topic_filter(row).split("/")[:depth]), prefix) for row in self)

    def device_of(self, topic: str) -> str:
        """The device name in `<site>/<device>/...`, or "" for any other topic."""
        if not topic.startswith(self.site + "/"):
            return ""
        device, more, _ = topic[len(self.site) + 1 :].partition("/")
        return device if more else ""

    def type_of(self, topic: str) -> MessageType | None:
        """The type NAME for `<site>/<device>/NAME`, or else the first type whose own filter matches."""
        if device := self.device_of(topic):
            row = self._rows.get(topic[len(self.site) + len(device) + 2 :])
            if row is not None and row.topic is None:
                return row
        elif topic.startswith(self.site + "/") and topic[len(self.site) + 1 :] in BRIDGE_TOPICS:
            return None
        for row in self._filtered:
            if matches(self.topic_filter(row), topic):
                return row
        return None


def _check(row: MessageType, built_in: MessageType | None, given: set[str]) -> None:
    place = f"types.{row.name}"
    if not re.fullmatch(r"[\w-]+", row.name):
        raise ValueError(f"{place}: a type's name may hold only letters, digits, - and _")
    new_name = built_in is None and not row.topic
    if new_name and (near := get_close_matches(row.name.lower(), [each.name for each in BUILT_IN], 1, 0.8)):
        raise ValueError(f"{place}: did you mean {near[0]}? For a new type of this name, give its topic")
    if built_in is not None and (row.way != built_in.way or row.topic):
        raise ValueError(f"{place}: the way and topic of a built-in type are fixed. Add a type of your own")
    if row.name == "command" and row.retain:
        raise ValueError(f"{place}.retain: a retained command would run at every subscribe. Remove the line")
    if row.way == "down" and (upward := sorted(given & {"priority", "latest_only", "spool", "pack"})):
        raise ValueError(f"{place}.{upward[0]}: this applies only to types that go up. Remove the line")
    if row.pack and (row.latest_only or not row.spool):
        raise ValueError(f"{place}.pack: only a type that spools every message can be packed")
