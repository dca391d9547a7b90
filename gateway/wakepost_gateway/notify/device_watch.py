"""Turns what is wrong with devices into incidents: alarms, silence, low batteries and failed sensors."""

from collections.abc import Iterator
from itertools import chain

from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.fleet.alarm_log import MAX_NAME_LENGTH, Change
from wakepost_gateway.fleet.fleet import Condition, Fleet
from wakepost_gateway.fleet.records import Alarm
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.notify.incidents import Incidents, Trouble
from wakepost_gateway.runtime.sliced_job import SlicedJob

SWEEP_INTERVAL_S = 10  # A device with no will goes offline without a message, so all are checked this often.
CHECKS_PER_SLICE = 200
SLICE_PAUSE_S = 0.05
MAX_ERRORS = 16
MIN_OUTAGE_DEVICES = 3  # If this many are overdue when another goes offline, they are reported with it.

# When a battery counts as low, and as good again. A lithium-ion cell has about a fifth left at the first voltage.
LITHIUM_ION_LIMITS_V = 3.6, 3.8
# A device whose cutoff is outside this range has another kind of battery. Its limits are multiples of that cutoff.
MIN_LITHIUM_ION_CUTOFF_V, MAX_LITHIUM_ION_CUTOFF_V = 3.2, 3.5
LOW_FACTOR, GOOD_FACTOR = 1.04, 1.08


class DeviceWatch:
    def __init__(self, broker: Broker, fleet: Fleet, incidents: Incidents) -> None:
        self._fleet, self._incidents = fleet, incidents
        self._clock, self._device_of = broker.services.clock, broker.types.device_of
        self._heard: set[str] = set()  # Devices whose latest messages have yet to be checked.
        self._slices = self._slices_to_sweep()
        self._has_new_offline = False
        self._overdue: set[str] = set()
        self._heard_job = SlicedJob(broker.services.timers, self._clock, self._check_heard)
        self._sweep_job = SlicedJob(broker.services.timers, self._clock, self._sweep, SLICE_PAUSE_S)
        self._sweep_job.run_soon()
        fleet.alarms.listeners.append(self._on_alarm)
        for kind in ("status", "state"):
            broker.watch(f"{fleet.site}/+/{kind}", self._on_message)

    def _on_alarm(self, alarm: Alarm, change: Change) -> None:
        incidents, device, subject = self._incidents, alarm.device, _subject(alarm)
        # The value has not returned to normal, so there is nothing to announce.
        if change == "device removed":
            return
        if change == "acknowledged":
            if alarm.ended is None:
                incidents.acknowledge(device, subject)
            return
        if change == "began":
            if alarm.ended is not None:  # It arrived late, and must not end a later alarm of its field.
                subject += f"/{alarm.id}"
            incidents.begin(device, subject, self._alarm_trouble(alarm))
        if alarm.ended is not None:
            value = self._in_parentheses(alarm, {"": alarm.ended.value})
            text = f"{device}: {alarm.field} is no longer {alarm.level}{value}"
            incidents.end(device, subject, text, alarm.ended.unix)

    def _on_message(self, message: Message) -> None:
        if self._fleet.knows(device := self._device_of(message.topic)):
            self._heard.add(device)
            self._heard_job.run_soon()

    def _check_heard(self) -> bool:
        for _ in range(min(CHECKS_PER_SLICE, len(self._heard))):
            self._check(self._heard.pop(), was_heard=True)
        self._report_outage()
        return bool(self._heard)

    def _sweep(self) -> bool:
        if (names := next(self._slices, None)) is None:
            self._slices = self._slices_to_sweep()
            self._sweep_job.run_by(self._clock.now + SWEEP_INTERVAL_S)
            return False
        for name in names:
            self._check(name, was_heard=False)
        self._report_outage()
        return True

    def _slices_to_sweep(self) -> Iterator[list[str]]:
        """Every device, and each removed one that still has incidents."""
        removed = [name for name in self._incidents.by_device if name and not self._fleet.knows(name)]
        for part in chain([removed] if removed else [], self._fleet.names_in_parts()):
            for start in range(0, max(1, len(part)), CHECKS_PER_SLICE):
                yield part[start : start + CHECKS_PER_SLICE]

    def _check(self, name: str, was_heard: bool) -> None:
        incidents = self._incidents
        self._overdue.discard(name)
        if not self._fleet.knows(name) or len(name) > MAX_NAME_LENGTH:
            for incident in list(incidents.by_device.get(name, {}).values()):
                if not incident.subject.startswith("problem/"):  # Those last as long as their problems do.
                    incidents.delete(incident)
            return
        condition, alarms = self._fleet.condition(name), self._fleet.alarms.active(name)
        incidents.update(name, "alarm/", {_subject(each): self._alarm_trouble(each) for each in alarms})
        for alarm in alarms:
            if alarm.acknowledged is not None:
                incidents.acknowledge(name, _subject(alarm))
        incidents.update(name, "error/", _error_troubles(condition))
        self._check_presence(condition, was_heard)
        self._check_battery(condition)

    def _check_presence(self, device: Condition, was_heard: bool) -> None:
        incident = self._incidents.get(device.name, "offline")
        is_reported = incident is not None and incident.is_active
        if device.status == "offline":
            self._has_new_offline |= not is_reported
            self._begin_offline(device)
        elif device.status == "overdue":
            if not is_reported:
                self._overdue.add(device.name)
        elif incident is not None and (was_heard or (device.seen_at or 0) > incident.began_at):
            self._incidents.end(device.name, "offline")

    def _report_outage(self) -> None:
        """After a power cut, the wills of sleeping devices come one by one, but all are overdue before the first."""
        if self._has_new_offline and len(self._overdue) >= MIN_OUTAGE_DEVICES:
            for device in map(self._fleet.condition, sorted(self._overdue)):
                if device.status in ("overdue", "offline"):
                    self._begin_offline(device)
            self._overdue.clear()
        self._has_new_offline = False

    def _begin_offline(self, device: Condition) -> None:
        unix, seen_at = self._clock.unix(), device.seen_at
        is_dated = seen_at is not None and seen_at > self._clock.unmeasured_gap_at
        seen_unix = unix - (self._clock.now - seen_at) if unix and seen_at and is_dated else None
        text = f"{device.name} is {'offline' if device.status == 'offline' else 'silent'}"
        self._incidents.begin(
            device.name, "offline", Trouble("offline", text, f"{device.name} is back online", seen_unix)
        )

    def _check_battery(self, device: Condition) -> None:
        """A device with a lower limit of its own raises an alarm instead."""
        name, volts = device.name, device.battery
        if not volts:
            return
        state = self._fleet.state(name)
        low_v, good_v = _battery_limits_v(state.cutoff_v)
        if volts >= good_v or "below" in (state.thresholds or {}).get("battery", {}):
            self._incidents.end(name, "battery")
        elif volts < low_v:
            trouble = Trouble(
                "battery", f"{name}: battery is low ({volts:.2f} V)", f"{name}: battery is good"
            )
            self._incidents.begin(name, "battery", trouble)

    def _alarm_trouble(self, alarm: Alarm) -> Trouble:
        numbers = self._in_parentheses(alarm, {"": alarm.began.value, "limit ": alarm.limit})
        return Trouble(
            "battery" if alarm.field == "battery" else "alarm",
            f"{alarm.device}: {alarm.field} is {alarm.level}{numbers}",
            f"{alarm.device}: {alarm.field} is no longer {alarm.level}",
            alarm.began.unix,
        )

    def _in_parentheses(self, alarm: Alarm, numbers: dict[str, float | None]) -> str:
        unit = self._fleet.state(alarm.device).unit_of(alarm.field)
        parts = [
            f"{label}{value:.15g} {unit}".strip() for label, value in numbers.items() if value is not None
        ]
        return f" ({', '.join(parts)})" if parts else ""


def _battery_limits_v(cutoff_v: float) -> tuple[float, float]:
    if MIN_LITHIUM_ION_CUTOFF_V <= cutoff_v <= MAX_LITHIUM_ION_CUTOFF_V:
        return LITHIUM_ION_LIMITS_V
    return cutoff_v * LOW_FACTOR, cutoff_v * GOOD_FACTOR


def _subject(alarm: Alarm) -> str:
    return f"alarm/{alarm.level}/{alarm.field}"


def _error_troubles(device: Condition) -> dict[str, Trouble]:
    """A refused config and a staged network are left out, since whoever sent them is there to see that."""
    errors = [
        (part[:MAX_NAME_LENGTH], text)
        for part, text in (device.errors or {}).items()
        if part not in ("config", "Wi-Fi")
    ]
    return {
        f"error/{part}": Trouble(
            "sensor", f"{device.name}: {part} has failed ({text})", f"{device.name}: {part} works again"
        )
        for part, text in errors[:MAX_ERRORS]
    }
