"""What the devices of one group share: their board, link, sensors and settings."""

import importlib
import importlib.util
import pkgutil
import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import structs

from wakepost_boards import load_profile
from wakepost_gateway.config.mistakes import suggest
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.config.units import Duration
from wakepost_node import drivers
from wakepost_node.config import check_config
from wakepost_node.sensing.sensors import fields
from wakepost_node.settings import FORMAT, Settings
from wakepost_tools.provision.provisioning import device_types
from wakepost_tools.sim.scenario.driver import SimulatedDriver
from wakepost_tools.sim.scenario.links import LinkChoice, LinkProfile, link_profile
from wakepost_tools.sim.scenario.schema import Battery, Group, Sensor, Signal

# No chip is wired to a simulated board, so pin numbers only need to be distinct.
BATTERY_PIN = 99
FIRST_SENSOR_PIN = 100
FIRST_OUTPUT_PIN = 200
BATTERY_DIVIDER = 2

PIN_DRIVERS = ("digital", "pulse")  # These drivers are not replaced: they read a simulated pin.
CONVERSION_MS = {"sht3x": 16, "ds18b20": 750, "dht22": 2010}
DEFAULT_CONVERSION_MS = 10

# By unit, for the fields to which the scenario gives no signal.
DEFAULT_SIGNALS = {
    "°C": Signal(mean=21, swing=5, wander=2.5, noise=0.08),
    "%": Signal(mean=58, swing=-14, wander=7, noise=0.4, minimum=0, maximum=100),
    "hPa": Signal(mean=1013, swing=0.6, wander=7, noise=0.03),
    "V": Signal(mean=1.6, swing=0.3, wander=0.25, noise=0.004, minimum=0, maximum=3.1),
}
FALLBACK_SIGNAL = Signal(mean=50, swing=10, wander=8, noise=0.3)


class GroupSetup:
    """A scenario's group with its profiles and drivers loaded.

    A mistake in the group raises `ValueError`, with a message that starts with the key at fault.
    """

    def __init__(self, group: Group, types: TypeTable) -> None:
        self.group = group
        self.profile = load_profile(group.board)
        self.link = _calibrated_link(group)
        # The processor's share of a handshake.
        self.tls_ms = (
            self.profile.tls_ms if group.tls == "certificate" else self.profile.psk_ms * bool(group.tls)
        )
        self.battery = group.battery if isinstance(group.battery, Battery) else None
        self.modules: dict[str, Any] = {}
        self.files: dict[str, Path] = {}  # The user's modules that run unreplaced, by name.
        self.signals: dict[str, Signal] = {}  # By published field.
        self.inputs: dict[int, tuple[Signal, bool]] = {}  # By pin: its signal, and whether it pulses.
        self.fields: list[str] = []
        sensors = [self._add_sensor(*each) for each in enumerate(group.full_sensors(), FIRST_SENSOR_PIN)]
        self._settings: dict[str, Any] = {
            "version": FORMAT,
            "site": types.site,
            "types": device_types(types),
            "mode": group.mode,
            "cautious": group.cautious,
            "interval_s": int(group.interval),
            "diagnostics": group.diagnostics,
            "thresholds": group.thresholds,
            "sensors": sensors,
            "outputs": {name: pin for pin, name in enumerate(group.outputs, FIRST_OUTPUT_PIN)},
            "commands": [self._add_file("commands", Path(file), "run") for file in group.commands],
        }
        optional = {
            "sample_s": group.sample and int(group.sample),
            "backlog": group.backlog,
            "cellular": self.link.cellular and {"apn": "simulated"},
            "battery": self.battery and {"pin": BATTERY_PIN, "divider": BATTERY_DIVIDER},
        }
        self._settings |= {key: value for key, value in optional.items() if value}
        self._check()
        self.parsed_settings = Settings(self.settings(group.name))  # The firmware checks them too.

    def settings(self, name: str, **overrides: object) -> dict[str, Any]:
        """The `wakepost.json` of one device."""
        return (
            self._settings
            | {"name": name, "host": "gateway.invalid", "tls": bool(self.group.tls)}
            | overrides
        )

    def check_config(self, config: dict[str, Any]) -> None:
        check_config(config, self.fields + (["battery"] if self.battery else []))

    def _add_sensor(self, pin: int, sensor: Sensor) -> dict[str, Any]:
        """Loads a sensor's driver and chooses its signals. Returns its entry for `wakepost.json`."""
        given = {key: getattr(sensor, key) for key in ("name", "unit", "decimals", "wake")}
        options = {"pin": pin} | sensor.options
        options |= {key: value for key, value in given.items() if value is not None}
        options["driver"] = driver = self._add_driver(sensor.driver)
        units = {"pulse": ""} if driver == "pulse" else self.modules[driver].UNITS
        if not isinstance(units, dict):
            raise ValueError(f'sensors: the UNITS of {driver} must be a dict, such as {{"wind": "m/s"}}')
        names = fields(options, units)
        for name in names.values():
            if name in self.signals:
                raise ValueError(f"sensors: two of them measure {name}. Give one a name")
        for field, name in names.items():
            unit = sensor.unit if sensor.unit and len(units) == 1 else units[field]
            self.signals[name] = self.group.signals.get(name) or DEFAULT_SIGNALS.get(unit, FALLBACK_SIGNAL)
        self.fields += [] if driver == "pulse" else names.values()
        if driver in PIN_DRIVERS:
            (name,) = names.values()
            self.inputs[pin] = self.signals[name], driver == "pulse"
            options["pin"] = pin
        elif driver not in self.files or all(name in self.group.signals for name in names.values()):
            self.files.pop(driver, None)
            self.modules[driver] = SimulatedDriver(units, CONVERSION_MS.get(driver, DEFAULT_CONVERSION_MS))
        return options

    def _add_driver(self, driver: str) -> str:
        if driver.lower().endswith(".py"):
            return self._add_file("sensors", Path(driver), "UNITS", "read")
        if driver not in built_in_drivers():
            advice = suggest(driver, built_in_drivers())
            raise ValueError(f"sensors: no driver is called {driver!r}. {advice} Or give a .py file")
        if driver != "pulse":
            self.modules[driver] = importlib.import_module(f"{drivers.__name__}.{driver}")
        return driver

    def _add_file(self, key: str, path: Path, *required_names: str) -> str:
        """Imports one of the user's Python files, and returns its module name."""
        spec = importlib.util.spec_from_file_location(path.stem, path)
        if spec is None or spec.loader is None or not path.is_file():
            raise ValueError(f"{key}: there is no Python file {path}")
        module = importlib.util.module_from_spec(spec)
        try:
            with redirect_stdout(sys.stderr):
                spec.loader.exec_module(module)
        except Exception as error:
            hint = ". Reach the hardware through board.pins" if isinstance(error, ImportError) else ""
            raise ValueError(f"{key}: {path} does not load: {type(error).__name__}: {error}{hint}") from None
        if missing := [name for name in required_names if not hasattr(module, name)]:
            raise ValueError(f"{key}: {path} does not define {' or '.join(missing)}")
        self.modules[path.stem], self.files[path.stem] = module, path
        return path.stem

    def _check(self) -> None:
        for name in self.group.signals:
            if name not in self.signals:
                raise ValueError(f"signals: no sensor measures {name!r}. {suggest(name, self.signals)}")
        if not self.signals:
            raise ValueError("sensors: a device needs at least one")
        self.check_config({"thresholds": self.group.thresholds})


def _calibrated_link(group: Group) -> LinkProfile:
    """The group's link. If the user gave a time to join, a routine join takes exactly that long."""
    link = link_profile(group.link)
    if group.lease and link.cellular:
        raise ValueError("lease: it is for Wi-Fi, and this link is cellular")
    if not isinstance(group.link, LinkChoice) or group.link.join is None:
        return link
    scale = group.link.join / group.routine_join_s(link)
    # Nothing but a routine join was measured, so a search keeps its length unless it is part of one.
    search_scale = scale if link.cellular and not group.uses_psm(link) else 1
    return structs.replace(
        link,
        join=Duration(link.join * scale),
        dhcp=Duration(link.dhcp * (scale if group.interval >= group.address_reuse_s else 1)),
        search=Duration(link.search * search_scale),
    )


@cache
def built_in_drivers() -> list[str]:
    names = [module.name for module in pkgutil.iter_modules(drivers.__path__)]
    modules = {name: importlib.import_module(f"{drivers.__name__}.{name}") for name in names}
    return sorted(["pulse", *(name for name, module in modules.items() if hasattr(module, "UNITS"))])
