"""Counts the bridge's bytes and messages by type, across restarts, and checks them against the monthly budget."""

from datetime import date, timedelta

from wakepost_gateway.bridge.records import METER, MeterRecord, TypeCounters
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.units import format_size
from wakepost_gateway.services import Services

FRAMING_BYTES = 12  # What a PUBLISH at QoS 1 and its PUBACK add to a message's own size.


class Meter:
    def __init__(self, services: Services, settings: BridgeSettings) -> None:
        self._services = services
        self.budget = None if settings.budget is None else int(settings.budget)
        self._month_start_day = settings.budget_day
        self._checked_day = -1  # When `update_month` last ran, in days since 1970.
        self._alerted = False
        self.record = METER.get(services.journal) or MeterRecord()

    @property
    def budget_spent(self) -> bool:
        return self.budget is not None and self.record.month_bytes >= self.budget

    def counters(self, type_name: str) -> TypeCounters:
        """A type's counters, for the caller to change. They are saved with the next commit."""
        self._services.journal.touch(self)
        if type_name not in self.record.types:
            self.record.types[type_name] = TypeCounters()
        return self.record.types[type_name]

    def add_type_bytes(self, type_name: str, size: int) -> None:
        """Attributes bytes to a type. The overall totals come from `add_bytes` alone."""
        counters = self.counters(type_name)
        counters.month_bytes += size
        counters.total_bytes += size

    def add_bytes(self, size: int) -> None:
        """Adds to the totals. They are saved with the next message, so that pings alone cause no disk writes."""
        self.record.month_bytes += size
        self.record.total_bytes += size
        if self.budget_spent and not self._alerted:
            self._alerted = True
            text = f"the month's {format_size(self.budget or 0)} is spent, so only first priority goes up"
            self._services.events.emit("alert", text)

    def update_month(self) -> None:
        """Resets the monthly counts if a new month has begun, in UTC. It does nothing while the date is unknown."""
        unix = self._services.clock.unix()
        if unix is None or unix // 86_400 == self._checked_day:
            return
        self._checked_day = int(unix // 86_400)
        start = date(1970, 1, 1) + timedelta(self._checked_day)
        while start.day != self._month_start_day:
            start -= timedelta(1)
        record = self.record
        if record.month != start.isoformat():
            if record.month:
                record.month_bytes, self._alerted = 0, False
                for counters in record.types.values():
                    counters.month_bytes = 0
            record.month = start.isoformat()
            self._services.journal.touch(self)

    def save(self) -> None:
        METER.put(self._services.journal, "", self.record)
