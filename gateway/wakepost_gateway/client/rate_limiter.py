"""Spaces out publishes to stay under a cloud's rate limits. Some clouds silently discard the excess."""

from wakepost_gateway.config.bridge import CloudLimits
from wakepost_gateway.runtime.clock import Clock

MARGIN = 0.9  # Use this share of a limit, since the cloud measures it with another clock.
BURST_S = 0.04  # After an idle period, this much time's worth of messages may go at once.


class RateLimiter:
    def __init__(self, clock: Clock, limits: CloudLimits) -> None:
        self._clock = clock
        self._publishes_a_second = limits.publishes_a_second
        self._bytes_a_second = limits.bytes_a_second
        self.next_at = 0.0  # When the next message may be sent.

    def count(self, size: int) -> None:
        """Records that a message of `size` bytes was sent."""
        if self._publishes_a_second is not None:
            transfer_s = size / self._bytes_a_second if self._bytes_a_second else 0
            interval_s = max(1 / self._publishes_a_second, transfer_s) / MARGIN
            self.next_at = max(self.next_at, self._clock.now - BURST_S) + interval_s
