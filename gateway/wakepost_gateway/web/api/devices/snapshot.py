"""A snapshot of every device's condition, cached so that many open dashboards cost little on a large fleet."""

import asyncio
import time
from collections import Counter

from wakepost_gateway.fleet.fleet import STATUSES, Condition
from wakepost_gateway.fleet.selector import natural_sort_key
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.web.api.request import ApiRequest, in_slices

# A snapshot is cached for this many times the CPU time that it took, so snapshots use at most 2.5% of a core.
CACHE_FACTOR = 40
MAX_BUILDS = 50  # Only the commonest builds are counted.
MIN_CACHED_DEVICES = 200  # A smaller fleet gets a new snapshot for each request.


class FleetSnapshot:
    """Devices' conditions, grouped by each value that the API's `only` argument takes."""

    def __init__(self, conditions: list[Condition]) -> None:
        self._groups: dict[str, list[Condition]] = {status: [] for status in STATUSES}
        for each in conditions:
            self._groups[each.status].append(each)
        self._groups["alarm"] = [each for each in conditions if each.alarms]
        self._groups["error"] = [each for each in conditions if each.errors]
        self._groups["trouble"] = [each for each in conditions if each.urgency]
        self._groups["config_waits"] = [each for each in conditions if each.config_waits]
        self._groups["needs_usb"] = [each for each in conditions if each.needs_usb]
        self._groups["update_waits"] = [each for each in conditions if each.update_waits]
        self._groups["all"] = conditions
        self.counts = {kind: len(group) for kind, group in self._groups.items()}
        self.builds = dict(Counter(each.build for each in conditions if each.build).most_common(MAX_BUILDS))

    def only(self, kind: str) -> list[Condition]:
        """The devices in one group, sorted by name."""
        return self._groups[kind]


class SnapshotCache:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._lock = asyncio.Lock()
        self._cached: FleetSnapshot | None = None
        self._names: list[str] = []
        self._sort_keys: dict[str, str] = {}

    async def of_all_devices(self) -> FleetSnapshot:
        async with self._lock:
            snapshot = self._cached or await self._take()
        self._gateway.driver.turn()
        return snapshot

    async def visible_to(self, request: ApiRequest, fresh: bool = False) -> FleetSnapshot:
        """A snapshot of the devices that the request's user may see. If `fresh`, it is no older than the request."""
        if fresh:
            async with self._lock:
                self._expire()
        snapshot = await self.of_all_devices()
        if request.may_see("+"):
            return snapshot
        parts = in_slices(self._gateway, snapshot.only("all"))
        return FleetSnapshot([each async for part in parts for each in part if request.may_see(each.name)])

    async def _take(self) -> FleetSnapshot:
        fleet, cpu_s = self._gateway.fleet, 0.0
        conditions: list[Condition] = []
        async for names in in_slices(self._gateway, await self._sorted_names()):
            started = time.thread_time()
            conditions += map(fleet.condition, names)
            cpu_s += time.thread_time() - started
        snapshot = FleetSnapshot(conditions)
        if len(conditions) >= MIN_CACHED_DEVICES:
            self._cached = snapshot
            asyncio.get_running_loop().call_later(CACHE_FACTOR * cpu_s, self._expire)
        return snapshot

    async def _sorted_names(self) -> list[str]:
        names = self._gateway.fleet.names()
        if names != self._sort_keys.keys():
            parts = in_slices(self._gateway, list(names))
            self._sort_keys = {
                name: self._sort_keys.get(name) or natural_sort_key(name)
                async for part in parts
                for name in part
            }
            self._names = sorted(names, key=self._sort_keys.__getitem__)
        return self._names

    def _expire(self) -> None:
        self._cached = None
