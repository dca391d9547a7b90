"""A snapshot of every device's condition, cached so that many open dashboards cost little on a large fleet."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from operator import attrgetter

from wakepost_gateway.fleet.fleet import STATUSES, Condition
from wakepost_gateway.fleet.selector import naturally_sorted
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.net.pacing import device_names, in_slices
from wakepost_gateway.web.api.request import ApiRequest

# A snapshot is cached for this many times the CPU time that it took, so snapshots use at most 2.5% of a core.
CACHE_FACTOR = 40
MAX_BUILDS = 50  # Only the commonest builds are counted.
MIN_CACHED_DEVICES = 200  # A smaller fleet gets a new snapshot for each request.

# Each group besides the statuses, and the attribute of a `Condition` that puts a device in it.
_TESTS = {"alarm": "alarms", "error": "errors", "trouble": "urgency"} | {
    kind: kind for kind in ("config_waits", "needs_usb", "update_waits")
}


class FleetSnapshot:
    """Devices' conditions, grouped by each value that the API's `only` argument takes."""

    def __init__(self) -> None:
        self._groups: dict[str, list[Condition]] = {kind: [] for kind in (*STATUSES, *_TESTS, "all")}
        self._builds = Counter[str]()
        self.names: set[str] = set()

    @property
    def counts(self) -> dict[str, int]:
        return {kind: len(group) for kind, group in self._groups.items()}

    @property
    def builds(self) -> dict[str, int]:
        return dict(self._builds.most_common(MAX_BUILDS))

    def extend(self, conditions: list[Condition]) -> None:
        for each in conditions:
            self._groups[each.status].append(each)
        for kind, attribute in _TESTS.items():
            self._groups[kind] += filter(attrgetter(attribute), conditions)
        self._groups["all"] += conditions
        self._builds.update(each.build for each in conditions if each.build)
        self.names.update(each.name for each in conditions)

    async def narrowed(self, gateway: Gateway, keeps: Callable[[str], bool]) -> "FleetSnapshot":
        """A snapshot of the devices whose names pass a test."""
        snapshot = FleetSnapshot()
        async for part in in_slices(gateway.driver, self.only("all")):
            snapshot.extend([each for each in part if keeps(each.name)])
        return snapshot

    def only(self, kind: str) -> list[Condition]:
        """The devices in one group, sorted by name."""
        return self._groups[kind]


class SnapshotCache:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._lock = asyncio.Lock()
        self._cached: FleetSnapshot | None = None
        self._names: list[str] = []
        self._sorted: list[str] = []  # The same names, which are sorted again only when they change.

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
        return snapshot if request.may_see("+") else await snapshot.narrowed(self._gateway, request.may_see)

    async def _take(self) -> FleetSnapshot:
        fleet, cpu_s = self._gateway.fleet, 0.0
        snapshot = FleetSnapshot()
        async for names in in_slices(self._gateway.driver, await self._sorted_names()):
            started = time.thread_time()
            snapshot.extend([fleet.condition(name) for name in names])
            cpu_s += time.thread_time() - started
        if len(snapshot.names) >= MIN_CACHED_DEVICES:
            self._cached = snapshot
            asyncio.get_running_loop().call_later(CACHE_FACTOR * cpu_s, self._expire)
        return snapshot

    async def _sorted_names(self) -> list[str]:
        if (names := await device_names(self._gateway.driver)) != self._names:
            self._names, self._sorted = names, await asyncio.to_thread(naturally_sorted, names)
        return self._sorted

    def _expire(self) -> None:
        self._cached = None
