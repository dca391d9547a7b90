"""Decides when to connect again after a failure."""

from wakepost_node import const
from wakepost_node.sensing.schedule import EARLY_MS

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.sensing.schedule import Schedule
    from wakepost_node.storage.store import Store

_REJECTED_DELAY_MS = const(4 * 3600000)


class Backoff:
    def __init__(self, board: "Board", store: "Store", schedule: "Schedule") -> None:
        self._board = board
        self._store = store
        self._rtc = store.rtc
        self._schedule = schedule

    def may_connect(self, urgent: bool, report_due: bool) -> bool:
        """A retry replaces the report's own time. Urgent messages wait for neither, unless the login is wrong."""
        rtc = self._rtc
        if urgent and not rtc.rejected:
            return True
        if rtc.retry_at:
            return self._board.time_ms() + EARLY_MS >= rtc.retry_at
        return report_due or self._board.settings.mode == "connected"

    def on_failure(self, cause: str, min_failures: int = 0) -> None:
        """The delay starts at a second and doubles. `min_failures` starts it as if there had been that many."""
        failures = max(self._rtc.failures, min_failures)
        self._store.log_error(cause)
        self._retry_with_jitter(min(1000 << min(failures, 20), self._max_delay_ms()))
        self._rtc.failures = min(failures + 1, 255)

    def on_rejection(self) -> None:
        """The broker refused the credentials, so an early retry would fail too."""
        self._rtc.rejected = True
        self._retry_with_jitter(_REJECTED_DELAY_MS)

    def clear_rejection(self) -> None:
        self._rtc.rejected = False

    def clear_failures(self) -> None:
        """The next delay starts from a second again."""
        self._rtc.failures = 0

    def reset(self) -> None:
        """Also cancels the retry, so that connections follow the schedule again."""
        self._rtc.failures = self._rtc.retry_at = 0

    def retry_after(self, delay_ms: int) -> None:
        self._rtc.retry_at = self._board.time_ms() + delay_ms

    def clamp(self) -> None:
        """Keeps the retry within the longest delay from now, in case that shrank or the clock stepped back."""
        rtc = self._rtc
        if rtc.retry_at:
            longest_ms = _REJECTED_DELAY_MS if rtc.rejected else self._max_delay_ms()
            rtc.retry_at = min(rtc.retry_at, self._board.time_ms() + longest_ms * 5 // 4)

    def _retry_with_jitter(self, delay_ms: int) -> None:
        self.retry_after(delay_ms * 3 // 4 + self._board.random(delay_ms // 2))

    def _max_delay_ms(self) -> int:
        """Less than the will delay, so that a device which a busy broker refuses is not reported offline."""
        settings, interval_s = self._board.settings, self._schedule.interval_s()
        max_s = max(interval_s, min(2 * interval_s, 3600))
        return 1000 * (min(max_s, settings.keep_alive_s) if settings.mode == "connected" else max_s)
