"""The course of a run, sampled for the report's charts."""

from statistics import fmean

from wakepost_tools.sim.histogram import Histogram
from wakepost_tools.sim.virtual.site import Site

BOARDS_A_GROUP = 25  # Enough for a mean.


class Timeline:
    """Each list has one value for each of `times`, or None where there is none to give."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._sampled = {
            name: [site.links[device].board for device in design.group.names()[:BOARDS_A_GROUP]]
            for name, design in site.plan.designs.items()
            if design.battery
        }
        self.times: list[float] = []
        self.on_devices: list[float | None] = []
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
        site, ledger, line = self._site, self._site.ledger, self._site.uplink.line
        now, status = site.scheduler.now, site.bridge_status()
        latency, ledger.recent_latency = ledger.recent_latency, Histogram()
        self.times.append(now)
        self.on_devices.append(ledger.on_devices)
        self.in_spool.append(None if status is None else status.waiting)
        self.median_latency_s.append(latency.percentile(50) if latency.count else None)
        self.worst_latency_s.append(latency.largest if latency.count else None)
        self.uplink_bytes.append(line.up + line.down)
        self.uplink_mqtt_bytes.append(line.mqtt)
        for name, boards in self._sampled.items():
            self.battery_percent[name].append(
                fmean(100 * max(0, 1 - board.meter.spent(now)) for board in boards)
            )
