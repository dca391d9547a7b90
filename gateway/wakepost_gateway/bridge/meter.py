"""Counts the bridge's billed bytes and its messages, by type and by month, across restarts."""

from datetime import UTC, datetime, timedelta

from wakepost_gateway.bridge.budget import Budget
from wakepost_gateway.bridge.records import METER, MeterRecord, TypeCounters
from wakepost_gateway.bridge.status import BUDGET_PROBLEM
from wakepost_gateway.config.bridge import MONTH_S, BridgeSettings
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.services import Services

FRAMING_BYTES = 12  # What a PUBLISH at QoS 1 and its PUBACK add to a message's own size.
# Pings and failed attempts alone cause a disk write only when they add up to this.
MAX_UNSAVED_BYTES = 20_000
# A month that begins further than this from the end of the last follows a step of the clock.
CLOCK_STEP_S = 3600


class Meter:
    def __init__(self, services: Services, settings: BridgeSettings, types: TypeTable) -> None:
        self._services = services
        self._month_start_day = settings.budget_day
        self._next_check_at = 0.0
        self._calendar_month = "", 0.0, 0.0  # The last result of `_month_around`.
        self._unsaved_bytes = 0
        # MQTT bytes by type: of the packets since `add_bytes` last ran, and of the exchange that it is counting.
        self._new_sizes: dict[str, int] = {}
        self._exchange_sizes: dict[str, int] = {}
        self.record = METER.get(services.journal) or MeterRecord()
        self.update_month()
        self.budget = None if settings.budget is None else Budget(services, settings, types, self.record)
        if self.budget is None:
            services.problems.resolve(BUDGET_PROBLEM)

    @property
    def budget_spent(self) -> bool:
        return self.budget is not None and self.budget.spent

    def counters(self, type_name: str) -> TypeCounters:
        """A type's counters, for the caller to change. They are saved with the next commit."""
        self._services.journal.touch(self)
        if type_name not in self.record.types:
            self.record.types[type_name] = TypeCounters()
        return self.record.types[type_name]

    def add_packet(self, type_name: str, size: int) -> None:
        """Notes a packet's MQTT bytes. The billed bytes of an exchange are divided between the types by these."""
        self._new_sizes[type_name] = self._new_sizes.get(type_name, 0) + size

    def add_bytes(self, size: int, exchange_ended: bool) -> None:
        """Counts billed bytes. With `exchange_ended`, no packet awaits a response, so later bytes have no type."""
        if not size:
            return
        self.update_month()
        self.record.month_bytes += size
        self.record.total_bytes += size
        if self._new_sizes:
            self._exchange_sizes, self._new_sizes = self._new_sizes, {}
        total = sum(self._exchange_sizes.values())
        for type_name, packet_bytes in self._exchange_sizes.items():
            counters, part = self.counters(type_name), size * packet_bytes // total
            counters.month_bytes += part
            counters.total_bytes += part
        if exchange_ended:
            self._exchange_sizes.clear()
        self._unsaved_bytes += size
        if self._unsaved_bytes >= MAX_UNSAVED_BYTES:
            self._services.journal.touch(self)
            if self.budget is not None:  # Sync it, so that a power cut cannot make the budget forget more.
                self._services.journal.require()

    def update_month(self) -> None:
        """Follows the billing month, in UTC. While the date is unknown, a month is 30 days of the gateway's clock."""
        record, now = self.record, self._services.clock.now
        if now < self._next_check_at:
            return
        ended = 0 < record.month_ends_at <= now
        if (unix := self._services.clock.unix()) is not None:
            if not self._calendar_month[1] <= unix < self._calendar_month[2]:
                self._calendar_month = _month_around(unix, self._month_start_day)
            month, start, end = self._calendar_month
            is_new = month != record.month if record.month else ended
            self._set_month(month, now + start - unix, now + end - unix, is_new)
        elif ended or not record.month_ends_at:
            self._set_month("" if ended else record.month, now, now + MONTH_S, ended)
        self._next_check_at = min(now + 1, record.month_ends_at)

    def save(self) -> None:
        self._unsaved_bytes = 0
        METER.put(self._services.journal, "", self.record)

    def _set_month(self, month: str, starts_at: float, ends_at: float, is_new: bool) -> None:
        record, now = self.record, self._services.clock.now
        if is_new:
            follows_on = abs(starts_at - record.month_ends_at) < CLOCK_STEP_S
            record.month_bytes, record.counted_from = 0, starts_at if follows_on else now
            for counters in record.types.values():
                counters.month_bytes = 0
        elif not record.month_ends_at:  # A record of format 1 has no times, but has counted its whole month.
            record.counted_from = starts_at if record.month else now
        if is_new or month != record.month or not record.month_ends_at:
            self._services.journal.touch(self)
        record.month, record.month_starts_at, record.month_ends_at = month, starts_at, ends_at


def _month_around(unix: float, start_day: int) -> tuple[str, float, float]:
    """The date of its first day, and the Unix times at which it starts and ends."""
    today = datetime.fromtimestamp(unix, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = (today - timedelta(start_day - 1)).replace(day=start_day)
    end = (start.replace(day=1) + timedelta(31)).replace(day=start_day)
    return start.date().isoformat(), start.timestamp(), end.timestamp()
