"""A board's power: what it draws, what is left in its battery, and when it fails."""

import math
from bisect import bisect
from collections.abc import Iterable

from wakepost_boards import Currents
from wakepost_tools.sim.scenario.schema import MONTH_S, Battery

HOUR_S = 3600
# What a board is doing. `diagnostics` messages time the same phases of a wake. In "idle", a device that stays
# connected waits with its radio in power-save mode.
PROCESSOR_PHASES = ("boot", "import", "sample", "idle")
RADIO_PHASES = ("join", "connect", "exchange", "leave")
PHASES = ("boot", "import", "sample", *RADIO_PHASES, "idle")
# The discharge curve of a lithium-ion cell: its voltage at each share of the usable charge that has been used.
_USED_SHARES = (0.0, 0.1, 0.4, 0.8, 0.95, 1.0)
_VOLTS = (4.18, 4.04, 3.82, 3.68, 3.5, 3.3)


class PowerLost(BaseException):
    """Not an `Exception`, so the firmware cannot catch it."""


class PowerMeter:
    """Adds up the time in each phase, and the charge that it draws."""

    __slots__ = ("_battery", "_currents", "_extra_mas", "_phase", "_seconds", "_since", "stopped_at")

    def __init__(self, currents: Currents, battery: Battery | None) -> None:
        self._currents = currents
        self._battery = battery
        self._phase, self._since = "sleep", 0.0
        self._seconds = dict.fromkeys(("sleep", *PHASES), 0.0)
        self._extra_mas = dict.fromkeys(PHASES, 0.0)
        self.stopped_at = math.inf

    def switch(self, phase: str, now: float) -> None:
        """`phase` is one of `PHASES`, or "sleep"."""
        self._seconds[self._phase] += min(now, self.stopped_at) - min(self._since, self.stopped_at)
        self._phase, self._since = phase, now

    def add_charge(self, phase: str, seconds: float, current_ma: float) -> None:
        """Counts a current that flows on top of the board's own."""
        self._extra_mas[phase] += seconds * current_ma

    def move_time(self, source: str, phase: str, seconds: float) -> None:
        """Counts time that passes in `source` as time in `phase`."""
        self._seconds[source] -= seconds
        self._seconds[phase] += seconds

    def seconds_in(self, phases: Iterable[str]) -> float:
        return sum(self._seconds[phase] for phase in phases)

    def drawn_mah(self, elapsed_s: float) -> dict[str, float]:
        """The charge drawn so far: in each phase, in sleep, and by self-discharge."""
        self.switch(self._phase, elapsed_s)
        currents, seconds, extra_mas = self._currents, self._seconds, self._extra_mas
        drawn = {
            phase: (current_ma * seconds[phase] + extra_mas[phase]) / HOUR_S
            for phases, current_ma in (
                (PROCESSOR_PHASES, currents.awake_ma),
                (RADIO_PHASES, currents.radio_ma),
            )
            for phase in phases
        }
        drawn["sleep"] = currents.sleep_ua / 1000 * seconds["sleep"] / HOUR_S
        leak_ma = self_discharge_ma(self._battery) if self._battery else 0.0
        drawn["self_discharge"] = leak_ma * min(elapsed_s, self.stopped_at) / HOUR_S
        return drawn

    def used_share(self, elapsed_s: float) -> float:
        """The share of the usable charge that has gone."""
        if self._battery is None:
            return 0.0
        usable_mah = self._battery.capacity_mah * self._battery.usable_percent / 100
        return sum(self.drawn_mah(elapsed_s).values()) / usable_mah


def self_discharge_ma(battery: Battery) -> float:
    return battery.capacity_mah * battery.self_discharge_percent / 100 * HOUR_S / MONTH_S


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
