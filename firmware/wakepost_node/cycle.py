"""One wake: recover if need be, sample, report if it is time, and say how long to sleep.

Deep sleep is a reboot, so each wake pays in time and heap for every module that it loads. That is why, here
and elsewhere, code that most wakes do without is imported where it is used.
"""

from wakepost_node import const
from wakepost_node.device import Device
from wakepost_node.payload import describe
from wakepost_node.sensing import sensors

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board

_FLAT_SLEEP_MS = const(3600000)


async def wake(board: "Board") -> int:
    """Returns the milliseconds to sleep. Raises only if flash fails before the device has taken stock."""
    device = Device(board)
    memory = device.memory
    ready = True
    if memory.awake or memory.lost or device.notes.fingerprint != device.settings.fingerprint:
        from wakepost_node.recovery import recover

        ready = recover(device)
    memory.awake = True
    device.remember()
    try:
        if _battery_is_flat(device):
            device.telemetry.spill()
            device.end_wake()
            return _FLAT_SLEEP_MS
        if ready:
            await device.do_what_is_due()
            if device.should_connect():
                from wakepost_node.reporting.online import go_online

                await go_online(device)
        if device.watch_inputs():  # one changed while the radio was on
            memory.sample_at = memory.report_at = 0
    except Exception as error:
        device.back_off(describe(error))
        # Work that is still overdue would wake the board at once, to fail again.
        if min(memory.sample_at, memory.report_at) <= board.time_ms():
            memory.sample_at = memory.report_at = memory.retry_at
    sleep_ms = _until_next_wake_ms(device)
    device.end_wake()
    return sleep_ms


def _battery_is_flat(device: Device) -> bool:
    """The radio's peak would then reset the board, again and again."""
    volts = device.battery_v = sensors.battery_v(device)
    if volts is None or volts >= (device.settings.battery or {}).get("cutoff_v", 3.2):
        return False
    device.complain("the battery is flat")
    return True


def _until_next_wake_ms(device: Device) -> int:
    memory = device.memory
    now_ms = device.board.time_ms()
    device.keep_schedule_in_reach(now_ms)
    return max(min(memory.sample_at, memory.report_at, memory.retry_at or memory.report_at) - now_ms, 1)
