"""What a connection has sent and awaits an answer to: how much that may be, and how long it may take.

Bytes that were handed to a socket cannot be overtaken. So the allowance is what the link has shown that it carries
in one round trip and `QUEUE_S` more, and that is the longest that an alarm waits behind a backlog.
"""

from collections.abc import Hashable

from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.runtime.clock import Clock

QUEUE_S = 0.75
MIN_BYTES = 2000
FIRST_BYTES = 4000
MAX_BYTES = 64_000
PATIENCE_S = 30.0
SLOWEST_BYTES_A_SECOND = 500  # Assumed for a packet that is larger than the link has been seen to carry.


class Window:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # Oldest first: each one's size, when it left, and the bytes then in flight, its own included.
        self._awaited: dict[Hashable, tuple[int, float, int]] = {}
        self._round_trip_s = NEVER
        self._moved_at = clock.now
        self.allowance = FIRST_BYTES
        self.size = 0
        self.sent_at = clock.now

    def __contains__(self, key: Hashable) -> bool:
        return key in self._awaited

    @property
    def deadline(self) -> float:
        """When the oldest answer is overdue, whatever else has been answered since."""
        for size, sent_at, _ in self._awaited.values():
            extra_s = max(0, size - self.allowance) / SLOWEST_BYTES_A_SECOND
            return max(sent_at, self._moved_at) + PATIENCE_S + extra_s
        return NEVER

    def sent(self, key: Hashable, size: int) -> None:
        self.size += size
        self.sent_at = self._clock.now
        self._awaited[key] = size, self.sent_at, self.size

    def answered(self, key: Hashable) -> None:
        if key not in self._awaited:
            return
        size, sent_at, ahead = self._awaited[key]
        self.forget(key)
        took_s = max(self._clock.now - sent_at, 1e-6)
        self._round_trip_s = min(self._round_trip_s, took_s)
        fitting = int(ahead * (self._round_trip_s + QUEUE_S) / took_s)
        if fitting < ahead:
            self.allowance = max(MIN_BYTES, min(self.allowance, fitting))
        elif fitting > self.allowance and 2 * ahead > self.allowance:
            self.allowance = min(self.allowance + size, fitting, MAX_BYTES)

    def forget(self, key: Hashable) -> None:
        if key in self._awaited:
            if key == next(iter(self._awaited)):
                self.excuse()
            self.size -= self._awaited.pop(key)[0]

    def excuse(self) -> None:
        """Gives the oldest its time afresh."""
        self._moved_at = self._clock.now
