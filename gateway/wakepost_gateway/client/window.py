"""The send window: how many bytes a connection may have unacknowledged, and how long it waits for a response.

Once bytes are written to a socket, an alarm cannot overtake them. So the window is limited to what the network has
been measured to carry in one round trip plus `QUEUE_S`, which is then the longest that an alarm waits behind a backlog.
"""

from collections.abc import Hashable

from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.runtime.clock import Clock

QUEUE_S = 0.75
MIN_BYTES = 2000
INITIAL_BYTES = 4000
MAX_BYTES = 64_000
RESPONSE_TIMEOUT_S = 30.0
SLOWEST_BYTES_A_SECOND = 500  # A packet larger than the window gets extra time, at this rate.


class Window:
    """The packets that await a response, each under a key that its sender chooses."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # Oldest first: each packet's size, when it was sent, and the bytes then in flight, its own included.
        self._pending: dict[Hashable, tuple[int, float, int]] = {}
        self._min_round_trip_s = NEVER
        self._timeout_started_at = clock.now
        self.limit_bytes = INITIAL_BYTES
        self.used_bytes = 0
        self.last_sent_at = clock.now

    def __contains__(self, key: Hashable) -> bool:
        return key in self._pending

    @property
    def deadline(self) -> float:
        """When the oldest packet times out. Responses to later packets do not extend this."""
        for size, sent_at, _ in self._pending.values():
            extra_s = max(0, size - self.limit_bytes) / SLOWEST_BYTES_A_SECOND
            return max(sent_at, self._timeout_started_at) + RESPONSE_TIMEOUT_S + extra_s
        return NEVER

    def add(self, key: Hashable, size: int) -> None:
        self.used_bytes += size
        self.last_sent_at = self._clock.now
        self._pending[key] = size, self.last_sent_at, self.used_bytes

    def acknowledge(self, key: Hashable) -> None:
        """Removes a packet, and adjusts the limit by how long its response took."""
        if key not in self._pending:
            return
        size, sent_at, in_flight = self._pending[key]
        self.discard(key)
        elapsed_s = max(self._clock.now - sent_at, 1e-6)
        self._min_round_trip_s = min(self._min_round_trip_s, elapsed_s)
        capacity = int(in_flight * (self._min_round_trip_s + QUEUE_S) / elapsed_s)
        if capacity < in_flight:  # The packet queued for longer than `QUEUE_S`.
            self.limit_bytes = max(MIN_BYTES, min(self.limit_bytes, capacity))
        elif capacity > self.limit_bytes and 2 * in_flight > self.limit_bytes:  # Grow only if over half full.
            self.limit_bytes = min(self.limit_bytes + size, capacity, MAX_BYTES)

    def discard(self, key: Hashable) -> None:
        """Removes a packet without measuring it."""
        if key in self._pending:
            if key == next(iter(self._pending)):
                self.restart_timeout()
            self.used_bytes -= self._pending.pop(key)[0]

    def restart_timeout(self) -> None:
        """Gives the oldest packet its full timeout again."""
        self._timeout_started_at = self._clock.now
