"""What the board tells the gateway of the last update that it was offered.

`docs/design/on-the-board.md` lists the messages.
"""

import json

from wakepost_node import const
from wakepost_node.update.download import received_bytes, remove_leftovers
from wakepost_node.update.files import STATUS, UNREACHABLE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.storage.store import Store

_BATTERY_MARGIN_V = 0.2  # above the cutoff, for a download and a trial


def status_message(board: "Board", store: "Store", battery_v: float | None) -> bytes:
    """Says what the board runs, and how far it is with the last offer. It also clears up after one that has ended."""
    disk = board.disk()
    status = disk.load(STATUS)
    phase, cause = status.get("phase"), status.get("cause", "")
    if cause == UNREACHABLE and store.rtc.last_error:
        cause = status["cause"] = cause + ": " + store.rtc.last_error.decode()
        disk.save(STATUS, status)
    has_failed = phase in ("rolled back", "failed")
    if has_failed or (phase == "confirmed" and not board.on_trial):
        remove_leftovers(disk)
    store.set_error("update", "%s: %s" % (phase, cause) if has_failed else None)
    message = {"revision": store.flash_state.revision}
    for key, value in (
        ("serial", status.get("serial")),
        ("id", status.get("id")),
        ("phase", phase not in ("accepted", "trial") and phase),  # a reset interrupted those, so repeat them
        ("cause", cause),
        ("received", received_bytes(disk)),
        ("low_battery", battery_v and battery_v < board.settings.cutoff_v + _BATTERY_MARGIN_V),
        ("busy", board.on_trial),
    ):
        if value:
            message[key] = value
    return json.dumps(message, separators=(",", ":")).encode()
