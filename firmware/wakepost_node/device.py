"""The device during one wake: what it remembers, and the messages that it makes."""

from wakepost_node import const
from wakepost_node.payload import members
from wakepost_node.sensing import sensors
from wakepost_node.storage.backlog import Backlog
from wakepost_node.storage.files import Files
from wakepost_node.storage.flash_state import Notes
from wakepost_node.storage.rtc_state import STATE, Memory

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

REJECTED_MS = const(4 * 3600000)  # between tries with credentials that were refused

_EARLY_MS = const(50)  # a wake this far ahead of its time is on time
_SEQ_BLOCK = const(256)
_ALARMS_AND_COUNTS = const(2000)


class Device:
    def __init__(self, board: "Board") -> None:
        self.board = board
        self.settings = board.settings
        self.memory = memory = Memory(board.read_memory())
        self.files = files = Files(board.flash, self._make_room)
        self.notes = Notes(files)
        self.alarms = Backlog("alarm", _ALARMS_AND_COUNTS, files, memory, self._dropped)
        self.counts = Backlog("count", _ALARMS_AND_COUNTS, files, memory, self._dropped)
        self.telemetry = Backlog("telemetry", self.settings.backlog, files, memory, self._dropped)
        self.backlogs = (self.alarms, self.counts, self.telemetry)
        self.battery_v: float | None = None
        self.urgent = False  # whether something cannot wait for the next report
        self.report_due = False
        self.restart = False
        self.configure()

    def configure(self) -> None:
        self.config: dict[str, Any] = self.settings.config.copy()
        self.config.update(self.notes.config)

    def interval_s(self) -> int:
        """A longer interval waits until the broker has the will delay to match."""
        wanted_s: int = self.config["interval_s"]
        return min(wanted_s, self.memory.agreed_s or wanted_s)

    def sample_s(self) -> int:
        interval_s = self.interval_s()
        return min(int(self.config.get("sample_s", interval_s)), interval_s)

    def remember(self) -> None:
        self.board.write_memory(self.memory.sealed())

    def end_wake(self) -> None:
        self.memory.awake = self.memory.sensor = 0
        self.remember()

    def back_off(self, cause: str) -> None:
        """Retries start at a second, and double."""
        memory = self.memory
        self.complain(cause)
        self.retry_in(min(1000 << min(memory.failures, 20), self._retry_cap_ms()))
        memory.failures = min(memory.failures + 1, 255)

    def retry_in(self, about_ms: int) -> None:
        self.memory.retry_at = self.board.time_ms() + about_ms * 3 // 4 + self.board.random(about_ms // 2)

    def _retry_cap_ms(self) -> int:
        """Short of the will delay, so that a device which a busy broker turns away is not called offline."""
        interval_s = self.interval_s()
        cap_s = max(interval_s, min(2 * interval_s, 3600))
        return 1000 * (min(cap_s, self.settings.keep_alive_s) if self.settings.mode == "connected" else cap_s)

    def complain(self, text: str) -> None:
        self.memory.error = bytes([min(ord(character), 126) for character in text[:100]])  # ASCII
        self.board.note("error", text)

    def changed(self) -> None:
        """To be called after changing a note that `state` shows."""
        self.memory.owed |= STATE
        self.notes.save()

    def set_error(self, name: str, text: str | None) -> None:
        errors = self.notes.errors
        if errors.get(name) != text:
            if text is None:
                del errors[name]
            else:
                errors[name] = text
                self.complain(name + ": " + text)
            self.changed()

    async def do_what_is_due(self) -> None:
        memory = self.memory
        now_ms = self.board.time_ms()
        if self.watch_inputs():
            self.urgent = True
            await self.sample()
        self.keep_schedule_in_reach(now_ms)
        # Both move on before any work, which may end in a reset, so that they stay in step.
        sample_at, report_at = memory.sample_at, memory.report_at
        memory.sample_at = _following(sample_at, self.sample_s() * 1000, now_ms)
        memory.report_at = _following(report_at, self.interval_s() * 1000, now_ms)
        if memory.sample_at != sample_at:
            await self.sample()
        if memory.report_at != report_at:
            self.report_due = True
            self.count()

    def keep_schedule_in_reach(self, now_ms: int) -> None:
        """Nothing is more than a period away, even if the period has shrunk or the clock has stepped back."""
        memory = self.memory
        memory.sample_at = min(memory.sample_at, now_ms + _EARLY_MS + self.sample_s() * 1000)
        memory.report_at = min(memory.report_at, now_ms + _EARLY_MS + self.interval_s() * 1000)
        if memory.retry_at:
            longest_ms = REJECTED_MS if memory.rejected else self._retry_cap_ms()
            memory.retry_at = min(memory.retry_at, now_ms + longest_ms * 5 // 4)

    def should_connect(self) -> bool:
        memory = self.memory
        if self.urgent and not memory.rejected:
            return True
        if memory.retry_at:
            return self.board.time_ms() + _EARLY_MS >= memory.retry_at
        return self.report_due or self.settings.mode == "connected"

    async def sample(self) -> dict[str, str]:
        values = await sensors.read_all(self)
        if values:
            self.add(self.telemetry, values)
        self.battery_v = sensors.battery_v(self)
        if self.battery_v and abs(self.battery_v * 1000 - self.memory.battery_mv) >= 100:
            self.memory.owed |= STATE
        if self.config["thresholds"] or self.notes.alarms:
            from wakepost_node.sensing.alarms import check_thresholds

            check_thresholds(self, values)
        self.remember()
        return values

    def watch_inputs(self) -> bool:
        if not self.settings.watched:
            return False
        from wakepost_node.sensing.inputs import watch

        return watch(self)

    def count(self) -> None:
        if self.settings.watched:
            from wakepost_node.sensing.inputs import count

            count(self)

    def next_seq(self) -> int:
        """Numbers are reserved in flash a block at a time, twice over so that damage to one file repeats none."""
        memory = self.memory
        if memory.seq >= memory.reserved_seq:
            for name in ("seq.a", "seq.b"):
                self.files.store(name, memory.seq + _SEQ_BLOCK)
            memory.reserved_seq = memory.seq + _SEQ_BLOCK
        memory.seq += 1
        return memory.seq

    def add(self, backlog: Backlog, values: dict[str, str]) -> None:
        seq = self.next_seq()
        self.board.note(backlog.kind, seq)
        backlog.add(seq, self.board.time_ms() // 1000, members(values).encode())

    def _make_room(self) -> bool:
        return self.telemetry.drop_oldest()

    def _dropped(self, kind: str, seqs: list[int]) -> None:
        self.board.note("dropped", (kind, seqs[0], seqs[-1]))
        self.notes.dropped += len(seqs)
        self.changed()


def _following(due_ms: int, period_ms: int, now_ms: int) -> int:
    """The first time on a grid that is not yet due. A `due_ms` of 0 starts a new grid."""
    due_ms = due_ms or now_ms
    late_ms = now_ms + _EARLY_MS - due_ms
    return due_ms if late_ms < 0 else due_ms + (late_ms // period_ms + 1) * period_ms
