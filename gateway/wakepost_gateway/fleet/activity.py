"""Records the latest readings, diagnostics and alarms of each device, since the broker does not retain those.

This runs for every reading, so payloads are stored unparsed and saved to disk only every few minutes. After a crash
a device may therefore show an older reading, with that reading's true age. Counts and alarms are saved at once.
"""

from typing import Final

from mypy_extensions import mypyc_attr

from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.fleet.payloads import MAX_PAYLOAD_BYTES, read_alarm
from wakepost_gateway.fleet.records import ACTIVITY, ActivityRecord
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.runtime.sliced_job import SlicedJob

MAX_READING_BYTES: Final = 2048
MAX_ALARMS: Final = 64
DEVICE_BYTES: Final = 700  # Roughly what an `Activity` costs in memory, without its name and payloads,
ALARM_BYTES: Final = 300  # and for each of its alarms.
USUAL_BYTES: Final = 1000  # A device may keep this much in payloads and alarms, however short memory is.
SAVE_AFTER_S: Final = 300
SAVES_PER_SLICE: Final = 2000
SLICE_PAUSE_S: Final = 0.01

_TELEMETRY_LENGTH: Final = len("/telemetry")


@mypyc_attr(acyclic=True)
class Activity:
    """The latest messages from one device. Times are on the gateway's clock."""

    def __init__(self) -> None:
        self.heard_at = self.telemetry_at = self.count_at = self.diagnostics_at = self.state_at = 0.0
        self.telemetry = self.count = self.diagnostics = b""
        self.state = b""  # The latest `state`, unless the broker retains it for good.
        self.alarms: dict[str, str] | None = None  # Alarm levels by field, reported since the last `state`.

    @property
    def size_bytes(self) -> int:
        """The memory that its payloads and alarms take."""
        payload_bytes = len(self.telemetry) + len(self.count) + len(self.diagnostics) + len(self.state)
        return payload_bytes + (0 if self.alarms is None else ALARM_BYTES * len(self.alarms))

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
            self.state,
            self.count_at,
        )

    def restore(self, record: ActivityRecord) -> None:
        self.heard_at, self.state_at, self.alarms = record.heard_at, record.state_at, record.alarms
        self.telemetry, self.telemetry_at, self.count = record.telemetry, record.telemetry_at, record.count
        self.diagnostics, self.diagnostics_at = record.diagnostics, record.diagnostics_at
        self.state = record.state
        self.count_at = record.heard_at if record.count_at is None else record.count_at


class ActivityTracker:
    """Keeps an `Activity` up to date for each device that publishes, and saves it."""

    def __init__(self, broker: Broker) -> None:
        self._clock, self._journal = broker.services.clock, broker.services.journal
        self._memory, self._authenticator = broker.services.memory, broker.authenticator
        self._max_devices: int = broker.limits.sessions
        self._name_start = len(broker.types.site) + 1
        self.by_device: dict[str, Activity] = {}
        for name, record in ACTIVITY.scan(self._journal):
            activity = self._add(name)
            activity.restore(record)
            self._memory.devices += activity.size_bytes
        self._unsaved: dict[str, Activity] = {}
        self._saving: list[str] = []  # The devices that the current round of saving has yet to write.
        self._save_job = SlicedJob(broker.services.timers, self._clock, self._save_slice, SLICE_PAUSE_S)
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
        if (activity := self.by_device.pop(name, None)) is not None:
            self._memory.devices -= _fixed_bytes(name) + activity.size_bytes
            ACTIVITY.delete(self._journal, name)

    def save(self) -> None:
        for name in list(self._unsaved):
            self._save(name)

    def _on_telemetry(self, message: Message) -> None:
        name, payload = message.topic[self._name_start : -_TELEMETRY_LENGTH], message.payload
        if 0 < len(payload) <= MAX_READING_BYTES and (activity := self._touch(name)) is not None:
            if not self._resize(activity, len(payload) - len(activity.telemetry)):
                return
            activity.telemetry, activity.telemetry_at = payload, activity.heard_at

    def _on_count(self, message: Message) -> None:
        name, payload = self._name(message), message.payload
        if 0 < len(payload) <= MAX_READING_BYTES and (activity := self._touch(name)) is not None:
            if not self._resize(activity, len(payload) - len(activity.count)):
                return
            activity.count, activity.count_at = payload, activity.heard_at
            self._save(name)

    def _on_diagnostics(self, message: Message) -> None:
        payload = message.payload
        if (
            0 < len(payload) <= MAX_READING_BYTES
            and (activity := self._touch(self._name(message))) is not None
            and self._resize(activity, len(payload) - len(activity.diagnostics))
        ):
            activity.diagnostics, activity.diagnostics_at = payload, activity.heard_at

    def _on_state(self, message: Message) -> None:
        name = self._name(message)
        if not message.payload:
            if (activity := self.by_device.get(name)) is not None and activity.state:
                self._resize(activity, -len(activity.state))
                activity.state, self._unsaved[name] = b"", activity
                self._save(name)
        elif (activity := self._touch(name)) is not None:
            activity.state_at = activity.heard_at
            is_kept = message.retain and message.expires_at == NEVER
            state = b"" if is_kept else message.payload[: MAX_PAYLOAD_BYTES + 1]
            growth = len(state) - len(activity.state) - ALARM_BYTES * len(activity.alarms or {})
            if (activity.alarms or state != activity.state) and self._resize(activity, growth):
                activity.alarms, activity.state = None, state
                self._save(name)

    def _on_alarm(self, message: Message) -> None:
        name, alarm = self._name(message), read_alarm(message.payload)
        if alarm is not None and (activity := self._touch(name)) is not None:
            alarms = {**(activity.alarms or {}), alarm.field: alarm.level}
            count = len(activity.alarms or {})
            if count < min(len(alarms), MAX_ALARMS) and self._resize(activity, ALARM_BYTES):
                count += 1
            activity.alarms = dict(list(alarms.items())[len(alarms) - count :])
            self._save(name)

    def _resize(self, activity: Activity, growth: int) -> bool:
        """Counts a change in the memory budget, or returns False if there is no room for it."""
        memory = self._memory
        if growth > 0 and activity.size_bytes + growth > USUAL_BYTES and memory.stored > memory.stored_limit:
            return False
        memory.devices += growth
        return True

    def _may_add(self, name: str) -> bool:
        """A device with a credential is tracked however short memory is."""
        has_room = self._memory.stored < self._memory.payload_limit
        return len(self.by_device) < self._max_devices and (
            has_room or name in self._authenticator.accounts.devices
        )

    def _name(self, message: Message) -> str:
        return message.topic[self._name_start : message.topic.rindex("/")]

    def _touch(self, name: str) -> Activity | None:
        """Notes that a device has just published, and schedules a save. Returns None if it cannot be tracked."""
        activity = self._unsaved.get(name)
        if activity is None:
            if not name or (name not in self.by_device and not self._may_add(name)):
                return None
            self._save_job.run_by(self._clock.now + SAVE_AFTER_S)
            activity = self._unsaved[name] = self.by_device.get(name) or self._add(name)
        activity.heard_at = self._clock.now
        return activity

    def _add(self, name: str) -> Activity:
        activity = self.by_device[name] = Activity()
        self._memory.devices += _fixed_bytes(name)
        return activity

    def _save(self, name: str) -> None:
        ACTIVITY.put(self._journal, name, self._unsaved.pop(name).record())

    def _save_slice(self) -> bool:
        """Returns whether the round has more to save. Devices that change during a round wait for the next."""
        self._saving = self._saving or list(self._unsaved)
        for name in self._saving[-SAVES_PER_SLICE:]:
            if name in self._unsaved:
                self._save(name)
        del self._saving[-SAVES_PER_SLICE:]
        if self._unsaved and not self._saving:
            self._save_job.run_by(self._clock.now + SAVE_AFTER_S)
        return bool(self._saving)


def _fixed_bytes(name: str) -> int:
    return DEVICE_BYTES + 2 * len(name)
