"""What the user asks for, gathered from the device file, the options and the terminal."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from wakepost_boards import Profile, load_profile
from wakepost_gateway.config.reader import read_table, read_toml
from wakepost_gateway.config.schema import Config, load_config
from wakepost_gateway.errors import UserError
from wakepost_tools.flash.plan.device_file import DRIVER_KEYS, DeviceFile, Sensor, Threshold, set_keys
from wakepost_tools.flash.plan.networks import network_table, stored_network_table
from wakepost_tools.prompts import ask, has_terminal, read_secret
from wakepost_tools.provision.provisioning import Provisioning, check_name

WIFI_VARIABLE, BROKER_VARIABLE = "WAKEPOST_WIFI_PASSWORD", "WAKEPOST_BROKER_PASSWORD"
_TEXT_KEYS = ("name", "unit", "rom")  # Their values stay text, even if they look like numbers.


@dataclass
class Request:
    name: str | None
    device: DeviceFile
    has_device_file: bool  # If so, settings that the file leaves out are removed from the board.
    profile: Profile | None
    provisioning: Provisioning | None
    # The configuration of the gateway on this machine, if that is where it will report.
    gateway: Config | None
    host: str | None
    replace: bool
    wifi_lease: str | None
    thresholds: list[tuple[str, Threshold]]  # The device file's, and then each option's, by field.
    groups: tuple[str, ...] = ()

    def add(self, table: dict[str, Any]) -> None:
        """Overrides `device` with options or answers, which are given in the shape of a device file."""
        extra = set_keys(read_table(table, DeviceFile, "On the command line", Path.cwd()))
        if "wifi" in extra or "cellular" in extra:
            extra = {"wifi": None, "cellular": None} | extra
        self.thresholds += extra.pop("thresholds", {}).items()
        self.device = structs.replace(self.device, **extra)


def build_request(options: dict[str, Any], use_local_gateway: bool) -> Request:
    """Builds the request from the command's options, and checks all that can be checked with no board."""
    path: Path | None = options["device_file"]
    device = read_toml(path, DeviceFile) if path else DeviceFile()
    if path and not set_keys(device):
        raise UserError(f"{path} sets nothing, and would strip a board of its sensors. Is it the right file?")
    board = options["board"] or device.board
    board_folder = path.parent if path and not options["board"] else Path()
    request = Request(
        name=options["name"],
        device=structs.replace(device, board=board),
        has_device_file=bool(path),
        profile=load_profile(board, board_folder) if board else None,
        provisioning=read_toml(options["provisioning"], Provisioning) if options["provisioning"] else None,
        gateway=None,
        host=options["host"],
        replace=options["replace"],
        thresholds=list(device.thresholds.items()),
        wifi_lease=options["wifi_lease"],
    )
    request.add(_options_as_table(options, device))
    if request.provisioning:
        if request.device.broker or request.host or request.name not in (None, request.provisioning.name):
            raise UserError("A provisioning file sets the name and the broker. Leave the others out.")
        request.name = request.provisioning.name
    elif use_local_gateway and not request.device.broker:
        request.gateway = load_config(options["config_path"])
    if request.name is None:
        request.name = ask("Name of the new device (Enter to update a board that has one)") or None
    if request.name is not None:
        check_name(request.name)
    return request


def ask_for_missing_settings(request: Request, profile: Profile, previous: dict[str, Any]) -> None:
    """Asks only for what neither the request nor the board's `previous` settings hold."""
    device = request.device
    if not (device.wifi or device.cellular or previous):
        if profile.modem and (apn := ask("APN of the SIM card (Enter to use Wi-Fi)")):
            request.add({"cellular": {"apn": apn}})
        elif ssid := ask("Wi-Fi network"):
            request.add({"wifi": {"ssid": ssid}})
        else:
            raise UserError("The device needs a network. Give --wifi NAME, --apn APN or a device file.")
    _complete_wifi(request, previous)
    if (broker := device.broker) and broker.user and broker.password is None:
        broker.password = _ask_password(
            f"Password of {broker.user}", "--broker-password-file", BROKER_VARIABLE
        )
    if not (previous or request.has_device_file or device.sensors):
        answer = ask(f"Sensors, such as sht4x or ds18b20:pin=4 (from {', '.join(DRIVER_KEYS)})")
        request.add({"sensors": [_parse_sensor(text) for text in answer.split()]})
        if device.interval is None:
            request.add({"interval": ask("Time between reports", "15m")})


def ask_for_wifi_password(request: Request) -> None:
    """Asks even if the board knows the network, since an update that names it is there to change the password."""
    _complete_wifi(request, {})


def _complete_wifi(request: Request, previous: dict[str, Any]) -> None:
    """Fills in the request's network from the board's own, if that is the same one, and applies `--wifi-lease`."""
    known = (
        stored_network_table(previous["wifi"]) if "wifi" in previous and not request.device.cellular else {}
    )
    wifi = network_table(request.device.wifi) if request.device.wifi else known
    if not wifi:
        if request.wifi_lease:
            raise UserError("--wifi-lease is for a device on Wi-Fi, and this one is cellular.")
        return
    if known.get("ssid") == wifi["ssid"]:
        wifi = ({"password": known["password"]} if request.has_device_file else known) | wifi
    if "password" not in wifi:
        wifi["password"] = _ask_password(f"Password of {wifi['ssid']}", "--wifi-password-file", WIFI_VARIABLE)
    request.add({"wifi": wifi | ({"lease": request.wifi_lease} if request.wifi_lease else {})})


def _ask_password(question: str, option: str, variable: str) -> str:
    if not has_terminal():
        raise UserError(f"{question}: there is no terminal to ask. Use {option}, or set {variable}.")
    return ask(f"{question} (Enter for none)", secret=True)


def _options_as_table(options: dict[str, Any], device: DeviceFile) -> dict[str, Any]:
    """The options, in the shape of a device file, so that the same checks apply."""
    table = {key: options[key] for key in ("interval", "sample", "mode", "tls") if options[key] is not None}
    table["sensors"] = [_parse_sensor(text) for text in options["sensors"]]
    table["thresholds"] = {}
    for field, rule in map(_parse_spec, options["thresholds"]):
        table["thresholds"].setdefault(field, {}).update(rule)
    table["commands"] = list(options["commands"])
    if options["apn"]:
        table["cellular"] = (set_keys(device.cellular) if device.cellular else {}) | {"apn": options["apn"]}

    wifi = network_table(device.wifi) if device.wifi and not options["apn"] else {}
    if options["wifi"] not in (None, wifi.get("ssid")):
        wifi = {"ssid": options["wifi"]}
    if wifi:
        table["wifi"] = wifi | _password_entry(options["wifi_password_file"], WIFI_VARIABLE)
    elif options["wifi_password_file"]:
        raise UserError("--wifi-password-file needs the network's name too. Add --wifi NAME.")

    broker = set_keys(device.broker) if device.broker else {}
    broker |= {
        key: options[f"broker_{key}"] for key in ("url", "site", "user", "ca") if options[f"broker_{key}"]
    }
    if broker:
        broker |= _password_entry(options["broker_password_file"], BROKER_VARIABLE)
        table["broker"] = {
            key: str(value) if isinstance(value, Path) else value for key, value in broker.items()
        }
    return table


def _password_entry(file: Path | None, variable: str) -> dict[str, str]:
    password = read_secret(file, variable)
    return {} if password is None else {"password": password}


def _parse_sensor(text: str) -> dict[str, Any]:
    head, values = _parse_spec(text)
    if not head.endswith(".py"):
        return {"driver": head.lower(), **values}
    known = {key: values.pop(key) for key in list(values) if key in Sensor.__struct_fields__}
    return {"file": head, **known, "options": values}


def _parse_spec(text: str) -> tuple[str, dict[str, Any]]:
    """Parses `NAME:KEY=VALUE,KEY=VALUE`. The name may be a Windows path, with a colon of its own."""
    if "=" not in text and (text.endswith(".py") or not set(text) & set(":,<> ")):
        return text, {}
    head, colon, _ = text.partition("=")[0].rpartition(":")
    pairs = [pair.partition("=") for pair in text[len(head) + 1 :].split(",")]
    if not colon or not all(equals for _, equals, _ in pairs):
        raise UserError(
            f"Cannot read {text!r}. Write it like ds18b20:pin=4,name=soil or humidity:above=80.5, "
            "and repeat the option for another."
        )
    return head, {key.strip(): _parse_value(key.strip(), value.strip()) for key, _, value in pairs}


def _parse_value(key: str, text: str) -> object:
    try:
        return text if key in _TEXT_KEYS else tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
