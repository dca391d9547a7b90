"""What the sensors measure: a daily cycle, weather that the site shares, and each device's own wander and noise."""

import math
from random import Random
from zlib import crc32

from wakepost_tools.sim.scenario.events import HeatWave
from wakepost_tools.sim.scenario.schema import Signal

PEAK = 15 / 24  # Of the period: three in the afternoon.
HEAT_WAVE_RAMP = 0.15  # Of its duration, at each end.

USUAL = {
    "°C": Signal(mean=21, swing=5, wander=2.5, noise=0.08),
    "%": Signal(mean=58, swing=-14, wander=7, noise=0.4, minimum=0, maximum=100),
    "hPa": Signal(mean=1013, swing=0.6, wander=7, noise=0.03),
    "V": Signal(mean=1.6, swing=0.3, wander=0.25, noise=0.004, minimum=0, maximum=3.1),
}
OTHER = Signal(mean=50, swing=10, wander=8, noise=0.3)


class Source:
    """One field of one device."""

    __slots__ = ("_heat_waves", "_own", "_random", "_shared", "_signal")

    def __init__(self, signal: Signal, weather: str, random: Random, heat_waves: list[HeatWave]) -> None:
        """Sources that name the same `weather` wander together."""
        self._signal = signal
        self._random = random
        self._heat_waves = heat_waves
        self._shared = crc32(weather.encode()) % 1000
        self._own = random.random()

    def value(self, now: float, unix: float) -> float:
        signal, cycles = self._signal, unix / self._signal.period
        if signal.shape == "wave":
            cycle = math.cos(math.tau * (cycles - PEAK))
        else:  # Each tank empties at its own pace, and is filled at once.
            cycle = 1 - 2 * (cycles * (0.8 + 0.4 * self._own) % 1)
        wander = 0.7 * _meander(cycles + self._shared) + 0.3 * _meander(2.3 * cycles + 1000 * self._own)
        value = signal.mean + signal.swing * cycle + signal.wander * (wander + 0.6 * (self._own - 0.5))
        value += signal.noise * self._random.gauss()
        for wave in self._heat_waves:
            progress = (now - wave.at) / wave.duration
            value += wave.rise * max(0, min(1, progress / HEAT_WAVE_RAMP, (1 - progress) / HEAT_WAVE_RAMP))
        if signal.minimum is not None:
            value = max(value, signal.minimum)
        return value if signal.maximum is None else min(value, signal.maximum)


def _meander(x: float) -> float:
    """Smooth, between -1 and 1, and never the same twice, since the three periods share no multiple."""
    return 0.5 * math.sin(0.731 * x) + 0.3 * math.sin(1.917 * x) + 0.2 * math.sin(7.13 * x)
