"""Spaces out publishes to stay under a cloud's rate limits. Some clouds silently discard the excess."""

from wakepost_gateway.config.bridge import CloudLimits
from wakepost_gateway.runtime.clock import Clock

MARGIN = 0.9  # Use this share of a limit, since the cloud measures it with another clock.
BURST = 0.036  # After an idle period, this share of a second's limit may go at once.
METERED_BURST = 0.45  # On a metered link, messages that go together save headers. The rate is lower to match.


class RateLimiter:
    def __init__(self, clock: Clock, limits: CloudLimits, metered: bool = False) -> None:
        self._clock = clock
        self._limits = limits
        self._share = MARGIN - METERED_BURST if metered else MARGIN
        self._burst_s = (METERED_BURST if metered else BURST) / self._share
        # By topic, when its next retained message may go. Soonest first.
        self._retained_at: dict[str, float] = {}
        self.next_at = 0.0  # When the next message may be sent.

    def count(self, size: int) -> None:
        """Records that a message of `size` bytes was sent."""
        limits = self._limits
        if limits.publishes_a_second is not None:
            transfer_s = size / limits.bytes_a_second if limits.bytes_a_second else 0
            interval_s = max(1 / limits.publishes_a_second, transfer_s) / self._share
            self.next_at = max(self.next_at, self._clock.now - self._burst_s) + interval_s

    def count_retained(self, topic: str) -> None:
        if self._limits.retained_interval_s:
            now, retained_at = self._clock.now, self._retained_at
            retained_at.pop(topic, None)
            retained_at[topic] = now + self._limits.retained_interval_s / MARGIN
            while retained_at[oldest := next(iter(retained_at))] < now:
                del retained_at[oldest]

    def retained_at(self, topic: str) -> float:
        """When a retained message may next be sent on a topic."""
        return self._retained_at.get(topic, 0)
