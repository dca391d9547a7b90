"""Takes the gateway's offer of an update, its bytes, and the word to try it.

All that a download must remember is in flash, so it resumes after a broken link or a power cut.
"""

import json

from wakepost_node import const
from wakepost_node.payload import describe
from wakepost_node.update.files import DOWNLOAD, NEW_BUNDLE, NEW_SETTINGS, STATUS, UNPACKED

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board, Disk
    from wakepost_node.storage.store import Store

_MAX_INSTALLS = const(5)  # the trials, and a few that resets interrupt


def receive(board: "Board", store: "Store", message: bytes) -> bool:
    """Handles a message from the gateway. Returns whether the board must restart, to install the update."""
    disk, kind = board.disk(), message[:1]
    try:
        if kind == b"C" and int.from_bytes(message[1:5], "big") == received_bytes(disk):
            with disk.open(DOWNLOAD, "ab") as file:
                file.write(memoryview(message)[5:])
        elif kind == b"O":
            _take_offer(disk, message[1:])
            board.unload_overlays()  # the chunks that follow need the heap
        elif kind == b"T" and _accept(disk):
            store.rtc.extra["install"] = sum(board.link.radio_hint[:1])  # the network that works
            return True
    except (OSError, ValueError) as error:
        fail(disk, error)
    return False


def received_bytes(disk: "Disk") -> int:
    try:
        with disk.open(DOWNLOAD) as file:
            return int(file.seek(0, 2))
    except OSError:
        return 0


def fail(disk: "Disk", error: Exception) -> None:
    """Gives up an update before its trial. No reading is ever dropped to make room for one."""
    remove_leftovers(disk)
    is_full = isinstance(error, OSError) and error.args[0] == 28  # ENOSPC
    status = disk.load(STATUS)
    status.update(
        phase="failed", cause="the board's flash has no room for it" if is_full else describe(error)
    )
    disk.save(STATUS, status)


def remove_leftovers(disk: "Disk") -> None:
    for path in (DOWNLOAD, UNPACKED, NEW_BUNDLE, NEW_SETTINGS):
        disk.remove(path)


def _take_offer(disk: "Disk", text: bytes) -> None:
    status, offer = disk.load(STATUS), json.loads(text.decode())
    if offer["serial"] > status.get("serial", 0):  # so an old one cannot be replayed
        remove_leftovers(disk)
        status["kept"] = status["id"] if status.get("phase") == "confirmed" else status.get("kept")
        status.update(offer)
        status.update(phase="downloading", cause="", trials=0)
        disk.save(STATUS, status)


def _accept(disk: "Disk") -> bool:
    """Returns False if the last offer has already ended."""
    status = disk.load(STATUS)
    if status.get("phase") not in ("downloading", "accepted", "trial", "retrying"):
        return False
    if status["trials"] >= _MAX_INSTALLS:
        raise ValueError("resets interrupted the installation again and again")
    status.update(phase="accepted", cause="", trials=status["trials"] + 1)
    disk.save(STATUS, status)
    return True
