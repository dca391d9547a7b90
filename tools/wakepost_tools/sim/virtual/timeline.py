"""The course of a run, sampled for the report's charts."""

from statistics import fmean

from wakepost_tools.sim.histogram import Histogram
from wakepost_tools.sim.virtual.site import Site

MAX_SAMPLED_BOARDS = 25  # Per group, for its mean battery level.


class Timeline:
    """Each list has one value for each of `times`. None marks a gap, as when the gateway was down."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._sampled = {
            name: [site.links[device].board for device in setup.group.names()[:MAX_SAMPLED_BOARDS]]
            for name, setup in site.plan.setups.items()
            if setup.battery
        }
        self.budget_fell_short = False  # At any of the times.
        self.times: list[float] = []
        self.waiting_on_devices: list[float | None] = []
        self.in_spool: list[float | None] = []
        self.median_latency_s: list[float | None] = []
        self.worst_latency_s: list[float | None] = []
        self.uplink_bytes: list[float | None] = []
        self.uplink_mqtt_bytes: list[float | None] = []
        self.battery_percent: dict[str, list[float | None]] = {name: [] for name in self._sampled}

    @property
    def largest_backlog(self) -> int:
        return int(max(count or 0 for count in self.in_spool))

    def sample(self) -> None:
        site, ledger, path = self._site, self._site.ledger, self._site.uplink.path
        now, status = site.scheduler.now, site.bridge_status()
        latency, ledger.recent_latency = ledger.recent_latency, Histogram()
        self.times.append(now)
        if status is not None and status.pacing is not None:
            self.budget_fell_short |= status.pacing.falls_short
        self.waiting_on_devices.append(ledger.waiting_on_devices)
        self.in_spool.append(None if status is None else status.waiting)
        self.median_latency_s.append(latency.percentile(50) if latency.count else None)
        self.worst_latency_s.append(latency.maximum if latency.count else None)
        self.uplink_bytes.append(path.billed_bytes)
        self.uplink_mqtt_bytes.append(path.mqtt_bytes)
        for name, boards in self._sampled.items():
            self.battery_percent[name].append(
                fmean(100 * max(0, 1 - board.meter.used_share(now)) for board in boards)
            )
