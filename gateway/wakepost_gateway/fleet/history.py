"""A device's recent readings, in memory. They are kept as they came, and parsed only when somebody looks."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from wakepost_gateway.clock import Clock
from wakepost_gateway.fleet.payloads import read_numbers

_HEADER = Struct("<dH")  # When the payload came, and its length.


class Reading(NamedTuple):
    at: float  # On the gateway's clock.
    values: dict[str, float]


def reading_from(payload: bytes, came_at: float, clock: Clock) -> Reading:
    """A reading from a backlog was taken long before it came, so its own time counts where it can be placed."""
    values = read_numbers(payload)
    values.pop("seq", None)
    taken, unix = values.pop("time", None), clock.unix()
    if taken is None or unix is None:
        return Reading(came_at, values)
    return Reading(min(came_at, clock.now - (unix - taken)), values)


class History:
    """Two buffers. When the newer is full, the older is dropped whole."""

    __slots__ = ("_newer", "_older")

    def __init__(self) -> None:
        self._older = b""
        self._newer = bytearray()

    def add(self, now: float, payload: bytes, buffer_bytes: int) -> None:
        if len(self._newer) > buffer_bytes:
            self._older = bytes(self._newer)
            self._newer.clear()
        self._newer += _HEADER.pack(now, len(payload)) + payload

    def readings(self, clock: Clock) -> list[Reading]:
        """Oldest first."""
        readings = [reading_from(payload, came_at, clock) for came_at, payload in self._entries()]
        return sorted(readings, key=lambda reading: reading.at)

    def _entries(self) -> Iterator[tuple[float, bytes]]:
        data, end = self._older + self._newer, 0
        while end < len(data):
            came_at, length = _HEADER.unpack_from(data, end)
            end += _HEADER.size + length
            yield came_at, data[end - length : end]
