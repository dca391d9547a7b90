"""Opens everything that outlasts a wake, numbers new messages, and records errors."""

from wakepost_node import const
from wakepost_node.payload import members
from wakepost_node.storage.backlog import Backlog
from wakepost_node.storage.files import Files
from wakepost_node.storage.flash_state import FlashState
from wakepost_node.storage.rtc_state import PENDING_STATE, RtcState

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Iterable

    from wakepost_node.board import Board

_SEQ_BLOCK = const(256)
_MAX_ALARMS = const(2000)
_MAX_COUNTS = const(2000)


class Store:
    """The RTC state, the flash state and the three backlogs: alarms, counts and telemetry."""

    def __init__(self, board: "Board") -> None:
        self._board = board
        self.rtc = rtc = RtcState(board.read_memory(), board.write_memory)
        self.files = files = Files(board.flash, lambda: self.telemetry.drop_oldest())
        self.flash_state = FlashState(files, board.settings.config)
        self.alarms = Backlog("alarm", _MAX_ALARMS, files, rtc, self._on_drop)
        self.counts = Backlog("count", _MAX_COUNTS, files, rtc, self._on_drop)
        self.telemetry: Backlog = Backlog("telemetry", board.settings.backlog, files, rtc, self._on_drop)
        self.backlogs = (self.alarms, self.counts, self.telemetry)

    def add(self, backlog: Backlog, values: dict[str, str]) -> None:
        """Numbers and timestamps a new message, whose `values` are JSON already, and adds it to `backlog`."""
        seq = self.next_seq()
        self._board.note(backlog.kind, seq)
        backlog.add(seq, self._board.time_ms() // 1000, members(values).encode())

    def next_seq(self) -> int:
        """Numbers are reserved in flash a block at a time, in two files so that damage to one repeats no number."""
        rtc = self.rtc
        if rtc.seq >= rtc.reserved_seq:
            for name in ("seq.a", "seq.b"):
                self.files.save(name, rtc.seq + _SEQ_BLOCK)
            rtc.reserved_seq = rtc.seq + _SEQ_BLOCK
        rtc.seq += 1
        return rtc.seq

    def recover(self, released: "Iterable[int]") -> None:
        """Rebuilds `seq` and the backlogs from flash. `released` has each backlog's last acknowledged `seq`."""
        rtc, load = self.rtc, self.files.load
        # Any `seq` that was reserved may have been used.
        rtc.seq = rtc.reserved_seq = max(rtc.seq, load("seq.a") or 0, load("seq.b") or 0)
        for backlog, released_seq in zip(self.backlogs, released):
            rtc.seq = max(rtc.seq, backlog.recover(released_seq))

    def state_changed(self) -> None:
        """Call it after changing a part of `flash_state` that the `state` message shows. It saves the change."""
        self.rtc.mark_pending(PENDING_STATE)
        self.flash_state.save()

    def log_error(self, text: str) -> None:
        """Shows an error on the serial port, and keeps it for the `diagnostics` message."""
        self.rtc.last_error = bytes([min(ord(character), 126) for character in text[:100]])  # ASCII
        self._board.note("error", text)

    def set_error(self, name: str, text: str | None) -> None:
        """Sets, or with None clears, one of the lasting errors that the `state` message lists."""
        errors = self.flash_state.errors
        if errors.get(name) != text:
            if text is None:
                del errors[name]
            else:
                errors[name] = text
                self.log_error(name + ": " + text)
            self.state_changed()

    def _on_drop(self, kind: str, seqs: list[int]) -> None:
        self._board.note("dropped", (kind, seqs[0], seqs[-1]))
        self.flash_state.dropped += len(seqs)
        self.state_changed()
