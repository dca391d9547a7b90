"""Generates sensor values: a cycle, a slow drift that is partly shared by the whole site, and noise."""

import math
from random import Random
from zlib import crc32

from wakepost_tools.sim.scenario.events import HeatWave
from wakepost_tools.sim.scenario.schema import Signal

PEAK_PHASE = 15 / 24  # As a share of the period. In a day, that is 15:00.
HEAT_WAVE_RAMP = 0.15  # The share of its duration that it takes to rise, and again to fall.


class SignalGenerator:
    """Generates one field of one device."""

    __slots__ = ("_device_offset", "_heat_waves", "_random", "_signal", "_site_offset")

    def __init__(self, signal: Signal, shared_key: str, random: Random, heat_waves: list[HeatWave]) -> None:
        """Generators with the same `shared_key` drift together, as sensors in the same weather do."""
        self._signal = signal
        self._random = random
        self._heat_waves = heat_waves
        self._site_offset = crc32(shared_key.encode()) % 1000
        self._device_offset = random.random()

    def value(self, now: float, unix: float) -> float:
        signal, cycles = self._signal, unix / self._signal.period
        if signal.shape == "wave":
            cycle = math.cos(math.tau * (cycles - PEAK_PHASE))
        else:  # Each tank empties at its own pace, and is filled at once.
            cycle = 1 - 2 * (cycles * (0.8 + 0.4 * self._device_offset) % 1)
        wander = 0.7 * _smooth_noise(cycles + self._site_offset) + 0.3 * _smooth_noise(
            2.3 * cycles + 1000 * self._device_offset
        )
        value = (
            signal.mean + signal.swing * cycle + signal.wander * (wander + 0.6 * (self._device_offset - 0.5))
        )
        value += signal.noise * self._random.gauss()
        for wave in self._heat_waves:
            progress = (now - wave.at) / wave.duration
            value += wave.rise * max(0, min(1, progress / HEAT_WAVE_RAMP, (1 - progress) / HEAT_WAVE_RAMP))
        if signal.minimum is not None:
            value = max(value, signal.minimum)
        return value if signal.maximum is None else min(value, signal.maximum)


def _smooth_noise(x: float) -> float:
    """A smooth curve between -1 and 1 that does not repeat, since its three periods have no common multiple."""
    return 0.5 * math.sin(0.731 * x) + 0.3 * math.sin(1.917 * x) + 0.2 * math.sin(7.13 * x)
