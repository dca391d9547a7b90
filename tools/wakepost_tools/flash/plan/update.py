"""Builds an over-the-air update: applies `flash`'s options to a board's description, and keeps only what differs."""

import secrets
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from wakepost_boards import Profile, chip_name
from wakepost_gateway.config.schema import Config, load_config
from wakepost_gateway.config.units import format_size
from wakepost_gateway.errors import UserError
from wakepost_gateway.store.accounts import pre_shared_key
from wakepost_node.config import keep_calibration
from wakepost_node.sensing.sensors import label
from wakepost_node.settings import USER_FOLDER
from wakepost_node.update.description import short_digest
from wakepost_node.update.install import MAX_NETWORKS
from wakepost_tools.flash.plan import bundle
from wakepost_tools.flash.plan.compiler import MIN_MICROPYTHON, bytecode_version, compile_firmware
from wakepost_tools.flash.plan.device_file import set_keys
from wakepost_tools.flash.plan.files import (
    UPDATE_FOLDER,
    choose_profile,
    compile_user_files,
    module_names,
    plan_settings,
    radio_unit,
)
from wakepost_tools.flash.plan.identity import Identity, from_provisioning
from wakepost_tools.flash.plan.package import Changes, Description
from wakepost_tools.flash.plan.request import ask_for_wifi_password, build_request
from wakepost_tools.flash.plan.validation import check_settings
from wakepost_tools.provision.accounts import read_accounts
from wakepost_tools.provision.provisioning import new_secret, provisioning_for

_ON_BOARD = "(the board's own)"  # Stands in for a name or a secret, which a description leaves out.
_BUNDLES_IN_FLASH = 4  # The running one, the one before, the download and the new one.


@dataclass
class Update:
    package: bytes  # It may hold a password.
    after: bytes  # The board's description once it has confirmed the update.
    summary: str  # What it changes, with no secret.
    build: str


class UpdateBuilder:
    """With `firmware`, or with no option at all, an update brings this release's firmware and the gateway's message
    types and authority.
    """

    def __init__(self, options: dict[str, Any], firmware: bool = False) -> None:
        self._request = request = build_request(options | {"name": "update"}, use_local_gateway=False)
        if request.device.broker:
            raise UserError("An update cannot move a device to another broker. Remove [broker], or use USB.")
        if (wifi := request.device.wifi) and len(wifi.fallbacks) >= MAX_NETWORKS - 1:
            raise UserError(
                f"An update takes at most {MAX_NETWORKS - 2} fallbacks, since the board also keeps its present network."
            )
        self._config_path = options["config_path"]
        self._host, request.host, request.name = request.host, None, None
        self._tls, request.device.tls = request.device.tls, None
        names_something = set_keys(request.device) or request.wifi_lease or request.thresholds
        self._sends_firmware = firmware or not (names_something or self._host or self._tls)
        if not (request.has_device_file or request.wifi_lease):
            ask_for_wifi_password(request)
        self._sensor_files = [sensor.file for sensor in request.device.sensors if sensor.file]
        self._user_code = compile_user_files(self._sensor_files + request.device.commands)
        self._salt = secrets.token_hex(8)

    @cached_property
    def _gateway(self) -> Config:
        return load_config(self._config_path)

    def build(
        self, description: bytes, names: list[str], configs: dict[str, Any] | None = None
    ) -> Update | None:
        """The update for the devices `names`, which share this description. None if they have it all already.

        `configs` holds the retained `config` message of each device that has one.
        """
        try:
            board = Description.parse(description)
        except (ValueError, TypeError):
            raise UserError(f"What {names[0]} says of itself cannot be read. Flash it over USB.") from None
        machine = board.platform["machine"]
        chip = chip_name(machine) if " with " in machine else None  # A simulated board names no chip.
        changes = Changes()
        values = self._change_settings(board, choose_profile(self._request, chip, board.settings), changes)
        self._check_not_overridden(board.settings, values, configs or {})
        self._change_connection(board, names, changes)
        code = self._code(board, values)
        changed = [path for path, data in code.items() if isinstance(data, bytes)]
        if changed or code.keys() != board.files.keys():
            changes.code = code
            self._check_fit(board, code, changed)
        if changes == Changes():
            return None
        after = changes.applied_to(board)
        parts = {_part_name(path) for path in changed} | changes.settings.keys() | set(changes.removed)
        summary = ", ".join(sorted(parts)) or "unused files"
        return Update(
            changes.package(board, self._salt), after.encode(), summary, bundle.build_id(bundle.head(code))
        )

    def _change_settings(self, board: Description, profile: Profile, changes: Changes) -> dict[str, Any]:
        """Adds what the options change, and returns all the new settings."""
        previous: dict[str, Any] = {
            key: _ON_BOARD if key in ("secret", "psk") and value else value
            for key, value in board.settings.items()
        }
        previous["name"] = _ON_BOARD
        if "wifi" in previous:
            previous["wifi"] = previous["wifi"] | {"password": _ON_BOARD}
        request = deepcopy(self._request)
        values = plan_settings(request, profile, previous)[1]
        if (wifi := request.device.wifi) and wifi.password != _ON_BOARD and self._request.device.wifi:
            self._request.device.wifi.password = wifi.password  # If it was asked for, do not ask again.
        if not request.has_device_file:
            _keep_unnamed_modules(values, previous)
        check_settings(values | {"host": self._host or values["host"]}, profile, self._sensor_files)
        if values.get("wifi", {}).get("password") == _ON_BOARD:
            values["wifi"].pop("wpa2_key")
            del values["wifi"]["password"], previous["wifi"]["password"]
        changes.settings = {
            key: value
            for key, value in values.items()
            if value != previous.get(key, {} if value == {} else None)
        }
        changes.removed = sorted(previous.keys() - values.keys())
        return values

    def _check_not_overridden(
        self, old: dict[str, Any], new: dict[str, Any], configs: dict[str, Any]
    ) -> None:
        """A board prefers its `config` message to its own settings, so that could leave the update with no effect."""
        device = self._request.device
        named = {"interval_s": device.interval, "sample_s": device.sample, "diagnostics": device.diagnostics}
        keys = [key for key, value in named.items() if value is not None and key in new]
        old_rules, rules = old.get("thresholds", {}), new.get("thresholds", {})
        fields = {field for field in old_rules | rules if old_rules.get(field) != rules.get(field)}
        fields |= device.thresholds.keys() | {field for field, _ in self._request.thresholds}
        overridden: dict[str, list[str]] = {}
        for name, config in configs.items():
            for key in keys:
                if config.get(key, new[key]) != new[key]:
                    overridden.setdefault(key.removesuffix("_s"), []).append(name)
            in_force = keep_calibration(rules, config.get("thresholds", rules))
            if any(in_force.get(field, {}) != rules.get(field, {}) for field in fields):
                overridden.setdefault("thresholds", []).append(name)
        if overridden:
            first, *others = dict.fromkeys(name for names in overridden.values() for name in names)
            devices = f"{first} and {len(others):,} more" if others else first
            removal = " ".join(f"{key}=" for key in overridden)
            raise UserError(
                f"`wakepost configure` has set {' and '.join(overridden)} on {devices}, which would override the "
                "update. Make the change with `configure` instead, or first remove what it has set: "
                f"`wakepost configure {'DEVICES' if others else first} {removal}`."
            )

    def _change_connection(self, board: Description, names: list[str], changes: Changes) -> None:
        """Adds the gateway's address, authority and message types, and the kind of TLS."""
        if self._host or self._sends_firmware:
            identity = self._gateway_identity()
            keys = ["host", "port", "tls"] if self._host else []
            keys += ["types"] if self._sends_firmware else []
            changes.settings |= {
                key: identity.values[key] for key in keys if identity.values[key] != board.settings.get(key)
            }
            for name, data in identity.files.items():
                if (digest := short_digest(data)) != board.credentials.get("ca"):
                    # Under a name of its own, so that a rollback still finds the old one.
                    changes.settings["ca"] = path = f"{UPDATE_FOLDER}/{digest}.{name}"
                    changes.credentials[path] = data
        if self._tls and not changes.settings.get("tls", board.settings.get("tls", True)):
            raise UserError(f"tls is {self._tls}, but the device's broker has no TLS.")
        if self._tls == "certificate" and board.settings.get("psk") is not False:
            changes.settings["psk"] = False
        elif self._tls == "psk" and not board.settings.get("psk"):
            if len(names) > 1:
                raise UserError("Each device has its own pre-shared key, so give --tls psk to one at a time.")
            account = read_accounts(self._gateway).devices[names[0]]
            changes.settings["psk"] = pre_shared_key(account.secret_sha256).hex()

    def _gateway_identity(self) -> Identity:
        return from_provisioning(provisioning_for(self._gateway, "update", new_secret(), self._host))

    def _code(self, board: Description, values: dict[str, Any]) -> dict[str, bytes | bundle.Stored]:
        """The files of the new bundle. Only those that the board lacks are given as bytes."""
        names = module_names(values) | {radio_unit(values)}
        new = dict(self._user_code)
        held = {
            path: stored
            for path, stored in board.files.items()
            if f"{path.removesuffix('py')}mpy" not in new and path not in new
        }
        # A file that stays on the board may import any other there, which cannot be told from here.
        keeps_user_code = any(_is_user_file(path) and bundle.module_name(path) in names for path in held)
        if keeps_user_code:
            names |= {bundle.module_name(path) for path in held if bundle.is_optional(path) and "/" in path}
        if self._sends_firmware:
            new |= compile_firmware()
            held = {path: stored for path, stored in held.items() if _is_user_file(path)}
        else:  # Drivers that the board lacks are sent, and the rest of its firmware is left as it is.
            if radio_unit(values) != radio_unit(board.settings):
                raise UserError("Changing between Wi-Fi and cellular needs other firmware. Add --firmware.")
            new |= {
                path: data
                for path, data in compile_firmware().items()
                if path.startswith(bundle.DRIVERS_FOLDER)
            }
        new = bundle.without_unused(new, names)
        code: dict[str, bytes | bundle.Stored] = {
            path: board.files[path] if board.files.get(path) == bundle.stored(data) else data
            for path, data in new.items()
        }
        code |= {
            path: stored
            for path, stored in held.items()
            if path in new
            or keeps_user_code
            or not (_is_user_file(path) or path.startswith(bundle.DRIVERS_FOLDER))
        }
        if missing := module_names(values) - {bundle.module_name(path) for path in code}:
            raise UserError(
                f"The board has no {min(missing)}.py in its bundle. Give the file with --sensor or --command."
            )
        return code

    def _check_fit(
        self, board: Description, code: dict[str, bytes | bundle.Stored], changed: list[str]
    ) -> None:
        platform = board.platform
        is_new_enough = tuple(platform["micropython"]) >= MIN_MICROPYTHON
        if changed and not (is_new_enough and platform["bytecode"] == bytecode_version(compile_firmware())):
            version = ".".join(map(str, platform["micropython"]))
            raise UserError(
                f"The board's MicroPython {version} cannot run this code. Replace it with `wakepost flash`."
            )
        needed = _BUNDLES_IN_FLASH * sum(bundle.stored(data).size for data in code.values())
        if needed > platform["flash"]:
            raise UserError(
                f"The update needs {format_size(needed)} of flash, and the board has {format_size(platform['flash'])}."
            )


def _keep_unnamed_modules(values: dict[str, Any], previous: dict[str, Any]) -> None:
    """`--sensor` and `--command` add to what the board has. A sensor replaces one of the same name.

    A user's file that is given with no options only replaces the code, and its sensors keep their wiring.
    """
    sensors = {label(sensor): sensor for sensor in previous.get("sensors", [])}
    drivers = {sensor["driver"] for sensor in sensors.values()}
    given = values.get("sensors", [])
    if len({label(sensor) for sensor in given}) < len(given):
        raise UserError("Two sensors have the same name. Give one another, as in ds18b20:pin=4,name=soil.")
    sensors |= {
        label(each): each for each in given if each.keys() != {"driver"} or each["driver"] not in drivers
    }
    commands = dict.fromkeys(previous.get("commands", []) + values.get("commands", []))
    values |= {
        key: items
        for key, items in [("sensors", list(sensors.values())), ("commands", list(commands))]
        if items
    }


def _is_user_file(path: str) -> bool:
    return path.startswith(f"{USER_FOLDER}/")


def _part_name(path: str) -> str:
    return f"{PurePosixPath(path).stem}.py" if _is_user_file(path) else "firmware"
