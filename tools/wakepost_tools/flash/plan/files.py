"""Builds a `Plan`: the firmware, settings and credentials that a board should hold."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from wakepost_boards import Profile, is_file, load_profile, profile_names
from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.units import format_duration
from wakepost_gateway.config.urls import is_loopback
from wakepost_gateway.errors import UserError
from wakepost_node import settings
from wakepost_node.update.files import SAFE_BUNDLE
from wakepost_tools.flash.plan import bundle
from wakepost_tools.flash.plan.compiler import MAIN, TRIAL_LOADER, compile_file, loader, trial_loader
from wakepost_tools.flash.plan.device_file import DRIVER_KEYS, DeviceFile, Sensor, set_keys
from wakepost_tools.flash.plan.identity import IDENTITY_KEYS, Identity, identity_for
from wakepost_tools.flash.plan.networks import network_settings
from wakepost_tools.flash.plan.package import CREDENTIAL_KEYS
from wakepost_tools.flash.plan.request import Request, ask_for_missing_settings
from wakepost_tools.flash.plan.validation import check_settings
from wakepost_tools.provision import accounts

UNBUNDLED_FIRMWARE = "lib/wakepost_node"  # Where version 0.1.0 put the firmware, a file for each module.
UPDATE_FOLDER = "update"
_NETWORK_KEYS = ("wifi", "cellular")


@dataclass
class Plan:
    """Everything that one run writes to a board."""

    identity: Identity
    values: dict[str, Any]  # The contents of the settings file.
    files: dict[str, bytes]  # By path from the board's root.
    old_credentials: set[str]  # Certificate and key files that the new settings no longer use.
    replace: bool  # Whether `register` may overwrite an account of the same name.
    groups: tuple[str, ...]

    def is_stale(self, path: str) -> bool:
        """Whether a file on the board is one that an earlier run put there, and is no longer wanted."""
        compiled_user_file = path.rpartition("/")[0] == settings.USER_FOLDER and path.endswith(".mpy")
        if path.startswith(f"{UPDATE_FOLDER}/"):  # An update has left whatever is not in use.
            return path not in (bundle.FILE, TRIAL_LOADER, self.values.get("ca"))
        return path in self.old_credentials or path.startswith(f"{UNBUNDLED_FIRMWARE}/") or compiled_user_file

    def register(self) -> None:
        """Creates the device's account, if its gateway is on this machine."""
        if gateway := self.identity.register_at:
            with accounts.editing(gateway) as edited:
                accounts.add_device(edited, self.values["name"], self.values["secret"], self.replace)
                accounts.join_groups(edited, [self.values["name"]], self.groups)

    def describe(self) -> str:
        """A summary for the user. It holds no secret."""
        device, values = settings.Settings(self.values), self.values
        interval = format_duration(device.config["interval_s"])
        network = f"APN {device.cellular['apn']}" if device.cellular else f"Wi-Fi {values['wifi']['ssid']}"
        security = "TLS with a pre-shared key" if device.psk else "TLS" if device.tls else "no TLS"
        broker = f"{device.host}:{device.port} ({security})"
        lines = [f"{values['site']}/{device.name} reports every {interval} to {broker}, over {network}."]
        wifi = device.wifi or {}
        if "lease_s" in wifi:
            lines.append(f"  DHCP lease {format_duration(wifi['lease_s'])}")
        lines += [f"  fallback Wi-Fi {network['ssid']}" for network in wifi.get("fallbacks", [])]
        for sensor in device.sensors:
            wiring = "".join(
                f", {key} {sensor[key]}" for key in ("name", "pin", "sda", "scl") if key in sensor
            )
            lines.append(f"  sensor {sensor['driver']}{wiring}")
        for field, rule in device.config["thresholds"].items():
            title = "alarm on" if rule.keys() & {"above", "below"} else "field"
            shown = {
                key: format_duration(value) if key == "for" else f"{value:.12g}"
                for key, value in rule.items()
            }
            lines.append(f"  {title} {field}" + "".join(f", {key} {value}" for key, value in shown.items()))
        if not device.sensors:
            lines.append("  It has no sensors. Add one with --sensor.")
        if is_loopback(device.host):
            lines.append(
                f"  Warning: a board cannot reach {device.host}, which is this computer's name for itself. "
                "The broker must listen on the network, and the board be given its name there."
            )
        return "\n".join(lines)


def make_plan(request: Request, profile: Profile, previous: dict[str, Any], code: dict[str, bytes]) -> Plan:
    """Applies the request to `previous`, the settings on the board, which are empty for a new board.

    `code` is what the bundle may hold: the compiled firmware, and the user's files that the board already has.
    """
    identity, values = plan_settings(request, profile, previous)
    sensor_files = [sensor.file for sensor in request.device.sensors if sensor.file]
    code = code | compile_user_files(sensor_files + request.device.commands)
    check_settings(values, profile, sensor_files)
    files = {
        bundle.FILE: make_bundle(code, values),
        MAIN: loader(),
        TRIAL_LOADER: trial_loader(),
    } | identity.files
    files[settings.FILE] = msgspec.json.encode(values, order="sorted")
    old_credentials = {
        previous[key] for key in CREDENTIAL_KEYS if previous.get(key) not in (None, values.get(key))
    }
    return Plan(identity, values, files, old_credentials, request.replace, request.groups)


def plan_settings(
    request: Request, profile: Profile, previous: dict[str, Any]
) -> tuple[Identity, dict[str, Any]]:
    """The device's identity, and all its new settings, which are not yet checked."""
    identity = identity_for(request, previous)
    ask_for_missing_settings(request, profile, previous)
    device = request.device
    values = _carried_over(previous, request)
    if request.has_device_file or request.profile or not previous:
        values |= _tables(battery=profile.battery, led=profile.led)
    rules = values["thresholds"] = dict(values.get("thresholds", {}))
    for field, threshold in request.thresholds:
        rules[field] = threshold.applied_to(rules.get(field, {}))
    values |= _firmware_settings(device, profile) | identity.values | {"version": settings.FORMAT}
    if "cellular" in values and "battery" in values and profile.modem and profile.modem.min_v:
        cutoff_v = max(values["battery"].get("cutoff_v", 0), profile.modem.min_v)
        values["battery"] = values["battery"] | {"cutoff_v": cutoff_v}
    return identity, values


def choose_profile(request: Request, chip: str | None, previous: dict[str, Any]) -> Profile:
    """The profile that the user named, else the built-in one that the board was flashed with, else its chip's."""
    if profile := request.profile:
        if chip not in (None, profile.chip):
            raise UserError(
                f"The board's chip is {chip}, but {profile.name} has {profile.chip}. "
                "Check which board is plugged in, and correct the board option or leave it out."
            )
        return profile
    if previous.get("board"):
        return load_profile(previous["board"])
    if (chip := chip or "esp32") in profile_names():
        return load_profile(chip)
    raise UserError(
        f"There is no profile for the chip {chip}. For an ESP32, give your own with --board FILE.toml."
    )


def make_bundle(code: dict[str, bytes], values: dict[str, Any]) -> bytes:
    """Packs the part of `code` that a device with these settings uses."""
    # MicroPython would import an older `.py` in place of the `.mpy` of the same name.
    code = {path: data for path, data in code.items() if f"{path.removesuffix('py')}mpy" not in code}
    names = module_names(values)
    if missing := names - {bundle.module_name(path) for path in code}:
        raise UserError(
            f"The board has no intact copy of {min(missing)}.py. Give the file again, with --sensor, "
            "--command or --device."
        )
    return bundle.pack(bundle.without_unused(code, names | {radio_unit(values)}))


def radio_unit(values: dict[str, Any]) -> str:
    return "wp_cellular" if values.get("cellular") else "wp_wifi"


def module_names(values: dict[str, Any]) -> set[str]:
    """The drivers and commands that these settings load. `pulse` has no module of its own."""
    drivers = {sensor["driver"] for sensor in values.get("sensors", [])}
    return drivers - {"pulse"} | set(values.get("commands", []))


def stored_user_code(
    previous: dict[str, Any], paths: Collection[str], read: Callable[[list[str]], dict[str, bytes]]
) -> dict[str, bytes]:
    """The user's code that a board holds, in its bundle or its `user` folder, by path in a bundle.

    `paths` are the board's files, and `read` fetches some of them. That is slow, so it is done only if necessary.
    """
    if module_names(previous) <= set(DRIVER_KEYS):
        return {}
    running = bundle.FILE if bundle.FILE in paths else SAFE_BUNDLE  # An update on trial is abandoned.
    files = read([path for path in paths if path == running or _is_user_code(path)])
    files |= bundle.unpack(files.get(running, b""))
    return {path: data for path, data in files.items() if _is_user_code(path)}


def _is_user_code(path: str) -> bool:
    return path.startswith(f"{settings.USER_FOLDER}/") and path.endswith((".py", ".mpy"))


def parse_settings(text: str | bytes) -> dict[str, Any]:
    """Parses and checks the settings file from a board."""
    try:
        values: dict[str, Any] = json.loads(text)
        too_new = values["version"] > settings.FORMAT
        if not too_new:
            settings.Settings(values)
    except (ValueError, LookupError, TypeError):
        raise UserError(f"The board's {settings.FILE} is damaged. Start afresh with --erase.") from None
    if too_new:
        raise UserError("This board was flashed by a later Wakepost. Upgrade to update it.")
    return values


def _carried_over(previous: dict[str, Any], request: Request) -> dict[str, Any]:
    """The previous settings that carry over, apart from the identity. A device file replaces nearly all of them."""
    keys = (
        {"board", *_NETWORK_KEYS}
        if request.has_device_file
        else set(previous) - {*IDENTITY_KEYS, *CREDENTIAL_KEYS}
    )
    if request.device.wifi or request.device.cellular:
        keys -= set(_NETWORK_KEYS)
    return {key: value for key, value in previous.items() if key in keys}


def _tables(**tables: Table | None) -> dict[str, Any]:
    """Each table that is present, as a dict of the keys that it sets."""
    return {key: set_keys(table) for key, table in tables.items() if table}


def _firmware_settings(device: DeviceFile, profile: Profile) -> dict[str, Any]:
    """Translates the device file to the keys of the firmware's settings."""
    values = {
        key: value for key, value in set_keys(device).items() if key in ("mode", "diagnostics", "outputs")
    }
    if device.board:  # Saved for the next update, unless it is a path, which another computer would not have.
        values["board"] = None if is_file(device.board) else device.board
    for key, seconds in [("interval_s", device.interval), ("sample_s", device.sample)]:
        values |= {key: int(seconds)} if seconds else {}
    values |= _tables(battery=device.battery, led=device.led)
    if device.wifi:
        values["wifi"] = network_settings(device.wifi)
    if device.cellular:
        if not profile.modem:
            raise UserError(
                f"{profile.name} has no modem. Name a board that has one, as in --board t-sim7000g."
            )
        modem = set_keys(msgspec.structs.replace(profile.modem, min_v=None))
        values["cellular"] = set_keys(device.cellular) | {"modem": modem.pop("model")} | modem
    if device.sensors:
        values["sensors"] = [_sensor(sensor, profile) for sensor in device.sensors]
    if device.commands:
        values["commands"] = [path.stem for path in device.commands]
    return values


def _sensor(sensor: Sensor, profile: Profile) -> dict[str, Any]:
    """One entry of the settings' `sensors`. An I2C sensor gets the board's pins unless it names its own."""
    values = {key: value for key, value in set_keys(sensor).items() if key not in ("file", "options")}
    if sensor.file:
        return (sensor.options or {}) | values | {"driver": sensor.file.stem}
    if "sda" in DRIVER_KEYS[values["driver"]]:
        return {"sda": profile.pins.sda, "scl": profile.pins.scl} | values
    return values


def compile_user_files(paths: list[Path]) -> dict[str, bytes]:
    """Compiles the user's own drivers and commands, keyed by their paths in a bundle."""
    by_name: dict[str, Path] = {}
    for path in paths:
        if by_name.setdefault(path.stem, path).resolve() != path.resolve():
            raise UserError(f"{path} and {by_name[path.stem]} have the same name. Rename one.")
    return {
        f"{settings.USER_FOLDER}/{name}.mpy": compile_file(path, path.name) for name, path in by_name.items()
    }
