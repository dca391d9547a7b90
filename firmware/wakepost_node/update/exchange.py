"""The device's side of the exchange that delivers an update. `docs/firmware.md` lists its messages.

All that it must remember is in flash, so a download resumes after a broken link or a power cut.
"""

import json

from wakepost_node import const
from wakepost_node.payload import describe
from wakepost_node.update.files import DOWNLOAD, NEW_BUNDLE, NEW_SETTINGS, STATUS, TEXT, UNREACHABLE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board, Disk
    from wakepost_node.mqtt.client import Client
    from wakepost_node.storage.store import Store

_TOPIC = b"$SYS/update"
_UNFINISHED = ("downloading", "accepted", "trial", "retrying")
_FAILED = ("rolled back", "failed")
_BATTERY_MARGIN_V = 0.2  # above the cutoff, for a download and a trial
_MAX_INSTALLS = const(5)  # the trials, and a few that resets interrupt


async def send_status(board: "Board", store: "Store", client: "Client", battery_v: float | None) -> None:
    """Tells the gateway what the board runs, and how far it is with the last offer."""
    disk = board.disk()
    status = disk.load(STATUS)
    phase, cause = status.get("phase"), status.get("cause", "")
    if cause == UNREACHABLE and store.rtc.last_error:
        cause = status["cause"] = cause + ": " + store.rtc.last_error.decode()
        disk.save(STATUS, status)
    if phase in _FAILED or (phase == "confirmed" and not board.on_trial):
        _remove_leftovers(disk)
    store.set_error("update", "%s: %s" % (phase, cause) if phase in _FAILED else None)
    cutoff_v = (board.settings.battery or {}).get("cutoff_v", 3.2)
    optional = {
        "serial": status.get("serial"),
        "id": status.get("id"),
        "phase": phase not in ("accepted", "trial") and phase,  # a reset interrupted those, so repeat them
        "cause": cause,
        "received": _received(disk),
        "low_battery": battery_v and battery_v < cutoff_v + _BATTERY_MARGIN_V,
        "busy": board.on_trial,
    }
    message = {key: value for key, value in optional.items() if value}
    message["revision"] = store.flash_state.revision
    await _send(board, client, json.dumps(message, separators=(",", ":")).encode())


async def receive(board: "Board", store: "Store", client: "Client", message: bytes) -> bool:
    """Handles a message from the gateway. Returns whether the board must restart, to install the update."""
    disk, kind, body = board.disk(), message[:1], message[1:]
    if kind == b"D":
        from wakepost_node.update.description import pieces

        for piece in pieces(disk, board.on_trial):
            await _send(board, client, b"+" + piece)
        return False
    status = disk.load(STATUS)
    try:
        if kind == b"O":
            _take_offer(disk, status, json.loads(body.decode()))
        elif kind == b"C" and status.get("phase") in _UNFINISHED:
            if int.from_bytes(body[:4], "big") == _received(disk):
                with disk.open(DOWNLOAD, "ab") as file:
                    file.write(body[4:])
        elif kind == b"T" and status.get("phase") in _UNFINISHED:
            if status["trials"] >= _MAX_INSTALLS:
                raise ValueError("resets interrupted the installation again and again")
            status.update(phase="accepted", cause="", trials=status["trials"] + 1)
            disk.save(STATUS, status)
            store.rtc.extra["install"] = sum(board.link.radio_hint[:1])  # the network that works
            return True
    except (OSError, ValueError) as error:
        fail(disk, status, error)
    return False


def fail(disk: "Disk", status: "dict[str, Any]", error: Exception) -> None:
    """Gives up an update before its trial. No reading is ever dropped to make room for one."""
    _remove_leftovers(disk)
    is_full = isinstance(error, OSError) and error.args[0] == 28  # ENOSPC
    status.update(
        phase="failed", cause="the board's flash has no room for it" if is_full else describe(error)
    )
    disk.save(STATUS, status)


def _take_offer(disk: "Disk", status: "dict[str, Any]", offer: "dict[str, Any]") -> None:
    if offer["serial"] > status.get("serial", 0):  # so an old one cannot be replayed
        _remove_leftovers(disk)
        status["kept"] = status["id"] if status.get("phase") == "confirmed" else status.get("kept")
        status.update(offer)
        status.update(phase="downloading", cause="", trials=0)
        disk.save(STATUS, status)


def _received(disk: "Disk") -> int:
    try:
        with disk.open(DOWNLOAD) as file:
            return int(file.seek(0, 2))
    except OSError:
        return 0


def _remove_leftovers(disk: "Disk") -> None:
    for path in (DOWNLOAD, TEXT, NEW_BUNDLE, NEW_SETTINGS):
        disk.remove(path)


async def _send(board: "Board", client: "Client", payload: bytes) -> None:
    client.publish(_TOPIC, payload)
    await client.flush(board.link)
