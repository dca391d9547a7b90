"""The device during one wake: what it remembers, and the messages that it makes."""

from wakepost_node import alarms, const, sensors
from wakepost_node.backlog import Backlog
from wakepost_node.files import Files
from wakepost_node.memory import STATE, Memory
from wakepost_node.notes import Notes, next_seq
from wakepost_node.payload import encode, number

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board

_EARLY_MS = const(50)  # a wake this far ahead of its time is on time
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
        self._unsaved_drops = False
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

    def complain(self, text: str) -> None:
        self.memory.error = text[:60].encode()
        self.board.note("error", text)

    def changed(self) -> None:
        """To be called after changing a note that `state` shows."""
        self.memory.owed |= STATE
        self.notes.save()
        self._unsaved_drops = False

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
        if sensors.watch_pins(self):
            self.urgent = True
            await self.sample()
        self.keep_schedule_in_reach(now_ms)
        if now_ms + _EARLY_MS >= memory.sample_at:
            memory.sample_at = _following(memory.sample_at, self.sample_s() * 1000, now_ms)
            await self.sample()
        if now_ms + _EARLY_MS >= memory.report_at:
            memory.report_at = _following(memory.report_at, self.interval_s() * 1000, now_ms)
            self.report_due = True
            self.count()

    def keep_schedule_in_reach(self, now_ms: int) -> None:
        """Nothing is more than a period away, even if the period has shrunk or the clock has stepped back."""
        memory = self.memory
        memory.sample_at = min(memory.sample_at, now_ms + _EARLY_MS + self.sample_s() * 1000)
        memory.report_at = min(memory.report_at, now_ms + _EARLY_MS + self.interval_s() * 1000)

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
            self._add(self.telemetry, values)
        self.battery_v = sensors.battery_v(self)
        if self.battery_v and abs(self.battery_v * 1000 - self.memory.battery_mv) >= 100:
            self.memory.owed |= STATE
        if self.config["thresholds"] or self.notes.alarms:
            self._check_thresholds(values.copy())
        self.remember()
        return values

    def count(self) -> None:
        memory, totals = self.memory, self.notes.totals
        pulses = {
            sensors.label(options): memory.pulses[index]
            for index, options in enumerate(self.settings.watched)
            if options["driver"] == "pulse"
        }
        if any(count or name not in totals for name, count in pulses.items()):
            # In this order, a reset may lose pulses but never counts them twice, or lets a total fall.
            memory.pulses = [0, 0]
            self.remember()
            for name, count in pulses.items():
                totals[name] = totals.get(name, 0) + count
            self.notes.save()
            self._add(self.counts, {name: str(totals[name]) for name in pulses})

    def _check_thresholds(self, values: dict[str, str]) -> None:
        if self.battery_v:
            values["battery"] = values.get("battery") or number(self.battery_v, 2)
        levels = self.notes.alarms
        for field in sorted(values):
            rule = self.config["thresholds"].get(field, {})
            before = levels.get(field, "ok")
            level = alarms.level(rule, float(values[field]), before)
            if level == before:
                continue
            alarm = {"field": encode(field), "level": encode(level), "value": values[field]}
            if level == "ok":
                del levels[field]
            else:
                levels[field] = level
                alarm["limit"] = encode(rule["above" if level == "high" else "below"])
            self._add(self.alarms, alarm)  # first, so that a power cut repeats an alarm and loses none
            self.changed()
            self.urgent = True

    def _add(self, backlog: Backlog, values: dict[str, str]) -> None:
        body = ",".join([encode(name) + ":" + values[name] for name in sorted(values)])
        seq = next_seq(self.memory, self.files)
        self.board.note(backlog.kind, seq)
        backlog.add(seq, self.board.time_ms() // 1000, body.encode())
        if self._unsaved_drops:
            self.changed()

    def _make_room(self) -> bool:
        return self.telemetry.drop_oldest()

    def _dropped(self, kind: str, seqs: list[int]) -> None:
        self.board.note("dropped", (kind, seqs[0], seqs[-1]))
        self.notes.dropped += len(seqs)
        self._unsaved_drops = True


def _following(due_ms: int, period_ms: int, now_ms: int) -> int:
    return due_ms + period_ms if due_ms + period_ms > now_ms + _EARLY_MS else now_ms + period_ms
