"""The last that was heard from each device, of all that the broker does not retain.

This runs for every reading, so it keeps payloads unparsed, and saves them only now and then. A crash may
therefore bring back an older reading, with its true age. Alarms are saved at once.
"""

from typing import Final

from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.fleet.payloads import read_alarm
from wakepost_gateway.fleet.records import ACTIVITY, ActivityRecord
from wakepost_gateway.mqtt.packets import Message

MAX_READING_BYTES: Final = 2048
MAX_ALARMS: Final = 64
HISTORY_BYTES: Final = 32_000_000  # For the whole fleet, in equal shares.
MAX_SHARE: Final = 64_000
OBJECT_BYTES: Final = 75  # Roughly what a reading costs in memory, beyond its own size.
SAVE_AFTER_S: Final = 300
SAVED_A_TURN: Final = 2000
NEXT_TURN_S: Final = 0.01

_KEY: Final = "fleet/trace/"
_TELEMETRY_LENGTH: Final = len("/telemetry")


class History:
    """Recent payloads, and when each came. It lives in memory alone."""

    def __init__(self) -> None:
        self.payloads: list[bytes] = []
        self.times: list[float] = []
        self._size = 0

    def add(self, now: float, payload: bytes, share: int) -> None:
        if self._size > share:
            older = len(self.payloads) // 2 + 1
            del self.payloads[:older], self.times[:older]
            self._size = sum([len(each) + OBJECT_BYTES for each in self.payloads])
        self.payloads.append(payload)
        self.times.append(now)
        self._size += len(payload) + OBJECT_BYTES


class Activity:
    def __init__(self) -> None:
        self.heard_at = self.telemetry_at = self.diagnostics_at = self.state_at = 0.0
        self.telemetry = self.count = self.diagnostics = b""
        self.alarms: dict[str, str] | None = None  # The levels reported since the last `state`.
        self.history = History()

    def record(self) -> ActivityRecord:
        return ActivityRecord(
            self.heard_at,
            self.telemetry,
            self.telemetry_at,
            self.count,
            self.diagnostics,
            self.diagnostics_at,
            self.state_at,
            self.alarms,
        )

    def restore(self, record: ActivityRecord) -> None:
        self.heard_at, self.state_at, self.alarms = record.heard_at, record.state_at, record.alarms
        self.telemetry, self.telemetry_at, self.count = record.telemetry, record.telemetry_at, record.count
        self.diagnostics, self.diagnostics_at = record.diagnostics, record.diagnostics_at


class ActivityTracker:
    def __init__(self, broker: Broker) -> None:
        self._clock, self._journal = broker.services.clock, broker.services.journal
        self._most: int = broker.limits.sessions
        self._name_at = len(broker.types.site) + 1
        self.by_device: dict[str, Activity] = {}
        self._share = 0
        for key, data in self._journal.scan(_KEY):
            self._add(key[len(_KEY) :]).restore(ACTIVITY.decode(data))
        self._unsaved: dict[str, Activity] = {}
        self._saving: list[str] = []  # What is left of the round that is under way.
        self._timer = broker.services.timers.new(self._save_some)
        for kind, watcher in [
            ("telemetry", self._on_telemetry),
            ("count", self._on_count),
            ("diagnostics", self._on_diagnostics),
            ("state", self._on_state),
            ("alarm", self._on_alarm),
        ]:
            broker.watch(f"{broker.types.site}/+/{kind}", watcher)

    def forget(self, name: str) -> None:
        self._unsaved.pop(name, None)
        if self.by_device.pop(name, None) is not None:
            self._journal.delete(_KEY + name)

    def save(self) -> None:
        for name in list(self._unsaved):
            self._save(name)

    def _on_telemetry(self, message: Message) -> None:
        name, payload = message.topic[self._name_at : -_TELEMETRY_LENGTH], message.payload
        if 0 < len(payload) <= MAX_READING_BYTES and (activity := self._hear(name)) is not None:
            activity.telemetry, activity.telemetry_at = payload, activity.heard_at
            activity.history.add(activity.heard_at, payload, self._share)

    def _on_count(self, message: Message) -> None:
        name, payload = self._name(message), message.payload
        if 0 < len(payload) <= MAX_READING_BYTES and (activity := self._hear(name)) is not None:
            activity.count = payload
            activity.history.add(activity.heard_at, payload, self._share)

    def _on_diagnostics(self, message: Message) -> None:
        payload = message.payload
        if (
            0 < len(payload) <= MAX_READING_BYTES
            and (activity := self._hear(self._name(message))) is not None
        ):
            activity.diagnostics, activity.diagnostics_at = payload, activity.heard_at

    def _on_state(self, message: Message) -> None:
        name = self._name(message)
        if message.payload and (activity := self._hear(name)) is not None:
            activity.state_at = activity.heard_at
            if activity.alarms:
                activity.alarms = None
                self._save(name)

    def _on_alarm(self, message: Message) -> None:
        name, alarm = self._name(message), read_alarm(message.payload)
        if alarm is not None and (activity := self._hear(name)) is not None:
            alarms = {**(activity.alarms or {}), alarm.field: alarm.level}
            activity.alarms = dict(list(alarms.items())[-MAX_ALARMS:])
            self._save(name)

    def _name(self, message: Message) -> str:
        return message.topic[self._name_at : message.topic.rindex("/")]

    def _hear(self, name: str) -> Activity | None:
        activity = self._unsaved.get(name)
        if activity is None:
            if not name or (name not in self.by_device and len(self.by_device) >= self._most):
                return None
            self._timer.set(min(self._timer.due_at, self._clock.now + SAVE_AFTER_S))
            activity = self._unsaved[name] = self.by_device.get(name) or self._add(name)
        activity.heard_at = self._clock.now
        return activity

    def _add(self, name: str) -> Activity:
        activity = self.by_device[name] = Activity()
        self._share = min(MAX_SHARE, HISTORY_BYTES // len(self.by_device))
        return activity

    def _save(self, name: str) -> None:
        self._journal.put(_KEY + name, ACTIVITY.encode(self._unsaved.pop(name).record()))

    def _save_some(self) -> None:
        self._saving = self._saving or list(self._unsaved)
        for name in self._saving[-SAVED_A_TURN:]:
            if name in self._unsaved:
                self._save(name)
        del self._saving[-SAVED_A_TURN:]
        if self._saving or self._unsaved:
            self._timer.set(self._clock.now + (NEXT_TURN_S if self._saving else SAVE_AFTER_S))
