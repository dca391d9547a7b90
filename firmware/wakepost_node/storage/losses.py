"""Counts what flash loses to overflow or damage, and mends the backlogs. A routine wake does not load this."""

from wakepost_node import const
from wakepost_node.storage.rtc_state import PENDING_STATE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable

    from wakepost_node.board import Board
    from wakepost_node.storage.backlog import Backlog
    from wakepost_node.storage.flash_state import FlashState
    from wakepost_node.storage.rtc_state import RtcState


def drop_oldest(board: "Board", rtc: "RtcState", flash_state: "FlashState", backlog: "Backlog") -> bool:
    """Deletes the oldest segment, but never the one being written. Returns whether it deleted one."""
    segments = backlog.segments()
    if len(segments) < 2:
        return False
    seqs = _seqs(backlog, segments[0], rtc.released[backlog.index])
    backlog.files.remove(backlog.name(segments.pop(0)))
    if seqs:
        backlog.reset(rtc.in_flash[backlog.index] - len(seqs), seqs[-1])
        board.note("dropped", (backlog.kind, seqs[0], seqs[-1]))
        flash_state.dropped += len(seqs)
        rtc.mark_pending(PENDING_STATE)
        flash_state.save()
    backlog.save_waiting()
    return True


def recount(
    backlog: "Backlog",
    expected: int,
    after_seq: int,
    until_seq: int,
    released_seq: int,
    on_damage: "Callable[[str, int], None]",
) -> int:
    """Reads every segment, which together should hold `expected` records from after `after_seq` to `until_seq`.

    Those up to `released_seq` need not be sent again. Returns the last `seq` that the backlog has held.
    """
    kept: list[int] = []
    finished: list[int] = []
    waiting = 0
    for first_seq in backlog.list_segments():
        seqs = _seqs(backlog, first_seq, after_seq)
        expected -= len([seq for seq in seqs if seq <= until_seq])
        after_seq = seqs[-1] if seqs else after_seq
        unreleased = len([seq for seq in seqs if seq > released_seq])
        waiting += unreleased
        (kept if unreleased else finished).append(first_seq)
    last_seq = max(after_seq, released_seq)
    backlog.segments()[:] = kept
    backlog.reset(waiting, released_seq, last_seq)
    if expected > 0:
        on_damage(backlog.kind, expected)
    backlog.remove(finished)
    return last_seq


def _seqs(backlog: "Backlog", first_seq: int, after_seq: int) -> list[int]:
    return [record[0] for record in backlog.records(first_seq, after_seq)]
