"""Sets the board's clock, and corrects the timestamps of readings that were taken while it was wrong.

A reading is stamped by the board's clock as it is: in the year 2000 after a power cut, and a few percent
off after a long outage. Setting the clock stores a correction for the readings since it was last set.
"""

from wakepost_node import const
from wakepost_node.storage.rtc_state import PENDING_ONLINE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.storage.store import Store

_YEAR_2020_S = const(1577836800)
_MIN_STEP_MS = const(2000)  # CONNACK gives only whole seconds
_MIN_CORRECTION_MS = const(60000)
_MAX_CORRECTIONS = const(4)


def is_set(board: "Board") -> bool:
    return board.time_ms() // 1000 >= _YEAR_2020_S


def synchronise(board: "Board", store: "Store", unix_ms: int, interval_s: int) -> None:
    if unix_ms // 1000 < _YEAR_2020_S:
        return
    rtc = store.rtc
    now_ms = board.time_ms()
    step_ms = unix_ms - now_ms
    if abs(step_ms) >= _MIN_STEP_MS:
        if (
            abs(step_ms) >= _MIN_CORRECTION_MS
            and rtc.seq > rtc.synced_seq
            and (rtc.synced_at or not is_set(board))
        ):
            since_s = rtc.synced_at // 1000
            span_s = max(now_ms // 1000 - since_s, 1)
            corrections = store.flash_state.corrections
            corrections.append([rtc.synced_seq, rtc.seq, since_s, span_s, step_ms // 1000])
            del corrections[:-_MAX_CORRECTIONS]
            store.flash_state.save()
        # With a clock that was off by a quarter of an interval, the will delay may have run out unnoticed.
        if abs(step_ms) > interval_s * 250:
            rtc.mark_pending(PENDING_ONLINE)
        board.set_time_ms(unix_ms)
        rtc.shift_times(step_ms)
    rtc.synced_at = unix_ms
    rtc.synced_seq = rtc.seq


def correct_time(corrections: list[list[int]], seq: int, time_s: int) -> int | None:
    """The Unix time of the reading `seq`, which the board's clock stamped `time_s`. None if that is unknown."""
    for after_seq, last_seq, since_s, span_s, step_s in corrections:
        if after_seq < seq <= last_seq:
            if time_s < _YEAR_2020_S:
                return time_s + step_s
            # The clock drifted gradually over the span, so the reading gets its share of the step.
            return time_s + step_s * min(max(time_s - since_s, 0), span_s) // span_s
    return time_s if time_s >= _YEAR_2020_S else None
