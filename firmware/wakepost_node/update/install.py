"""Builds the new bundle and settings from a downloaded update and what the board has, and starts their trial."""

import json
import struct
from hashlib import sha256

from wakepost_node import const
from wakepost_node.sensing.sensors import label
from wakepost_node.settings import Settings
from wakepost_node.update.exchange import fail
from wakepost_node.update.files import (
    BUNDLE,
    DOWNLOAD,
    NEW_BUNDLE,
    NEW_SETTINGS,
    OLD_BUNDLE,
    OLD_SETTINGS,
    SAFE_BUNDLE,
    SAFE_SETTINGS,
    SETTINGS,
    STATUS,
    TEXT,
)

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board, Disk
    from wakepost_node.storage.store import Store

FORMAT = 1
MAX_NETWORKS = 4
_HEADER_BYTES = const(38)  # of a bundle
_BLOCK_BYTES = const(256)
_ALL = const(1 << 29)


def install(board: "Board", store: "Store", has_whole_heap: bool) -> None:
    """Until its last step, which is one rename, this changes nothing that the board runs.

    If the heap is too full after a report, the next wake calls this again before it loads any more code.
    """
    working_network = store.rtc.extra.pop("install")
    disk = board.disk()
    status = disk.load(STATUS)
    try:
        values = disk.load(SETTINGS)
        disk.save(SAFE_SETTINGS, values)
        if status["size"]:
            _unpack(disk, status["id"], values, working_network)
        elif status["id"] == status["kept"]:
            with disk.open(OLD_BUNDLE) as old, disk.open(NEW_BUNDLE, "wb") as new:
                _copy(old, new, _ALL)
            values = disk.load(OLD_SETTINGS)
        else:
            raise ValueError("the board no longer has what ran before that update")
        Settings(values, check=False)
        disk.save(NEW_SETTINGS, values)
        errors = store.flash_state.errors
        status["sensors"] = {label(each): errors.get(label(each), "") for each in board.settings.sensors}
        status.update(phase="trial", boots=0)
        disk.save(STATUS, status)
    except Exception as error:
        if isinstance(error, MemoryError) and not has_whole_heap:
            store.rtc.extra["install"] = working_network
        else:
            fail(disk, status, error)
        return
    store.telemetry.spill()  # new code may overwrite RTC memory
    store.flash_state.fingerprint = 0  # so that whichever code boots next reports at once
    store.flash_state.save()
    disk.rename(BUNDLE, SAFE_BUNDLE)


def _unpack(disk: "Disk", update_id: str, values: "dict[str, Any]", working_network: int) -> None:
    """Writes the new bundle and any credentials, and changes `values` into the new settings.

    A package is two compressed streams: text, and then bytecode. The first goes to a file, so that the heap holds
    one window at a time.
    """
    with disk.open(DOWNLOAD) as package:
        if _copy(package, None, _ALL)[:16].hex() != update_id:
            raise ValueError("the download is damaged")
        package.seek(0)
        text_size = int.from_bytes(package.read(4), "big")
        with disk.open(TEXT, "wb") as text:
            _copy(disk.decompress(package), text, _ALL)
        package.seek(4 + text_size)
        with disk.open(TEXT) as text:
            changes = json.loads(text.read(int.from_bytes(text.read(4), "big")).decode())
            if changes["format"] != FORMAT:
                raise ValueError("the update is of a format that this firmware cannot read")
            _change_settings(values, changes, working_network)
            for path, size in changes["files"]:
                with disk.open(path, "wb") as target:
                    _copy(text, target, size)
            with disk.open(BUNDLE) as old, disk.open(NEW_BUNDLE, "wb") as new:
                if changes["bundle"]:
                    _write_bundle(text, disk.decompress(package), old, new)
                else:
                    _copy(old, new, _ALL)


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


def _write_bundle(text: "Any", bytecode: "Any", old: "Any", new: "Any") -> None:
    """`text` gives the new bundle's header, an entry for each of its files, and the start of each that changed."""
    header = text.read(_HEADER_BYTES)
    count = struct.unpack(">H", header[-2:])[0]
    entries = text.read(count * 20)
    old_index = old.read(struct.unpack(">H", old.read(_HEADER_BYTES)[-2:])[0] * 20)
    new.write(header)
    index_digest, offset = sha256(), _HEADER_BYTES + count * 20
    for at in range(0, len(entries), 20):
        key, size, digest = struct.unpack_from(">6si6s", entries, at)
        if size < 0:  # a file that the board lacks gives a wrong index too
            _, _, size, digest = struct.unpack_from(">6sII6s", old_index, max(old_index.find(key), 0))
        entry = struct.pack(">6sII6s", key, offset, size, digest)
        new.write(entry)
        index_digest.update(entry)
        offset += size
    if index_digest.digest() != header[4:36]:
        raise ValueError("it was built for other code than the board runs; send it again")
    for at in range(0, len(entries), 20):
        key, size, _, text_size = struct.unpack_from(">6si6sI", entries, at)
        if size >= 0:
            _copy(text, new, text_size)
            _copy(bytecode, new, size - text_size)
            continue
        _, offset, size, digest = struct.unpack_from(">6sII6s", old_index, old_index.find(key))
        old.seek(offset)
        if _copy(old, new, size)[:6] != digest:
            raise ValueError("a file in the board's bundle is damaged")


def _copy(source: "Any", target: "Any", size: int) -> bytes:
    """Copies up to `size` bytes, or with no target only reads them. Returns their SHA-256."""
    digest = sha256()
    while size and (block := source.read(min(size, _BLOCK_BYTES))):
        size -= len(block)
        digest.update(block)
        if target:
            target.write(block)
    return bytes(digest.digest())
