"""A board's power: what it draws, what is left in its battery, and when it fails."""

import math
from bisect import bisect
from collections.abc import Iterable

from wakepost_boards import Currents
from wakepost_tools.sim.scenario.schema import MONTH_S, Battery

HOUR_S = 3600
ASLEEP, AWAKE, RADIO = range(3)
# The discharge curve of a lithium-ion cell: its voltage at each share of the usable charge that has been used.
_USED_SHARES = (0.0, 0.1, 0.4, 0.8, 0.95, 1.0)
_VOLTS = (4.18, 4.04, 3.82, 3.68, 3.5, 3.3)


class PowerLost(BaseException):
    """Not an `Exception`, so the firmware cannot catch it."""


class PowerMeter:
    """Adds up the time in each power state. `awake_s` includes `radio_s`, which includes `transmit_s`."""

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
        """The charge drawn so far, by what drew it."""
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

    def used_share(self, elapsed_s: float) -> float:
        """The share of the usable charge that has gone."""
        if self._battery is None:
            return 0.0
        usable_mah = self._battery.capacity_mah * self._battery.usable_percent / 100
        return sum(self.drawn_mah(elapsed_s).values()) / usable_mah


def battery_volts(used_share: float) -> float:
    upper = min(bisect(_USED_SHARES, used_share), len(_USED_SHARES) - 1)
    fraction = (used_share - _USED_SHARES[upper - 1]) / (_USED_SHARES[upper] - _USED_SHARES[upper - 1])
    return _VOLTS[upper - 1] + min(fraction, 1) * (_VOLTS[upper] - _VOLTS[upper - 1])


class PowerSupply:
    """Fails at scheduled times, or when `steps_until_cut` has counted down.

    A step is one action of the board that has a lasting effect, such as a write to flash or to the network.
    """

    __slots__ = ("_cuts", "fails_at", "steps_until_cut")

    def __init__(self, cuts: Iterable[tuple[float, float]]) -> None:
        """`cuts` holds the start and end time of each scheduled power cut."""
        self._cuts = sorted([*cuts, (math.inf, math.inf)], reverse=True)
        self.fails_at = self._cuts[-1][0]
        self.steps_until_cut = math.inf

    def step(self, now: float) -> None:
        """Raises `PowerLost` from the cut until `restore`, so no `finally` in the firmware can save what a real cut
        loses.
        """
        self.steps_until_cut -= 1
        if self.steps_until_cut <= 0 or now >= self.fails_at:
            raise PowerLost

    def fail_permanently(self, now: float) -> None:
        self._cuts[1:] = [(now, math.inf)]
        self.fails_at = now

    def restore(self, now: float) -> float:
        """Returns the time at which the power is back. After a cut by `steps_until_cut`, that is `now`."""
        self.steps_until_cut = math.inf
        while self._cuts[-1][0] <= now < math.inf:
            now = max(now, self._cuts.pop()[1])
        self.fails_at = self._cuts[-1][0]
        return now
