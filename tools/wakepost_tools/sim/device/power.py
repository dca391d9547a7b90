"""A board's power: what it draws, what is left in its battery, and when it fails."""

import math
from collections.abc import Iterable
from typing import Final, NoReturn

from wakepost_boards import Currents
from wakepost_tools.sim.scenario.schema import MONTH_S, Battery

HOUR_S: Final = 3600
# What a board is doing. `diagnostics` messages time the same phases of a wake. In "idle", a device that stays
# connected waits with its radio in power-save mode.
PROCESSOR_PHASES: Final = ("boot", "import", "sample", "idle")
RADIO_PHASES: Final = ("join", "connect", "exchange", "leave")
PHASES: Final = ("boot", "import", "sample", *RADIO_PHASES, "idle")
# The discharge curve of a lithium-ion cell: its voltage at each share of the usable charge that has been used.
_USED_SHARES: Final[list[float]] = [0.0, 0.1, 0.4, 0.8, 0.95, 1.0]
_VOLTS: Final[list[float]] = [4.18, 4.04, 3.82, 3.68, 3.5, 3.3]


class PowerLost(BaseException):
    """Not an `Exception`, so the firmware cannot catch it."""


class PhaseTotal:
    def __init__(self, current_ma: float) -> None:
        self.current_ma = current_ma  # The board's own.
        self.seconds = 0.0
        self.extra_mas = 0.0

    @property
    def drawn_mah(self) -> float:
        return (self.current_ma * self.seconds + self.extra_mas) / HOUR_S


class PowerMeter:
    """Adds up the time in each phase, and the charge that it draws."""

    def __init__(self, currents: Currents, battery: Battery | None) -> None:
        self._totals = {phase: PhaseTotal(currents.awake_ma) for phase in PROCESSOR_PHASES}
        self._totals.update({phase: PhaseTotal(currents.radio_ma) for phase in RADIO_PHASES})
        self._totals["sleep"] = self._present = PhaseTotal(currents.sleep_ua / 1000)
        self._since = 0.0
        self._leak_ma = self_discharge_ma(battery) if battery else 0.0
        self._usable_mah = battery.capacity_mah * battery.usable_percent / 100 if battery else math.inf
        self.stopped_at = math.inf

    def switch(self, phase: str, now: float) -> None:
        """`phase` is one of `PHASES`, or "sleep"."""
        self._count_until(now)
        self._present = self._totals[phase]

    def add_charge(self, phase: str, seconds: float, current_ma: float) -> None:
        """Counts a current that flows on top of the board's own."""
        self._totals[phase].extra_mas += seconds * current_ma

    def move_time(self, source: str, phase: str, seconds: float) -> None:
        """Counts time that passes in `source` as time in `phase`."""
        self._totals[source].seconds -= seconds
        self._totals[phase].seconds += seconds

    def seconds_in(self, phases: Iterable[str]) -> float:
        return sum(self._totals[phase].seconds for phase in phases)

    def drawn_mah(self, elapsed_s: float) -> dict[str, float]:
        """The charge drawn so far: in each phase, in sleep, and by self-discharge."""
        self._count_until(elapsed_s)
        drawn = {phase: total.drawn_mah for phase, total in self._totals.items()}
        return drawn | {"self_discharge": self._leaked_mah(elapsed_s)}

    def used_share(self, elapsed_s: float) -> float:
        """The share of the usable charge that has gone. It is 0 on mains power."""
        self._count_until(elapsed_s)
        drawn_mah = 0.0
        for total in self._totals.values():
            drawn_mah += total.drawn_mah
        return (drawn_mah + self._leaked_mah(elapsed_s)) / self._usable_mah

    def _count_until(self, now: float) -> None:
        self._present.seconds += min(now, self.stopped_at) - min(self._since, self.stopped_at)
        self._since = now

    def _leaked_mah(self, elapsed_s: float) -> float:
        return self._leak_ma * min(elapsed_s, self.stopped_at) / HOUR_S


def self_discharge_ma(battery: Battery) -> float:
    return battery.capacity_mah * battery.self_discharge_percent / 100 * HOUR_S / MONTH_S


def battery_volts(used_share: float) -> float:
    for upper in range(1, len(_USED_SHARES)):
        if used_share < _USED_SHARES[upper]:
            fraction = (used_share - _USED_SHARES[upper - 1]) / (
                _USED_SHARES[upper] - _USED_SHARES[upper - 1]
            )
            return _VOLTS[upper - 1] + fraction * (_VOLTS[upper] - _VOLTS[upper - 1])
    return _VOLTS[-1]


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

    def cut_now(self) -> NoReturn:
        self.steps_until_cut = 0.0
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
