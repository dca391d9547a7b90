"""Takes the samples that are due, and turns them into telemetry, alarms and counts."""

from wakepost_node import const
from wakepost_node.payload import number
from wakepost_node.sensing import sensors
from wakepost_node.storage.rtc_state import PENDING_STATE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.sensing.schedule import Schedule
    from wakepost_node.storage.store import Store

_BATTERY_STEP_MV = const(100)  # a change this large sends `state` again
_MAX_BATTERY_V = const(65)  # RTC memory holds its millivolts in 16 bits
_FAST_SAMPLE_S = const(60)


class Sampler:
    """`urgent`, `moved` and `report_due` tell the rest of the wake whether to turn the radio on."""

    def __init__(self, board: "Board", store: "Store", schedule: "Schedule") -> None:
        self._board = board
        self._store = store
        self._schedule = schedule
        self._levels_known = not store.rtc.lost
        self.battery_v: float | None = None
        self.battery_is_flat = False
        # Whether an alarm or a contact has changed, which cannot wait for the next report.
        self.urgent = False
        self.moved = False  # whether a field has moved by its `change`
        self.report_due = False
        self._latest: dict[str, str] = {}  # this wake's last sample, with the battery

    async def run_due(self) -> None:
        """Samples if the schedule says so, or if a contact has changed."""
        now_ms = self._board.time_ms()
        if self.poll_inputs():
            self.urgent = True
            await self.sample()
        # Both times advance before the work, which may end in a reset, so that they stay in step.
        sample_due, report_due = self._schedule.advance(now_ms)
        if sample_due:
            await self.sample()
        if report_due:
            self.report_due = True
            self.count_pulses()

    def take_report_due(self) -> bool:
        """Whether a report has fallen due since the last call."""
        due, self.report_due = self.report_due, False
        return due

    async def sample(self) -> dict[str, str]:
        """Reads every sensor, stores the reading and checks the thresholds. Returns each field's value as JSON."""
        store = self._store
        values = await sensors.read_all(self._board, store)
        previous_delivered = not store.telemetry.has_records()
        if values:
            store.add(store.telemetry, values)
        volts = self.read_battery()
        if volts and abs(volts * 1000 - store.rtc.battery_mv) >= _BATTERY_STEP_MV:
            store.rtc.mark_pending(PENDING_STATE)
        self._latest = dict(values, battery=number(volts, 2)) if volts and "battery" not in values else values
        if store.flash_state.config["thresholds"] or store.flash_state.alarms:
            from wakepost_node.sensing.alarms import check_thresholds

            self.urgent |= check_thresholds(store, self._latest, self._board.time_ms())
            self._check_changes(previous_delivered)
        store.rtc.save()
        return values

    def on_new_thresholds(self) -> None:
        """Restarts each `for`, and measures each `change` from the sample that is being reported."""
        for key in ("timers", "changes"):
            self._store.rtc.extra.pop(key, None)
        self._check_changes(True)

    def _check_changes(self, previous_delivered: bool) -> None:
        if any("change" in rule for rule in self._store.flash_state.config["thresholds"].values()):
            from wakepost_node.sensing.changes import find_changes

            moved = find_changes(self._store, self._latest, previous_delivered)
            self.moved |= bool(moved)
            if "battery" in moved:
                self._store.rtc.mark_pending(PENDING_STATE)

    def save_readings(self) -> None:
        """Moves unacknowledged readings to flash before a sleep. Fast sampling may gather a minute's worth first."""
        telemetry = self._store.telemetry
        if self._schedule.sample_s() >= _FAST_SAMPLE_S or telemetry.tail_is_old(
            self._store.rtc.sample_at // 1000
        ):
            telemetry.spill()

    def read_battery(self) -> float | None:
        """The cutoff ignores calibration, so that a mistaken config cannot keep the radio off for good."""
        volts = sensors.read_battery(self._board, self._store)
        self.battery_is_flat = volts is not None and volts < self._board.settings.cutoff_v
        self.battery_v = volts and min(
            max(sensors.calibrate(self._store, "battery", volts), 0), _MAX_BATTERY_V
        )
        return self.battery_v

    def poll_inputs(self) -> bool:
        """Counts new pulses. Returns whether a contact has changed."""
        if not self._board.settings.watched:
            return False
        from wakepost_node.sensing import inputs

        changed = inputs.poll(self._board, self._store, self._levels_known)
        self._levels_known = True
        return changed

    def count_pulses(self) -> None:
        """Adds a `count` message, if a total has changed."""
        if watched := self._board.settings.watched:
            from wakepost_node.sensing import inputs

            inputs.update_totals(self._store, watched)
