"""Bytes spent and messages dealt with, by type, across restarts; and the monthly budget."""

from datetime import date, timedelta

from wakepost_gateway.bridge.records import METER, MeterRecord, Tally
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.units import format_size
from wakepost_gateway.services import Services

KEY = "bridge/meter"


class Meter:
    def __init__(self, services: Services, settings: BridgeSettings) -> None:
        self._services = services
        self.budget = None if settings.budget is None else int(settings.budget)
        self._first_day = settings.budget_day
        self._day = -1
        self._warned = False
        data = services.journal.get(KEY)
        self.record = METER.decode(data) if data else MeterRecord()

    @property
    def spent(self) -> bool:
        return self.budget is not None and self.record.month_bytes >= self.budget

    def tally(self, name: str) -> Tally:
        """A type's counts, for the caller to change."""
        self._services.journal.touch(self)
        if name not in self.record.types:
            self.record.types[name] = Tally()
        return self.record.types[name]

    def charge(self, name: str, size: int) -> None:
        """Says which type some of the billed bytes were for."""
        tally = self.tally(name)
        tally.month_bytes += size
        tally.total_bytes += size

    def bill(self, size: int) -> None:
        """Pings alone do not make an idle gateway write to its disk: their bytes are saved with the next message."""
        self.record.month_bytes += size
        self.record.total_bytes += size
        if self.spent and not self._warned:
            self._warned = True
            text = f"the month's {format_size(self.budget or 0)} is spent, so only first priority goes up"
            self._services.events.emit("alert", text)

    def turn_month(self) -> None:
        """Months are in UTC. While the date is unknown, the month goes on."""
        unix = self._services.clock.unix()
        if unix is None or unix // 86_400 == self._day:
            return
        self._day = int(unix // 86_400)
        start = date(1970, 1, 1) + timedelta(self._day)
        while start.day != self._first_day:
            start -= timedelta(1)
        record = self.record
        if record.month != start.isoformat():
            if record.month:
                record.month_bytes, self._warned = 0, False
                for tally in record.types.values():
                    tally.month_bytes = 0
            record.month = start.isoformat()
            self._services.journal.touch(self)

    def save(self) -> None:
        self._services.journal.put(KEY, METER.encode(self.record))
