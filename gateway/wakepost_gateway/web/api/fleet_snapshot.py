"""The condition of every device, shared by all who look, and taken less often the longer it takes."""

import asyncio
import re
import time

from wakepost_gateway.fleet.fleet import STATUSES, Condition
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.web.api.request import ApiRequest, slices

REST = 40  # A survey stands for this many times the time that it took, so surveys cost at most 2.5%.
FRESH_BELOW = 200  # A fleet this small is surveyed for each call.


class FleetSnapshot:
    def __init__(self, conditions: list[Condition]) -> None:
        self._groups: dict[str, list[Condition]] = {status: [] for status in STATUSES}
        for each in conditions:
            self._groups[each.status].append(each)
        self._groups["alarm"] = [each for each in conditions if each.alarms]
        self._groups["error"] = [each for each in conditions if each.errors]
        self._groups["trouble"] = [each for each in conditions if each.urgency]
        self._groups["all"] = conditions
        self.counts = {kind: len(group) for kind, group in self._groups.items()}

    def only(self, kind: str) -> list[Condition]:
        """In order of name."""
        return self._groups[kind]


class SnapshotCache:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._lock = asyncio.Lock()
        self._survey: FleetSnapshot | None = None
        self._names: list[str] = []
        self._keys: dict[str, str] = {}

    async def whole(self) -> FleetSnapshot:
        async with self._lock:
            survey = self._survey or await self._take()
        self._gateway.driver.turn()
        return survey

    async def survey(self, call: ApiRequest) -> FleetSnapshot:
        """Of the devices that the caller may see."""
        survey = await self.whole()
        if call.may_see("+"):
            return survey
        parts = slices(self._gateway, survey.only("all"))
        return FleetSnapshot([each async for part in parts for each in part if call.may_see(each.name)])

    async def _take(self) -> FleetSnapshot:
        fleet, busy_s = self._gateway.fleet, 0.0
        conditions: list[Condition] = []
        async for names in slices(self._gateway, await self._sorted_names()):
            started = time.thread_time()
            conditions += map(fleet.condition, names)
            busy_s += time.thread_time() - started
        survey = FleetSnapshot(conditions)
        if len(conditions) >= FRESH_BELOW:
            self._survey = survey
            asyncio.get_running_loop().call_later(REST * busy_s, self._drop)
        return survey

    async def _sorted_names(self) -> list[str]:
        names = self._gateway.fleet.names()
        if names != self._keys.keys():
            parts = slices(self._gateway, list(names))
            self._keys = {
                name: self._keys.get(name) or natural(name) async for part in parts for name in part
            }
            self._names = sorted(names, key=self._keys.__getitem__)
        return self._names

    def _drop(self) -> None:
        self._survey = None


def natural(name: str) -> str:
    """Sorts sensor-2 before sensor-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold()) + "\0" + name
