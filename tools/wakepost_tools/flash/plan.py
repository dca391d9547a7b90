"""The files that a board should hold, worked out with no board."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wakepost_boards import Profile
from wakepost_gateway.config.units import format_duration
from wakepost_gateway.errors import UserError
from wakepost_node import settings
from wakepost_tools.flash.compiler import FIRMWARE_FOLDER, compile_file
from wakepost_tools.flash.device_file import DRIVER_KEYS, DeviceFile, Sensor, given
from wakepost_tools.flash.identity import CREDENTIAL_FILES, FILE_KEYS, KEYS, Identity, identity_for
from wakepost_tools.flash.request import Request, ask_for_the_rest
from wakepost_tools.flash.wiring import check_settings
from wakepost_tools.provision import accounts

_NETWORK_KEYS = ("wifi", "cellular")


@dataclass
class Plan:
    identity: Identity
    values: dict[str, Any]
    files: dict[str, bytes]  # By path from the board's root.
    replace: bool

    def is_stale(self, path: str) -> bool:
        """Of the files on a board. What an older firmware left, and sources that would hide new code."""
        if path in self.files or path in map(self.values.get, FILE_KEYS):
            return False
        hides = path.endswith(".py") and f"{path[:-3]}.mpy" in self.files
        return hides or path in CREDENTIAL_FILES or path.startswith(f"{FIRMWARE_FOLDER}/")

    def register(self) -> None:
        if gateway := self.identity.register_at:
            with accounts.editing(gateway) as edited:
                accounts.add_device(edited, self.values["name"], self.values["secret"], self.replace)

    def describe(self) -> str:
        """With no secret in it."""
        device = settings.Settings(self.values)
        network = (
            f"APN {device.cellular['apn']}" if device.cellular else f"Wi-Fi {self.values['wifi']['ssid']}"
        )
        security = "TLS" if device.tls else "no TLS"
        lines = [
            f"{self.values['site']}/{device.name} reports every {format_duration(device.config['interval_s'])} "
            f"to {device.host}:{device.port} ({security}), over {network}."
        ]
        for sensor in device.sensors:
            wiring = ", ".join(f"{key} {sensor[key]}" for key in ("pin", "sda", "scl") if key in sensor)
            lines.append(
                f"  sensor {sensor.get('name', sensor['driver'])}: {sensor['driver']} {wiring}".rstrip()
            )
        for field, rule in device.config["thresholds"].items():
            lines.append(
                f"  alarm on {field}: {', '.join(f'{key} {value:g}' for key, value in rule.items())}"
            )
        return "\n".join(lines if device.sensors else [*lines, "  It has no sensors. Add one with --sensor."])


def make_plan(
    request: Request, profile: Profile, previous: dict[str, Any], firmware: dict[str, bytes]
) -> Plan:
    """`previous` is the settings on the board, or empty. What the request does not mention stays."""
    identity = identity_for(request, previous)
    ask_for_the_rest(request, profile, previous)
    device = request.device
    values = {key: value for key, value in previous.items() if key not in KEYS + FILE_KEYS}
    if request.whole:
        values = {key: value for key, value in values.items() if key in ("board", *_NETWORK_KEYS)}
    if request.whole or request.profile or not previous:
        values |= {
            key: given(part) for key, part in [("battery", profile.battery), ("led", profile.led)] if part
        }
    if device.wifi or device.cellular:
        values = {key: value for key, value in values.items() if key not in _NETWORK_KEYS}
    if device.board:
        values["board"] = device.board
    thresholds = {field: given(rule) for field, rule in device.thresholds.items()}
    values["thresholds"] = values.get("thresholds", {}) | thresholds
    values |= _values(device, profile) | identity.values | {"version": settings.FORMAT}

    sensor_files = [sensor.file for sensor in device.sensors if sensor.file]
    files = firmware | identity.files | _user_files(sensor_files + device.commands)
    check_settings(values, profile, sensor_files)
    try:
        files[settings.FILE] = json.dumps(
            values, sort_keys=True, ensure_ascii=False, separators=(",", ":")
        ).encode()
    except (TypeError, UnicodeError):
        raise UserError("A sensor's options may hold only text, numbers, true, false and lists.") from None
    return Plan(identity, values, files, request.replace)


def parse_settings(text: str | bytes) -> dict[str, Any]:
    """The settings that a board holds."""
    try:
        values: dict[str, Any] = json.loads(text)
        later = values["version"] > settings.FORMAT
        if not later:
            settings.Settings(values)
    except (ValueError, LookupError, TypeError):
        raise UserError(f"The board's {settings.FILE} is damaged. Start afresh with --erase.") from None
    if later:
        raise UserError("This board was flashed by a later Wakepost. Upgrade to update it.")
    return values


def _values(device: DeviceFile, profile: Profile) -> dict[str, Any]:
    """The device file in the firmware's terms."""
    values = {key: value for key, value in given(device).items() if key in ("mode", "diagnostics", "outputs")}
    for key, seconds in [("interval_s", device.interval), ("sample_s", device.sample)]:
        values |= {key: int(seconds)} if seconds else {}
    for key, part in [("wifi", device.wifi), ("battery", device.battery), ("led", device.led)]:
        values |= {key: given(part)} if part else {}
    if device.cellular:
        if not profile.modem:
            raise UserError(
                f"{profile.name} has no modem. Name a board that has one, as in --board t-sim7000g."
            )
        modem = given(profile.modem)
        values["cellular"] = given(device.cellular) | {"modem": modem.pop("model")} | modem
    if device.sensors:
        values["sensors"] = [_sensor(sensor, profile) for sensor in device.sensors]
    if device.commands:
        values["commands"] = [path.stem for path in device.commands]
    return values


def _sensor(sensor: Sensor, profile: Profile) -> dict[str, Any]:
    values = {key: value for key, value in given(sensor).items() if key not in ("file", "options")}
    if sensor.file:
        return (sensor.options or {}) | values | {"driver": sensor.file.stem}
    if "sda" in DRIVER_KEYS[values["driver"]]:
        return {"sda": profile.pins.sda, "scl": profile.pins.scl} | values
    return values


def _user_files(paths: list[Path]) -> dict[str, bytes]:
    by_name: dict[str, Path] = {}
    for path in paths:
        if by_name.setdefault(path.stem, path).resolve() != path.resolve():
            raise UserError(f"{path} and {by_name[path.stem]} have the same name. Rename one.")
    return {
        f"{settings.USER_FOLDER}/{name}.mpy": compile_file(path, path.name) for name, path in by_name.items()
    }
