"""Keeps under the rates that a cloud allows. Some discard the excess without a word."""

from wakepost_gateway.config.bridge import CloudLimits
from wakepost_gateway.runtime.clock import Clock

MARGIN = 0.9  # The cloud's clock is not ours.
BURST_S = 0.04


class RateLimiter:
    def __init__(self, clock: Clock, limits: CloudLimits) -> None:
        self._clock = clock
        self._publishes = limits.publishes_a_second
        self._bytes = limits.bytes_a_second
        self.next_at = 0.0  # When another message may go.

    def count(self, size: int) -> None:
        if self._publishes is not None:
            cost_s = max(1 / self._publishes, size / self._bytes if self._bytes else 0) / MARGIN
            self.next_at = max(self.next_at, self._clock.now - BURST_S) + cost_s
