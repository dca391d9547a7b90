"""The log of alarms: when each began and ended, its value and limit, and who acknowledged it.

A device may repeat a message, or send it long after the event. Each message is therefore placed among its field's
alarms by its `seq` and `time`, and not by when it arrived.
"""

from collections.abc import Callable
from typing import Literal

from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.fleet.payloads import read_alarm, read_numbers, read_state
from wakepost_gateway.fleet.records import ALARMS, LAST_ALARM_ID, Acknowledgement, Alarm, Transition
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.runtime.sliced_job import SlicedJob

MAX_ALARMS = 10_000
MIN_ALARMS = 100
BUDGET_BYTES_PER_ALARM = 20_000  # An alarm takes about 1 kB, so the log stays within 5% of the memory budget.
MAX_ALARMS_PER_DEVICE = 1000
MAX_ACTIVE_PER_DEVICE = 64
CHANGES_PER_COMMIT = 150  # Logging this many alarms, and preparing their notifications, takes about 6 ms.
MAX_NAME_LENGTH = 200
MAX_NOTE_LENGTH = 500
MAX_SEQ_DISTANCE = 100_000  # A `seq` further below another than this is taken to come from another board.
MAX_UNIX_TIME = 2**32
DATING_INTERVAL_S = 60

Change = Literal["began", "ended", "acknowledged", "device removed"]


class AlarmLog:
    def __init__(self, broker: Broker, is_device: Callable[[str], bool]) -> None:
        services = broker.services
        self._journal, self._clock, self._memory = services.journal, services.clock, services.memory
        self._device_of, self._is_device = broker.types.device_of, is_device
        self._max_alarms = max(MIN_ALARMS, min(MAX_ALARMS, services.memory.limit // BUDGET_BYTES_PER_ALARM))
        self.by_id = dict(sorted((alarm.id, alarm) for _, alarm in ALARMS.scan(self._journal)))
        self._last_id = max([LAST_ALARM_ID.get(self._journal) or 0, *self.by_id])
        self._by_device: dict[str, list[Alarm]] = {}  # A field's alarms are in the order in which they began.
        # The devices that have each number of alarms. The inner dicts serve as sets that keep their order.
        self._devices_by_count: dict[int, dict[str, None]] = {}
        for alarm in self.by_id.values():
            self._insert(alarm)
        # By device: an `ok` that overtook its alarm.
        self._early_ends: dict[str, tuple[str, Transition]] = {}
        self._dating = SlicedJob(services.timers, self._clock, self._add_dates, DATING_INTERVAL_S)
        self._dating.run_now()
        self.listeners: list[Callable[[Alarm, Change], None]] = []
        broker.watch(f"{broker.types.site}/+/alarm", self._on_alarm)
        broker.watch(f"{broker.types.site}/+/state", self._on_state)

    def devices(self) -> list[str]:
        return list(self._by_device)

    def of(self, device: str) -> list[Alarm]:
        return self._by_device.get(device, [])

    def active(self, device: str) -> list[Alarm]:
        return [alarm for alarm in self.of(device) if alarm.ended is None]

    def acknowledge(self, alarm: Alarm, user: str, note: str) -> bool:
        """Returns False, and changes nothing, if the alarm has been acknowledged already."""
        if alarm.acknowledged is not None:
            return False
        alarm.acknowledged = Acknowledgement(self._clock.now, self._clock.unix(), user, note)
        self._save(alarm, "acknowledged")
        return True

    def end_all(self, device: str) -> None:
        """Ends a removed device's alarms."""
        self._early_ends.pop(device, None)
        for alarm in self.active(device):
            alarm.ended = self._now()
            self._save(alarm, "device removed")

    def purge(self, device: str) -> bool:
        """Deletes a device's alarms. Returns whether it had any."""
        alarms = self._by_device.pop(device, [])
        self._recount(device, len(alarms))
        for alarm in alarms:
            self._delete(alarm)
        return bool(alarms)

    def _on_alarm(self, message: Message) -> None:
        device, report = self._device_of(message.topic), read_alarm(message.payload)
        if report is not None and self._is_logged(device):
            numbers = {key: float(value) for key, value in read_numbers(message.payload).items()}
            self._apply(device, report.field, report.level, self._transition(numbers), numbers.get("limit"))
            if message.qos and not self._journal.failure:  # Subscribers would wait for the disk too.
                message.batch = self._journal.require()

    def _on_state(self, message: Message) -> None:
        """`state` lists the active alarms, which makes up for an `alarm` message that was lost or never sent."""
        device = self._device_of(message.topic)
        if not (self.of(device) or b'"alarms"' in message.payload) or not self._is_logged(device):
            return
        if (state := read_state(message.payload)) is None:
            return
        levels = state.alarms or {}
        for alarm in self.active(device):
            if levels.get(alarm.field) != alarm.level:
                self._end(alarm, self._now())
        for field, level in list(levels.items())[:MAX_ACTIVE_PER_DEVICE]:
            if level in ("high", "low") and len(field) <= MAX_NAME_LENGTH:
                limit = (state.thresholds or {}).get(field, {}).get("above" if level == "high" else "below")
                self._apply(device, field, level, self._now(), limit)

    def _is_logged(self, device: str) -> bool:
        return len(device) <= MAX_NAME_LENGTH and self._is_device(device)

    def _apply(self, device: str, field: str, level: str, new: Transition, limit: float | None) -> None:
        alarms = [alarm for alarm in self.of(device) if alarm.field == field]
        if any(_is_repeat(new, alarm.began) or _is_repeat(new, alarm.ended) for alarm in alarms):
            return
        following = None
        while alarms and _is_before(new, alarms[-1].began):
            following = alarms.pop()
        previous = alarms[-1] if alarms else None
        if previous is not None and (previous.ended is None or _is_before(new, previous.ended)):
            if previous.level == level:
                if new.is_reported and not previous.began.is_reported:
                    previous.began, previous.limit = new, limit
                    self._save(previous)
                return
            self._end(previous, new)
        elif level == "ok":
            if previous is not None and previous.ended is not None and not previous.ended.is_reported:
                self._end(previous, new)
            elif len(self._early_ends) < self._max_alarms:
                self._early_ends[device] = field, new
        if level != "ok":
            self._begin(Alarm(self._last_id + 1, device, field, level, limit, new), following)

    def _begin(self, alarm: Alarm, following: Alarm | None) -> None:
        """An alarm that arrives after a later one of its field has ended, at the latest, when that one began."""
        field, early_end = self._early_ends.get(alarm.device, ("", None))
        if field == alarm.field and early_end is not None and _is_before(alarm.began, early_end):
            alarm.ended = self._early_ends.pop(alarm.device)[1]
        elif following is not None:
            began = following.began
            alarm.ended = Transition(began.at, began.unix, began.seq, began.time)
        elif len(self.active(alarm.device)) >= MAX_ACTIVE_PER_DEVICE:
            return
        self._make_room(alarm.device)
        self._last_id, self.by_id[alarm.id] = alarm.id, alarm
        LAST_ALARM_ID.put(self._journal, "", alarm.id)
        self._insert(alarm)
        self._save(alarm, "began")

    def _end(self, alarm: Alarm, end: Transition) -> None:
        was_active, alarm.ended = alarm.ended is None, end
        self._save(alarm, "ended" if was_active else None)

    def _insert(self, alarm: Alarm) -> None:
        alarms = self._by_device.setdefault(alarm.device, [])
        position = len(alarms)
        for index in reversed(range(len(alarms))):
            if alarms[index].field == alarm.field:
                if not _is_before(alarm.began, alarms[index].began):
                    break
                position = index
        alarms.insert(position, alarm)
        self._recount(alarm.device, len(alarms) - 1)

    def _recount(self, device: str, old_count: int) -> None:
        if old_count:
            del self._devices_by_count[old_count][device]
            if not self._devices_by_count[old_count]:
                del self._devices_by_count[old_count]
        if count := len(self.of(device)):
            self._devices_by_count.setdefault(count, {})[device] = None

    def _make_room(self, device: str) -> None:
        """The device with the most alarms loses its oldest, so one that flaps cannot push out the others'."""
        if len(self.of(device)) < MAX_ALARMS_PER_DEVICE:
            if len(self.by_id) < self._max_alarms:
                return
            device = next(iter(self._devices_by_count[max(self._devices_by_count)]))
        alarms = self._by_device[device]
        oldest = alarms.pop(next((index for index, each in enumerate(alarms) if each.ended is not None), 0))
        if not alarms:
            del self._by_device[device]
        self._recount(device, len(alarms) + 1)
        self._delete(oldest)

    def _delete(self, alarm: Alarm) -> None:
        del self.by_id[alarm.id]
        ALARMS.delete(self._journal, str(alarm.id))

    def _save(self, alarm: Alarm, change: Change | None = None) -> None:
        ALARMS.put(self._journal, str(alarm.id), alarm)
        # A client that fills a commit waits for it, so one that sends thousands of alarms lets others be served.
        if not self._journal.failure:
            self._memory.unsaved += self._memory.unsaved_limit // CHANGES_PER_COMMIT
        if _undated(alarm):
            self._dating.run_by(self._clock.now + DATING_INTERVAL_S)
        if change is not None:
            for listener in self.listeners:
                listener(alarm, change)

    def _add_dates(self) -> bool:
        """Dates what happened while the wall clock was not trusted. Returns whether it is still not."""
        unix = self._clock.unix()
        if unix is None:
            return any(map(_undated, self.by_id.values()))
        for alarm in self.by_id.values():
            if undated := [each for each in _undated(alarm) if each.at > self._clock.unmeasured_gap_at]:
                for each in undated:
                    each.unix = unix - (self._clock.now - each.at)
                ALARMS.put(self._journal, str(alarm.id), alarm)
        return False

    def _now(self) -> Transition:
        return Transition(self._clock.now, self._clock.unix())

    def _transition(self, numbers: dict[str, float]) -> Transition:
        now, unix, time = self._clock.now, self._clock.unix(), numbers.get("time")
        if time is not None and not 0 <= time <= MAX_UNIX_TIME:
            time = None
        if time is not None and unix is None:
            unix = time
        elif time is not None and unix is not None and time < unix:
            now, unix = now - (unix - time), time
        elif time is None and 0 < (age_s := numbers.get("age_s", 0)) < MAX_UNIX_TIME:
            now, unix = now - age_s, unix and unix - age_s
        return Transition(now, unix, numbers.get("seq"), time, numbers.get("value"), is_reported=True)


def _undated(alarm: Alarm) -> list[Transition | Acknowledgement]:
    return [each for each in (alarm.began, alarm.ended, alarm.acknowledged) if each and each.unix is None]


def _is_repeat(new: Transition, old: Transition | None) -> bool:
    """The value is compared too, because firmware 0.1.0 counts from 1 again when its board is erased."""
    if old is None or not old.is_reported or (new.seq, new.value) != (old.seq, old.value):
        return False
    return new.seq is not None or (new.time is not None and new.time == old.time)


def _is_before(first: Transition, second: Transition) -> bool:
    """A device's clock may step back, and a new board may have a lower `seq`, so neither decides alone."""
    if first.time is not None and second.time is not None:
        if first.seq is None or second.seq is None:
            return first.time < second.time
        return first.seq < second.seq and first.time <= second.time
    return first.seq is not None and second.seq is not None and 0 < second.seq - first.seq < MAX_SEQ_DISTANCE
