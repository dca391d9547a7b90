"""Checks a device's settings against its board's pins and its sensors, before anything is flashed."""

import ast
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from wakepost_boards import Profile
from wakepost_gateway.config.reader import read_text
from wakepost_gateway.errors import UserError
from wakepost_node.config import check_config
from wakepost_node.sensing.sensors import fields, label
from wakepost_node.settings import Settings
from wakepost_tools.flash.plan.device_file import DRIVER_KEYS

_BUS_PINS = ("sda", "scl", "the 1-Wire bus")  # Several sensors may share each of these pins.
_CHIPS_WITH_TWO_WAKE_INPUTS = ("esp32", "esp32s2", "esp32s3")
# The strapping pins that stop a chip from booting, from Espressif's datasheets. A low level on the first kind starts
# the bootloader in place of the firmware, and a high level on the second gives the flash too low a voltage.
_HIGH_AT_BOOT = {
    "esp32": 0,
    "esp32s2": 0,
    "esp32s3": 0,
    "esp32c2": 9,
    "esp32c3": 9,
    "esp32c6": 9,
    "esp32c5": 28,
}
_LOW_AT_BOOT = {"esp32": 12, "esp32s2": 45, "esp32s3": 45}
_ESP32_PINS_WITHOUT_PULLS = range(34, 40)


def check_settings(values: dict[str, Any], profile: Profile, user_files: list[Path]) -> None:
    try:
        settings = Settings(values)
        _check_pins(settings, profile)
        _check_wiring(settings, profile.chip)
        check_config(settings.config, _threshold_fields(settings, user_files))
    except ValueError as error:
        raise UserError(f"These settings cannot work: {error}.") from None
    if settings.config.get("sample_s", 0) > settings.config["interval_s"]:
        raise UserError("sample is longer than interval. A device samples at least as often as it reports.")
    if settings.cellular and settings.host.endswith(".local"):
        raise UserError(
            f"A cellular device cannot reach {settings.host}. Give the gateway a public name with "
            "`wakepost renew --host NAME`, and then the device with --host."
        )


def _check_pins(settings: Settings, profile: Profile) -> None:
    pins = profile.pins
    if len(settings.watched) > 1 and profile.chip not in _CHIPS_WITH_TWO_WAKE_INPUTS:
        raise ValueError(f"on {profile.chip} only one input can count pulses or wake the board")
    outputs = [pin for pin in pins.usable if pin not in pins.input_only]
    pins_by_capability = {
        "input": pins.usable,
        "output": outputs,
        "analog input": pins.analog,
        "wake input": pins.wake,
    }
    taken: dict[int, str] = {}
    for user, pin, capability in _pin_uses(settings, profile):
        if pin not in pins_by_capability[capability]:
            choices = ", ".join(map(str, pins_by_capability[capability]))
            raise ValueError(
                f"{user} cannot have GPIO {pin}. On {profile.name} the {capability}s are {choices}"
            )
        if pin in taken and (taken[pin] != user or user not in _BUS_PINS):
            raise ValueError(f"GPIO {pin} is given to both {taken[pin]} and {user}")
        taken[pin] = user


def _check_wiring(settings: Settings, chip: str) -> None:
    """Refuses a pull that the pin lacks, and anything that could hold a strapping pin at the wrong level."""
    for sensor in settings.sensors:
        driver, pin = sensor["driver"], sensor.get("pin")
        name, pull = sensor.get("name", driver), sensor.get("pull", "up" if driver == "pulse" else None)
        if chip == "esp32" and pin in _ESP32_PINS_WITHOUT_PULLS and pull in ("up", "down"):
            raise ValueError(
                f"{name} needs a pull-{pull} resistor, and GPIO {pin} has none. Fit an external resistor of 10 kΩ to "
                f"{'3V3' if pull == 'up' else 'GND'} and set pull=external, or use a GPIO below 34"
            )
        pulled_up_buses = [
            sensor.get("sda"),
            sensor.get("scl"),
            pin if driver in ("ds18b20", "dht22") else None,
        ]
        for bus_pin in pulled_up_buses:
            _check_strapping(name, bus_pin, chip, can_be_low=False)
        if driver in ("adc", "digital", "pulse") or pull or sensor.get("wake"):
            _check_strapping(name, pin, chip, can_be_low=True)
    if settings.battery:
        _check_strapping("the battery", settings.battery["pin"], chip, can_be_low=True)


def _check_strapping(user: str, pin: int | None, chip: str, can_be_low: bool) -> None:
    if pin is not None and (pin == _LOW_AT_BOOT.get(chip) or (can_be_low and pin == _HIGH_AT_BOOT[chip])):
        raise ValueError(
            f"{user} cannot have GPIO {pin}. It is a strapping pin, and {chip} does not boot while it is "
            f"{'low' if pin == _HIGH_AT_BOOT[chip] else 'high'}. Use another pin"
        )


def _pin_uses(settings: Settings, profile: Profile) -> Iterator[tuple[str, int, str]]:
    """Yields each pin's user, its number, and the capability that it needs.

    The profile's own battery and LED pins are skipped, since they are not among its usable pins.
    """
    for sensor in settings.sensors:
        driver = sensor["driver"]
        yield from ((key, sensor[key], "output") for key in ("sda", "scl") if key in sensor)
        if "pin" in sensor:
            capability = {"adc": "analog input", "dht22": "output", "ds18b20": "output"}.get(driver, "input")
            user = "the 1-Wire bus" if driver == "ds18b20" else sensor.get("name", driver)
            yield user, sensor["pin"], "wake input" if sensor in settings.watched else capability
    yield from ((name, pin, "output") for name, pin in settings.outputs.items())
    if settings.battery and not (profile.battery and profile.battery.pin == settings.battery["pin"]):
        yield "the battery", settings.battery["pin"], "analog input"
    if settings.led and not (profile.led and profile.led.pin == settings.led["pin"]):
        yield "the LED", settings.led["pin"], "output"


def _threshold_fields(settings: Settings, user_files: list[Path]) -> list[str] | None:
    """The names of the fields that a threshold can watch, or None if a user's driver does not declare them."""
    measured, counted = ["battery"] if settings.battery else [], list[str]()
    files = {path.stem: path for path in user_files}
    for sensor in settings.sensors:
        driver = sensor["driver"]
        if driver == "pulse":
            units: Any = {label(sensor): ""}
        elif driver in DRIVER_KEYS:
            units = import_module(f"wakepost_node.drivers.{driver}").UNITS
        elif driver not in files or (units := _declared_units(files[driver])) is None:
            return None
        names = counted if driver == "pulse" else measured
        for name in fields(sensor, units).values():
            if name in (*names, "seq", "time", "age_s"):
                raise ValueError(f"two values would be called {name}. Give the {driver} sensor a name")
            names.append(name)
    return measured


def _declared_units(path: Path) -> object:
    """Reads `UNITS = {...}` without running the file, which may import what only a board has."""
    try:
        for node in ast.parse(read_text(path)).body:
            match node:
                case ast.Assign([ast.Name("UNITS")], value) | ast.AnnAssign(ast.Name("UNITS"), _, value) if (
                    value
                ):
                    return ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return None
    raise ValueError(f'{path} lacks UNITS, which names what it measures: UNITS = {{"moisture": "%"}}')
