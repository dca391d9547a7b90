"""Keeps a repeated problem from flooding the log: the first report goes out, and the rest become one sum."""

from collections.abc import Callable
from typing import Generic, TypeVar

from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.timers import Timers

K = TypeVar("K")


class ReportLimiter(Generic[K]):
    """Allows `limit` reports for each key within a window, which opens with the first report.

    When the window closes, it calls `report_sum(key, count)` for each key that had reports suppressed.
    """

    def __init__(
        self,
        timers: Timers,
        clock: Clock,
        window_s: float,
        report_sum: Callable[[K, int], None],
        limit: int = 1,
    ) -> None:
        self._clock = clock
        self._window_s = window_s
        self._report_sum = report_sum
        self._limit = limit
        self._allowed: dict[K, int] = {}
        self._suppressed: dict[K, int] = {}
        self._timer = timers.new(self._close_window)

    def allow(self, key: K, count: int = 1) -> bool:
        """Returns whether the caller should report now. If not, `count` is added to the key's sum."""
        if not self._allowed:
            self._timer.set(self._clock.now + self._window_s)
        allowed = self._allowed.get(key, 0)
        if allowed < self._limit:
            self._allowed[key] = allowed + 1
            return True
        self._suppressed[key] = self._suppressed.get(key, 0) + count
        return False

    def _close_window(self) -> None:
        suppressed, self._suppressed, self._allowed = self._suppressed, {}, {}
        for key, count in suppressed.items():
            self._report_sum(key, count)
