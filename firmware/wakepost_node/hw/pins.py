"""The ESP32's pins, and waking from deep sleep on them."""

import time

import esp32
import machine
from machine import Pin

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_SETTLE_MS = const(5)  # contacts bounce
_ADC_SAMPLES = const(8)
_LAST_GPIO_WAKE_PIN = const(5)  # on a C2 or C3
_LP_AON_GPIO_MUX_REG = const(0x600B1028)  # on a C5 or C6: a bit for each pin that is routed to low-power IO


def _input(pin: int, pull: str | None, hold: bool = False) -> Pin:
    pulls = {"up": Pin.PULL_UP, "down": Pin.PULL_DOWN, "external": None, None: None}
    options: Any = {"pull": pulls[pull], "hold": hold}
    return Pin(pin, Pin.IN, **options)


def _wake_sources() -> list[tuple[str, int]]:
    """The `esp32.wake_on_*` functions that this chip has, each with the `wake_reason` that it gives."""
    sources = [source for source in (("wake_on_ext0", 2), ("wake_on_ext1", 3)) if hasattr(esp32, source[0])]
    return sources or ([("wake_on_gpio", 7)] if hasattr(esp32, "wake_on_gpio") else [])


class WatchedPin:
    """An input whose changes are counted, awake by an interrupt and asleep by waking."""

    def __init__(self, number: int, pull: str | None, source: tuple[str, int]) -> None:
        if source[0] == "wake_on_gpio" and number > _LAST_GPIO_WAKE_PIN:
            # MicroPython would say so only in `deepsleep`, and the board would stay awake.
            raise ValueError("this pin cannot wake the chip")
        self._number, self._pull, self._source = number, pull, source[0]
        self._pin = _input(number, pull)
        self._level = self._reported_level = self._pin.value()
        self._changes = int(machine.wake_reason() == source[1])
        self.arm(self._level)  # now, so that a pin which cannot wake the chip is reported
        self._pin.irq(self._on_edge, Pin.IRQ_FALLING | Pin.IRQ_RISING)

    def take(self) -> tuple[int, int]:
        """The level, and the number of changes since the last call."""
        changes = self._changes
        self._changes -= changes
        self._reported_level = self._level
        return self._reported_level, changes

    def arm(self, level: int) -> None:
        """Makes the chip wake when the pin leaves `level`."""
        getattr(esp32, self._source)(self._pin if self._source == "wake_on_ext0" else (self._pin,), not level)

    def sleep(self) -> None:
        _input(self._number, self._pull, hold=True)  # or deep sleep would turn the pull resistor off
        self.arm(self._reported_level)

    def _on_edge(self, pin: Pin) -> None:
        time.sleep_ms(_SETTLE_MS)
        if pin.value() != self._level:
            self._level ^= 1
            self._changes += 1


class Pins:
    def __init__(self) -> None:
        self._watched: dict[int, WatchedPin] = {}
        if hasattr(esp32, "wake_on_ext1") and not hasattr(esp32, "wake_on_ext0"):
            # On these chips a wake pin stays routed to low-power IO after sleep, and would always read 0.
            # This is the write that ESP-IDF's `rtc_gpio_deinit` makes, which MicroPython does not call there.
            machine.mem32[_LP_AON_GPIO_MUX_REG] = 0

    def read(self, pin: int, pull: str | None) -> int:
        line = _input(pin, pull)
        time.sleep_ms(_SETTLE_MS)  # sleep turned the pull resistor off, and a long wire charges slowly
        return line.value()

    def write(self, pin: int, level: int) -> None:
        options: Any = {"value": level, "hold": True}
        Pin(pin, Pin.OUT, **options)

    def watch(self, pin: int, pull: str | None) -> tuple[int, int]:
        if pin not in self._watched:
            sources = _wake_sources()[len(self._watched) :]
            if not sources:
                raise ValueError("this chip cannot wake on so many pins")
            self._watched[pin] = WatchedPin(pin, pull, sources[0])
        return self._watched[pin].take()

    def read_uv(self, pin: int) -> int:
        adc = machine.ADC(Pin(pin), atten=machine.ADC.ATTN_11DB)
        return sum([adc.read_uv() for _ in range(_ADC_SAMPLES)]) // _ADC_SAMPLES

    def i2c(self, sda: int, scl: int) -> "Any":
        return machine.SoftI2C(scl=Pin(scl), sda=Pin(sda), freq=100000)

    def dht22(self, pin: int) -> "Any":
        import dht

        return dht.DHT22(Pin(pin))

    def ds18x20(self, pin: int) -> "Any":
        import ds18x20
        import onewire

        return ds18x20.DS18X20(onewire.OneWire(Pin(pin)))

    def sleep(self) -> None:
        """Prepares for deep sleep: arms the watched inputs, and holds the outputs."""
        for watched in self._watched.values():
            watched.sleep()
        if hasattr(esp32, "gpio_deep_sleep_hold"):  # a C6 holds each pin without it
            esp32.gpio_deep_sleep_hold(True)
