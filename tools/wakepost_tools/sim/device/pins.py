"""A simulated board's pins. Digital inputs change at random times, and a watched one wakes the board."""

import errno
import math
from random import Random
from typing import Any

from wakepost_tools.sim.device.power import HOUR_S, battery_volts
from wakepost_tools.sim.device.signals import Noise, SignalGenerator
from wakepost_tools.sim.runtime import Runtime
from wakepost_tools.sim.scenario.group_setup import BATTERY_DIVIDER, BATTERY_PIN, DEFAULT_SIGNALS, GroupSetup
from wakepost_tools.sim.scenario.schema import Signal


class DigitalInput:
    """A pin that toggles or pulses at random, at the signal's `per_hour` rate."""

    def __init__(self, signal: Signal, pulses: bool, random: Random) -> None:
        self._per_s = signal.per_hour / HOUR_S
        self._edges = 2 if pulses else 1  # Both edges of a pulse pass before the board has woken.
        self._random = random
        self.level = int(pulses)
        self.changes = 0
        self.next_at = self._gap_s()

    def advance_to(self, now: float) -> None:
        while self.next_at <= now:
            self.next_at += self._gap_s()
            self.changes += self._edges
            self.level ^= self._edges & 1

    def _gap_s(self) -> float:
        return self._random.expovariate(self._per_s) if self._per_s else math.inf


class Pins:
    """Implements the firmware's `Pins`."""

    def __init__(self, runtime: Runtime, setup: GroupSetup, noise: Noise) -> None:
        self._runtime = runtime
        self._noise = noise
        self.battery_v = battery_volts(0.0)
        self._inputs = {pin: DigitalInput(*kind, noise.random) for pin, kind in setup.inputs.items()}
        self._analogue: dict[int, SignalGenerator] = {}
        self._watched: dict[int, DigitalInput] = {}
        self.outputs: dict[int, int] = {}

    def read(self, pin: int, pull: str | None) -> int:
        return self.outputs[pin] if pin in self.outputs else self._input(pin).level

    def write(self, pin: int, level: int) -> None:
        self.outputs[pin] = level

    def watch(self, pin: int, pull: str | None) -> tuple[int, int]:
        watched = self._watched[pin] = self._input(pin)
        changes, watched.changes = watched.changes, 0
        return watched.level, changes

    def read_uv(self, pin: int) -> int:
        if pin == BATTERY_PIN:
            return int(self.battery_v / BATTERY_DIVIDER * 1e6)
        if pin not in self._analogue:
            self._analogue[pin] = SignalGenerator(DEFAULT_SIGNALS["V"], f"pin {pin}", self._noise, [])
        now = self._runtime.now
        return int(self._analogue[pin].value(now, self._runtime.epoch + now) * 1e6)

    def i2c(self, *pins: int) -> Any:
        raise OSError(errno.ENODEV, "no chip is simulated; give each of this sensor's fields a signal")

    def dht22(self, pin: int) -> Any:
        return self.i2c()

    def ds18x20(self, pin: int) -> Any:
        return self.i2c()

    def next_change_at(self) -> float:
        """When a watched input will next change."""
        return min([each.next_at for each in self._watched.values()]) if self._watched else math.inf

    def power_on(self) -> None:
        self.outputs.clear()
        for pin in self._inputs:
            self._input(pin).changes = 0

    def _input(self, pin: int) -> DigitalInput:
        if pin not in self._inputs:
            self._inputs[pin] = DigitalInput(Signal(), False, self._noise.random)
        self._inputs[pin].advance_to(self._runtime.now)
        return self._inputs[pin]
