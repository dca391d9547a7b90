"""Opens everything that outlasts a wake, numbers new messages, and records errors."""

from wakepost_node import const
from wakepost_node.payload import members
from wakepost_node.storage.backlog import Backlog
from wakepost_node.storage.files import Files
from wakepost_node.storage.flash_state import FlashState
from wakepost_node.storage.rtc_state import PENDING_STATE, RtcState

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board

_SEQ_BLOCK = const(256)
_MAX_ALARMS = const(2000)
_MAX_COUNTS = const(2000)


class Store:
    """The RTC state, the flash state and the three backlogs: alarms, counts and telemetry."""

    def __init__(self, board: "Board") -> None:
        self._board = board
        self.rtc = rtc = RtcState(board.read_memory(), board.write_memory)
        self.files = files = Files(board.flash, lambda: self._make_room(self.telemetry))
        self.flash_state = FlashState(files, board.settings.config)
        self.alarms = Backlog("alarm", _MAX_ALARMS, files, rtc, self._make_room)
        self.counts = Backlog("count", _MAX_COUNTS, files, rtc, self._make_room)
        self.telemetry: Backlog = Backlog("telemetry", board.settings.backlog, files, rtc, self._make_room)
        self.backlogs = (self.alarms, self.counts, self.telemetry)
        if self.flash_state.was_damaged:
            self.on_damage("notes")

    def add(self, backlog: Backlog, values: dict[str, str]) -> None:
        """Numbers and timestamps a new message, whose `values` are JSON already, and adds it to `backlog`."""
        seq = self.next_seq()
        self._board.note(backlog.kind, seq)
        backlog.add(seq, self._board.time_ms() // 1000, members(values).encode())

    def age_s(self, seq: int, stamped_s: int) -> int:
        """How long ago `add` stamped a message, or 0 if the clock has been set or has restarted since."""
        return self._board.time_ms() // 1000 - stamped_s if seq > self.rtc.synced_seq else 0

    def next_seq(self) -> int:
        """Numbers are reserved in flash a block at a time, in two files so that damage to one repeats no number."""
        rtc = self.rtc
        if rtc.seq >= rtc.reserved_seq:
            for name in ("seq.a", "seq.b"):
                self.files.save(name, rtc.seq + _SEQ_BLOCK)
            rtc.reserved_seq = rtc.seq + _SEQ_BLOCK
        rtc.seq += 1
        return rtc.seq

    def recount(
        self, backlog: Backlog, expected: int, after_seq: int, until_seq: int, released_seq: int
    ) -> int:
        """See `losses.recount`."""
        from wakepost_node.storage import losses

        return losses.recount(backlog, expected, after_seq, until_seq, released_seq, self.on_damage)

    def skip_seqs(self, last_seq: int) -> None:
        """After a reset, moves past `last_seq` and every number that was reserved, since any may have been used."""
        rtc, load = self.rtc, self.files.load
        rtc.seq = rtc.reserved_seq = max(rtc.seq, last_seq, load("seq.a") or 0, load("seq.b") or 0)

    def state_changed(self) -> None:
        """Call it after changing a part of `flash_state` that the `state` message shows. It saves the change."""
        self.rtc.mark_pending(PENDING_STATE)
        self.flash_state.save()

    def log_error(self, text: str) -> None:
        """Shows an error on the serial port, and keeps it for the `diagnostics` message."""
        self.rtc.last_error = bytes(min(ord(character), 126) for character in text[:100])  # ASCII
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

    def on_damage(self, name: str, count: int = 0) -> None:
        """Records that a file was found damaged, and that `count` messages were lost with it."""
        self.log_error("damage in flash: " + name)
        self.flash_state.damaged += 1
        self.flash_state.dropped += count
        self.state_changed()

    def _make_room(self, backlog: Backlog) -> bool:
        from wakepost_node.storage import losses

        return losses.drop_oldest(self._board, self.rtc, self.flash_state, backlog)
