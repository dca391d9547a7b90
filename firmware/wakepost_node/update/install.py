"""Builds the new bundle and settings from a downloaded update and what the board has, and starts their trial."""

import json

from wakepost_node import const
from wakepost_node.sensing.sensors import label
from wakepost_node.update.files import (
    BUNDLE,
    DOWNLOAD,
    NEW_BUNDLE,
    NEW_SETTINGS,
    OLD_BUNDLE,
    OLD_SETTINGS,
    SAFE_BUNDLE,
    SAFE_SETTINGS,
    STATUS,
    UNPACKED,
)
from wakepost_node.update.new_bundle import copy, write_bundle

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board, Disk
    from wakepost_node.storage.store import Store

FORMAT = 1
MAX_NETWORKS = 4


def install(board: "Board", store: "Store", working_network: int) -> None:
    """Until its last step, which is one rename, this changes nothing that the board runs."""
    disk = board.disk()
    status, values = disk.load(STATUS), disk.load_settings()
    disk.save(SAFE_SETTINGS, values)
    if status["size"]:
        _unpack(disk, status["id"], values, working_network)
    elif status["id"] == status["kept"]:
        with disk.open(OLD_BUNDLE) as old, disk.open(NEW_BUNDLE, "wb") as new:
            copy(old, new)
        values = disk.load(OLD_SETTINGS)
    else:
        raise ValueError("the board no longer has what ran before that update")
    disk.save(NEW_SETTINGS, values)
    errors = store.flash_state.errors
    status["sensors"] = {label(each): errors.get(label(each), "") for each in board.settings.sensors}
    status.update(phase="trial", boots=0)
    disk.save(STATUS, status)
    store.telemetry.spill()  # new code may overwrite RTC memory
    store.flash_state.fingerprint = 0  # so that whichever code boots next reports at once
    store.flash_state.save()
    disk.rename(BUNDLE, SAFE_BUNDLE)


def _unpack(disk: "Disk", update_id: str, values: "dict[str, Any]", working_network: int) -> None:
    """Writes the new bundle and any credentials, and changes `values` into the new settings.

    A package is compressed. It holds a line of JSON, the credentials, the new bundle's index, and then its streams.
    """
    with disk.open(DOWNLOAD) as download:
        if copy(download, None)[:16].hex() != update_id:
            raise ValueError("the download is damaged")
        download.seek(0)
        with disk.open(UNPACKED, "wb") as package:
            copy(disk.decompress(download), package)
    with disk.open(UNPACKED) as package:
        changes = json.loads(package.readline().decode())
        if changes["format"] != FORMAT:
            raise ValueError("the update is of a format that this firmware cannot read")
        _change_settings(values, changes, working_network)
        for path, size in changes["files"]:
            with disk.open(path, "wb") as target:
                copy(package, target, size)
        streams, sizes = [], changes["streams"]
        try:
            for index in range(len(sizes)):
                streams.append(disk.open(UNPACKED))
                streams[-1].seek(-sum(sizes[index:]), 2)
            with disk.open(BUNDLE) as old, disk.open(NEW_BUNDLE, "wb") as new:
                if streams:
                    write_bundle(package, streams, old, new)
                else:
                    copy(old, new)
        finally:
            for stream in streams:
                stream.close()
    disk.remove(UNPACKED)


def _change_settings(values: "dict[str, Any]", changes: "dict[str, Any]", working_network: int) -> None:
    new = changes["set"]
    if "wifi" in new and "wifi" in values:
        new["wifi"] = _merge_networks(new["wifi"], values["wifi"], working_network)
    for key in ("password", "sim_pin"):  # the description leaves these out
        if "cellular" in new and key in values.get("cellular", {}):
            new["cellular"].setdefault(key, values["cellular"][key])
    values.update(new)
    for key in changes["remove"]:
        values.pop(key, None)


def _merge_networks(new: "dict[str, Any]", old: "dict[str, Any]", working: int) -> "dict[str, Any]":
    """The new networks, followed by the old ones that fit. The one that has just worked always stays."""
    networks = [new] + new.pop("fallbacks", [])
    known = [old] + old.pop("fallbacks", [])
    if "password" not in new:  # only its lease or address changes
        same = next(each for each in known if each["ssid"] == new["ssid"])
        new.update({key: same[key] for key in ("password", "wpa2_key") if key in same})
    else:
        known = [dict(each, old=True) for each in known]  # `state` says so while the board uses one
    for network in known[working : working + 1] + known:
        logins = [(each["ssid"], each.get("password")) for each in networks]
        if (network["ssid"], network.get("password")) not in logins and len(networks) < MAX_NETWORKS:
            networks.append(network)
    if len(networks) > 1:
        new["fallbacks"] = networks[1:]
    return new
