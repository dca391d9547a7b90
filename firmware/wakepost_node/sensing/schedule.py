"""When the next sample and the next report are due."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.storage.flash_state import FlashState
    from wakepost_node.storage.rtc_state import RtcState

EARLY_MS = const(50)  # a wake this far ahead of its time counts as on time


class Schedule:
    def __init__(self, rtc: "RtcState", flash_state: "FlashState") -> None:
        self._rtc = rtc
        self._flash_state = flash_state

    def interval_s(self) -> int:
        """Seconds between reports. A longer interval applies only once the broker has a will delay to match."""
        configured_s: int = self._flash_state.config["interval_s"]
        return min(configured_s, self._rtc.will_interval_s or configured_s)

    def sample_s(self) -> int:
        """Seconds between samples."""
        interval_s = self.interval_s()
        return min(int(self._flash_state.config.get("sample_s", interval_s)), interval_s)

    def advance(self, now_ms: int) -> tuple[bool, bool]:
        """Returns whether a sample is due, and whether a report is, and moves each that is to its next time."""
        self.clamp(now_ms)
        rtc = self._rtc
        sample_at, report_at = rtc.sample_at, rtc.report_at
        rtc.sample_at = _next_time(sample_at, self.sample_s() * 1000, now_ms)
        rtc.report_at = _next_time(report_at, self.interval_s() * 1000, now_ms)
        return rtc.sample_at != sample_at, rtc.report_at != report_at

    def move_to(self, sample_at: int, report_at: int) -> None:
        """A time of 0 is due at once, and its periods are then counted from that moment."""
        self._rtc.sample_at, self._rtc.report_at = sample_at, report_at

    def clamp(self, now_ms: int) -> None:
        """Keeps each time within one period from now, in case the period shrank or the clock stepped back."""
        rtc = self._rtc
        rtc.sample_at = min(rtc.sample_at, now_ms + EARLY_MS + self.sample_s() * 1000)
        rtc.report_at = min(rtc.report_at, now_ms + EARLY_MS + self.interval_s() * 1000)


def _next_time(due_ms: int, period_ms: int, now_ms: int) -> int:
    """`due_ms` plus as many whole periods as put it in the future."""
    due_ms = due_ms or now_ms
    late_ms = now_ms + EARLY_MS - due_ms
    return due_ms if late_ms < 0 else due_ms + (late_ms // period_ms + 1) * period_ms
