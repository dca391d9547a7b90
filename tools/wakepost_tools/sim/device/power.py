"""A board's power: what it draws, what is left in its battery, and when it fails."""

import math
from bisect import bisect
from collections.abc import Iterable

from wakepost_boards import Currents
from wakepost_tools.sim.scenario.schema import MONTH_S, Battery

HOUR_S = 3600
ASLEEP, AWAKE, RADIO = range(3)
# A lithium-ion cell's volts as its usable charge is spent, from none to all of it.
_SPENT = (0.0, 0.1, 0.4, 0.8, 0.95, 1.0)
_VOLTS = (4.18, 4.04, 3.82, 3.68, 3.5, 3.3)


class PowerLost(BaseException):
    """Not an `Exception`, so the firmware cannot catch it."""


class Meter:
    """The seconds that a board has spent in each state, each of which lies within the one before."""

    __slots__ = (
        "_battery",
        "_currents",
        "_since",
        "_state",
        "awake_s",
        "radio_s",
        "stopped_at",
        "transmit_s",
    )

    def __init__(self, currents: Currents, battery: Battery | None) -> None:
        self._currents = currents
        self._battery = battery
        self._state, self._since = ASLEEP, 0.0
        self.stopped_at = math.inf
        self.awake_s = self.radio_s = self.transmit_s = 0.0

    def switch(self, state: int, now: float) -> None:
        if self._state >= AWAKE:
            self.awake_s += now - self._since
        if self._state == RADIO:
            self.radio_s += now - self._since
        self._state, self._since = state, now

    def drawn_mah(self, elapsed_s: float) -> dict[str, float]:
        """By what drew it."""
        self.switch(self._state, elapsed_s)
        elapsed_s = min(elapsed_s, self.stopped_at)
        currents, battery = self._currents, self._battery
        leak_mah = battery.capacity_mah * battery.self_discharge_percent / 100 if battery else 0.0
        return {
            "sleep": currents.sleep_ua / 1000 * max(0.0, elapsed_s - self.awake_s) / HOUR_S,
            "processor": currents.awake_ma * (self.awake_s - self.radio_s) / HOUR_S,
            "radio": (
                currents.radio_ma * (self.radio_s - self.transmit_s) + currents.transmit_ma * self.transmit_s
            )
            / HOUR_S,
            "self_discharge": leak_mah * elapsed_s / MONTH_S,
        }

    def spent(self, elapsed_s: float) -> float:
        """The share of the usable charge that has gone."""
        if self._battery is None:
            return 0.0
        usable_mah = self._battery.capacity_mah * self._battery.usable_percent / 100
        return sum(self.drawn_mah(elapsed_s).values()) / usable_mah


def volts(spent: float) -> float:
    after = min(bisect(_SPENT, spent), len(_SPENT) - 1)
    along = (spent - _SPENT[after - 1]) / (_SPENT[after] - _SPENT[after - 1])
    return _VOLTS[after - 1] + min(along, 1) * (_VOLTS[after] - _VOLTS[after - 1])


class Supply:
    """Fails at set times, or when a fuse has burnt down, one step for each act of the board's that leaves a mark."""

    __slots__ = ("_cuts", "fails_at", "fuse")

    def __init__(self, cuts: Iterable[tuple[float, float]]) -> None:
        """`cuts` are the start and the end of each."""
        self._cuts = sorted([*cuts, (math.inf, math.inf)], reverse=True)
        self.fails_at = self._cuts[-1][0]
        self.fuse = math.inf

    def step(self, now: float) -> None:
        """Once it has raised it always does, so that no `finally` in the firmware saves what a real cut loses."""
        self.fuse -= 1
        if self.fuse <= 0 or now >= self.fails_at:
            raise PowerLost

    def fail_for_good(self, now: float) -> None:
        self._cuts[1:] = [(now, math.inf)]
        self.fails_at = now

    def restore(self, now: float) -> float:
        """Returns when the power is back, which for a burnt fuse is at once."""
        self.fuse = math.inf
        while self._cuts[-1][0] <= now < math.inf:
            now = max(now, self._cuts.pop()[1])
        self.fails_at = self._cuts[-1][0]
        return now
