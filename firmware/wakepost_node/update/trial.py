"""Decides whether the update that is on trial works, once it has reported."""

from wakepost_node import const
from wakepost_node.payload import describe
from wakepost_node.sensing.sensors import label
from wakepost_node.update.files import STATUS

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.storage.store import Store

_QUOTA_EXCEEDED = const(0x97)  # the gateway is full, which is not the update's doing


def confirm(board: "Board", store: "Store", refusal: int) -> bool:
    """Returns whether the update is kept. `refusal` is the broker's reason code, if it has refused a reading."""
    disk = board.disk()
    status = disk.load(STATUS)
    if status["phase"] == "trial":
        status["cause"] = _load_error(board)
        if status["cause"]:
            status["phase"] = "rolled back"
        else:  # a reading may fail by chance, so it gets the trial's other boots too
            status["cause"] = _new_sensor_error(board, store, status["sensors"])
            if refusal and refusal != _QUOTA_EXCEEDED:
                status["cause"] = "the broker refuses its readings: 0x%02X" % refusal
            status["phase"] = "trial" if status["cause"] else "confirmed"
        disk.save(STATUS, status)
    if status["phase"] != "confirmed":
        return False
    store.flash_state.fingerprint = board.settings.fingerprint
    store.flash_state.save()
    return True


def _load_error(board: "Board") -> str:
    needed = [(name, "run") for name in board.settings.commands]
    needed += [(each["driver"], "read") for each in board.settings.sensors if each["driver"] != "pulse"]
    for name, function in needed:
        try:
            getattr(board.load(name), function)
        except Exception as error:
            return "%s does not load: %s" % (name, describe(error))
    return ""


def _new_sensor_error(board: "Board", store: "Store", before: dict[str, str]) -> str:
    """`before` has each sensor's error, or "", from before the update.

    The update is not to blame for the same error again, nor for a sensor that does not answer and did not before.
    """
    for options in board.settings.sensors:
        name = label(options)
        error = store.flash_state.errors.get(name, "")
        is_absent = error.startswith("OSError") and before.get(name) != ""
        if error and error != before.get(name) and not is_absent:
            return "%s fails: %s" % (name, error)
    return ""
