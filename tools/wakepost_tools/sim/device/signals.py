"""Generates sensor values: a cycle, a slow drift that is partly shared by the whole site, and noise."""

import math
from collections.abc import Callable
from random import Random
from typing import Final
from zlib import crc32

from wakepost_tools.sim.scenario.events import HeatWave
from wakepost_tools.sim.scenario.schema import Signal

PEAK_PHASE: Final = 15 / 24  # As a share of the period. In a day, that is 15:00.
HEAT_WAVE_RAMP: Final = 0.15  # The share of its duration that it takes to rise, and again to fall.


class Noise:
    """A device's random numbers. `gauss` gives those of `Random.gauss`, which would run interpreted."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self._uniform: Callable[[], float] = random.random
        self._spare = math.nan  # The Box-Muller transform gives two at a time.

    def gauss(self) -> float:
        value, self._spare = self._spare, math.nan
        if math.isnan(value):
            angle, radius = self._uniform() * math.tau, math.sqrt(-2.0 * math.log(1.0 - self._uniform()))
            value, self._spare = math.cos(angle) * radius, math.sin(angle) * radius
        return value


class SignalGenerator:
    """Generates one field of one device."""

    def __init__(self, signal: Signal, shared_key: str, noise: Noise, heat_waves: list[HeatWave]) -> None:
        """Generators with the same `shared_key` drift together, as sensors in the same weather do."""
        self._period_s, self._is_wave = float(signal.period), signal.shape == "wave"
        self._mean, self._swing = float(signal.mean), float(signal.swing)
        self._wander, self._noise_size = float(signal.wander), float(signal.noise)
        self._minimum = -math.inf if signal.minimum is None else float(signal.minimum)
        self._maximum = math.inf if signal.maximum is None else float(signal.maximum)
        self._noise = noise
        self._heat_waves = heat_waves
        self._site_offset = crc32(shared_key.encode()) % 1000
        self._device_offset = noise.random.random()

    def value(self, now: float, unix: float) -> float:
        cycles = unix / self._period_s
        if self._is_wave:
            cycle = math.cos(math.tau * (cycles - PEAK_PHASE))
        else:  # Each tank empties at its own pace, and is filled at once.
            cycle = 1 - 2 * (cycles * (0.8 + 0.4 * self._device_offset) % 1)
        wander = 0.7 * _smooth_noise(cycles + self._site_offset)
        wander += 0.3 * _smooth_noise(2.3 * cycles + 1000 * self._device_offset)
        value = self._mean + self._swing * cycle + self._wander * (wander + 0.6 * (self._device_offset - 0.5))
        value += self._noise_size * self._noise.gauss()
        for wave in self._heat_waves:
            progress = (now - wave.at) / wave.duration
            value += wave.rise * max(0.0, min(1.0, min(progress, 1 - progress) / HEAT_WAVE_RAMP))
        return min(max(value, self._minimum), self._maximum)


def _smooth_noise(x: float) -> float:
    """A smooth curve between -1 and 1 that does not repeat, since its three periods have no common multiple."""
    return 0.5 * math.sin(0.731 * x) + 0.3 * math.sin(1.917 * x) + 0.2 * math.sin(7.13 * x)
