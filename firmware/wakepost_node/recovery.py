"""Making good a power cut, a reset, new settings or Ctrl-C. A routine wake does not load this."""

from wakepost_node import const
from wakepost_node.device import Device
from wakepost_node.sensing import sensors
from wakepost_node.storage.rtc_state import EVERYTHING

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board

_MAX_START_JITTER_MS = const(120000)
_HUNG_MS = const(6 * 3600000)


def recover(device: Device) -> bool:
    """Returns whether the wake goes on. If not, the board first sleeps."""
    board, memory = device.board, device.memory
    _take_stock(device)
    memory.awake = True
    reflashed = device.notes.fingerprint != device.settings.fingerprint
    if reflashed:
        _adopt_settings(device)
    _restore_outputs(device)
    if reflashed:
        return True
    if memory.lost:
        # A fleet that lost power together does not return together.
        jitter_ms = board.random(min(device.interval_s() * 1000, _MAX_START_JITTER_MS))
        memory.report_at = board.time_ms() + jitter_ms
        memory.sample_at = board.time_ms() + jitter_ms % (device.sample_s() * 1000)
        return False
    if memory.sensor and memory.sensor == memory.suspect:  # twice running, so go on without that one
        memory.hung |= 1 << memory.sensor - 1
        memory.hung_until = board.time_ms() + _HUNG_MS
    memory.suspect = memory.sensor
    device.back_off("the last wake ended in a reset")
    return False


def hand_over(board: "Board") -> None:
    """For Ctrl-C. A developer may clear RTC memory next, and will expect a report at the next boot."""
    device = Device(board)
    device.notes.fingerprint = None
    device.notes.save()
    if not device.memory.lost:
        _take_stock(device)
        device.telemetry.spill()
        device.count()
        device.end_wake()


def _take_stock(device: Device) -> None:
    memory, files = device.memory, device.files
    # Any `seq` that was reserved may have been used.
    memory.seq = memory.reserved_seq = max(memory.seq, files.load("seq.a") or 0, files.load("seq.b") or 0)
    released = (files.load("session") or {}).get("released", (0, 0, 0))
    for backlog, released_seq in zip(device.backlogs, released):
        memory.seq = max(memory.seq, backlog.recover(released_seq))
    if memory.lost:
        memory.synced_seq = memory.seq
    memory.owed = EVERYTHING
    memory.unsure = True


def _adopt_settings(device: Device) -> None:
    memory, notes = device.memory, device.notes
    memory.limits = [0] * 5
    memory.hint = b""
    memory.sample_at = memory.report_at = memory.retry_at = 0
    memory.failures = memory.rejected = memory.hung = 0
    measured = sensors.measured(device)
    notes.alarms = {field: level for field, level in notes.alarms.items() if field in measured}
    notes.errors = {}
    notes.gateway = False
    notes.fingerprint = device.settings.fingerprint
    notes.save()


def _restore_outputs(device: Device) -> None:
    for name, pin in device.settings.outputs.items():
        try:
            device.board.pins.write(pin, int(device.notes.outputs.get(name, False)))
        except (OSError, ValueError) as error:
            device.set_error(name, str(error))
