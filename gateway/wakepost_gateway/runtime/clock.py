"""The gateway's own clock: seconds that never jump, and that continue across restarts.

A Pi may boot with any date, so no timer uses the wall clock. If the gateway restarts within one boot, the host's
monotonic clock measures how long it was stopped. Across a reboot only a trusted wall clock can. Without one the gap
is unmeasured, and counts as no time.
"""

from wakepost_gateway.runtime.host import Host
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import CLOCK, ClockRecord


class Clock:
    """`now` is the time of the current turn."""

    def __init__(self, host: Host, journal: Journal) -> None:
        self._host = host
        self._journal = journal
        self._unix_offset: float | None = None  # Unix time minus `now`, when it was last known.
        self.now = 0.0
        self.unmeasured_gap_at = -1.0  # The last unmeasured gap. The age of anything older is unknown.
        monotonic = host.monotonic()
        if (saved := CLOCK.get(journal)) is not None:
            self._resume(saved, monotonic)
        self._monotonic_offset = self.now - monotonic

    def advance(self) -> None:
        """Reads the host's clock. `now` then stays the same until the next turn."""
        self.now = self._host.monotonic() + self._monotonic_offset

    def monotonic(self, at: float) -> float:
        """Converts a time on this clock to the host's monotonic clock."""
        return at - self._monotonic_offset

    def unix(self) -> float | None:
        """Unix time, if the wall clock can be trusted."""
        return self._host.unix_time()

    def save(self) -> None:
        if (unix := self.unix()) is not None:
            self._unix_offset = unix - self.now
        record = ClockRecord(
            self._host.boot_id, self.monotonic(self.now), self.now, self._unix_offset, self.unmeasured_gap_at
        )
        CLOCK.put(self._journal, "", record)

    def _resume(self, saved: ClockRecord, monotonic: float) -> None:
        self.unmeasured_gap_at = saved.unmeasured_gap_at
        unix = self.unix()
        if saved.boot_id == self._host.boot_id and monotonic >= saved.monotonic:
            self.now = saved.now + monotonic - saved.monotonic
            self._unix_offset = saved.unix_offset
        elif unix is not None and saved.unix_offset is not None and unix - saved.unix_offset >= saved.now - 1:
            self.now = max(saved.now, unix - saved.unix_offset)
        else:  # The gap falls strictly between all earlier times and all later ones.
            self.unmeasured_gap_at, self.now = saved.now + 0.001, saved.now + 0.002
