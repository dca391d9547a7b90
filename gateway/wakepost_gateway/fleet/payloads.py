"""Parses the JSON that devices publish (`docs/reference/messages.md`).

A payload can hold any bytes, so nothing here raises.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from msgspec import DecodeError, Meta, Struct, json

from wakepost_gateway.runtime.clock import Clock

MAX_PAYLOAD_BYTES = 16_384
MAX_NUMBER = 1e15

T = TypeVar("T")


class Status(Struct):
    online: bool


class State(Struct, frozen=True, gc=False):
    firmware: str | None = None
    build: str | None = None  # A device that has none cannot be updated over the air.
    revision: int = 0
    config_version: int = 1
    mode: str | None = None
    interval_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    sample_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    battery: float | None = None
    cutoff_v: float = 3.2  # The voltage below which it stays asleep.
    signal: float | None = None
    commands: list[str] | None = None
    sensors: dict[str, str] | None = None
    counters: dict[str, str] | None = None
    thresholds: dict[str, dict[str, int | float]] | None = None
    alarms: dict[str, str] | None = None
    errors: dict[str, str] | None = None

    def unit_of(self, field: str) -> str:
        return (self.sensors or {}).get(field, "V" if field == "battery" else "")


class AlarmMessage(Struct):
    field: Annotated[str, Meta(max_length=100)]
    level: Literal["high", "low", "ok"]


class Reading(NamedTuple):
    at: float  # On the gateway's clock.
    values: dict[str, float]


def reader(kind: type[T], max_bytes: int = MAX_PAYLOAD_BYTES) -> Callable[[bytes], T | None]:
    """Returns a parser for `kind`, which gives None for a payload that is empty, too large or invalid."""
    decode = json.Decoder(kind).decode

    def read(payload: bytes) -> T | None:
        try:
            return decode(payload) if 0 < len(payload) <= max_bytes else None
        except (DecodeError, ValueError, RecursionError):
            return None

    return read


read_status = reader(Status)
read_state = reader(State)
read_alarm = reader(AlarmMessage)
_read_object = reader(dict[str, Any])


def read_object(payload: bytes) -> dict[str, Any]:
    """Parses a JSON object. Returns an empty dict for anything else, or for one with over 100 objects and arrays."""
    shallow = payload.count(b"{") + payload.count(b"[") <= 100
    return (shallow and _read_object(payload)) or {}


def read_numbers(payload: bytes) -> dict[str, float]:
    return {
        key: value
        for key, value in read_object(payload).items()
        if isinstance(value, int | float) and abs(value) < MAX_NUMBER
    }


def reading_from(payload: bytes, arrived_at: float, clock: Clock) -> Reading:
    """Parses a reading, and dates it on the gateway's clock.

    A reading from a backlog was taken long before it arrived, so its own `time` is used if the gateway knows the date.
    """
    values = read_numbers(payload)
    values.pop("seq", None)
    age_s = max(0, values.pop("age_s", 0))
    taken_unix, now_unix = values.pop("time", None), clock.unix()
    if taken_unix is None or now_unix is None:
        return Reading(arrived_at - age_s, values)
    return Reading(min(arrived_at, clock.now - (now_unix - taken_unix)), values)
