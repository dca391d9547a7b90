"""One wake: recover, sample, report if it is time, and say how long to sleep."""

from wakepost_node import clock, const, sensors, session
from wakepost_node.device import Device
from wakepost_node.memory import EVERYTHING
from wakepost_node.mqtt.codec import MQTTError
from wakepost_node.notes import skip_reserved_seqs
from wakepost_node.outbox import BUSY
from wakepost_node.payload import describe
from wakepost_node.report import Report

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board

_HOUR_MS = const(3600000)
_REJECTED_MS = const(4 * _HOUR_MS)
_MAX_START_JITTER_MS = const(120000)
_BUSY_FAILURES = const(5)  # a busy broker is left alone as if it had already failed this often


async def wake(board: "Board") -> int:
    """Returns the milliseconds to sleep. Raises only if flash fails it before it has taken stock."""
    device = Device(board)
    memory = device.memory
    ready = _recover(device)
    try:
        if _battery_is_flat(device):
            device.telemetry.spill()
            memory.sample_at = memory.report_at = memory.retry_at = 0
            return _end(device, _HOUR_MS)
        if ready:
            await device.do_what_is_due()
            if device.should_connect():
                await _go_online(device)
                if sensors.watch_pins(device):  # an input changed while the radio was on
                    memory.sample_at = memory.report_at = 0
    except Exception as error:
        _back_off(device, describe(error))
    return _end(device, _next_wake_ms(device))


def hand_over(board: "Board") -> None:
    """For Ctrl-C. A developer may clear RTC memory next, and will expect a report at the next boot."""
    device = Device(board)
    device.notes.fingerprint = None
    device.notes.save()
    if not device.memory.lost:
        _take_stock(device)
        device.telemetry.spill()
        device.count()
        _end(device, 0)


def _recover(device: Device) -> bool:
    """Makes good a power cut, a reset or new settings. Returns False if the board should first sleep."""
    board, memory, notes = device.board, device.memory, device.notes
    crashed = memory.awake
    reflashed: bool = notes.fingerprint != device.settings.fingerprint
    if crashed or memory.lost or reflashed:
        _take_stock(device)
    memory.awake = True
    if reflashed:
        memory.limits = [0] * 5
        memory.hint = b""
        memory.sample_at = memory.report_at = memory.retry_at = 0
        memory.failures = memory.rejected = memory.hung = memory.sensor = 0
        notes.fingerprint = device.settings.fingerprint
        notes.errors = {}
        measured = sensors.measured(device)
        notes.alarms = {field: level for field, level in notes.alarms.items() if field in measured}
        notes.save()
    elif memory.lost:
        # A fleet that lost power together does not return together.
        jitter_ms = board.random(min(device.interval_s() * 1000, _MAX_START_JITTER_MS))
        memory.sample_at = memory.report_at = board.time_ms() + jitter_ms
    elif crashed:
        sensors.blame_for_reset(device)
        _back_off(device, "the last wake ended in a reset")
    if memory.lost or crashed:
        sensors.watch_pins(device)
        memory.lost = False
        device.remember()
        return reflashed
    device.remember()
    return True


def _take_stock(device: Device) -> None:
    memory = device.memory
    skip_reserved_seqs(memory, device.files)
    released = (device.files.load(session.FILE) or {}).get("released", (0, 0, 0))
    for backlog, released_seq in zip(device.backlogs, released):
        memory.seq = max(memory.seq, backlog.recover(released_seq))
    if memory.lost:
        memory.synced_seq = memory.seq
    memory.owed = EVERYTHING
    for name, pin in device.settings.outputs.items():
        device.board.pins.write(pin, int(device.notes.outputs.get(name, False)))


def _battery_is_flat(device: Device) -> bool:
    volts = device.battery_v = sensors.battery_v(device)
    if volts is None or volts >= (device.settings.battery or {}).get("cutoff_v", 3.2):
        return False
    device.complain("the battery is flat")
    return True


async def _go_online(device: Device) -> None:
    board, memory, settings = device.board, device.memory, device.settings
    link = board.link
    link.hint = memory.hint
    started_ms = board.ticks_ms()
    report = None
    try:
        await link.join(settings.join_s * 1000)
        await clock.ask_ntp_if_due(device)
        deadline_ms = board.ticks_ms() + settings.wake_s * 1000
        # A new interval takes effect only with a connection that sets the will delay to match.
        while report is None or memory.agreed_s != device.config["interval_s"]:
            report = Report(device, deadline_ms)
            await report.run()
            link.close()
    except MQTTError as error:
        _refused(device, error.args[0], report is not None and report.session.connack is None)
    except Exception as error:
        _back_off(device, describe(error))
    link.close()
    await link.leave()
    memory.hint = link.hint
    memory.wake_ms = min(board.ticks_ms() - started_ms, _HOUR_MS)
    if device.restart:
        memory.hint = b""
        memory.owed = EVERYTHING
        memory.hung = 0
        memory.retry_at = board.time_ms() + 1000


def _refused(device: Device, reason: int, at_connect: bool) -> None:
    memory = device.memory
    text = "MQTT reason code 0x%02X" % reason
    # A name, secret or protocol version that it will not have. Below 0x80, the broker knows only MQTT 3.
    if at_connect and (reason < 0x80 or reason in (0x84, 0x85, 0x86, 0x87, 0x8A, 0x8C)):
        device.complain("the broker rejects this device; check its name and secret: " + text)
        device.board.note("rejected", reason)
        memory.rejected = True
        memory.retry_at = device.board.time_ms() + _jittered(device, _REJECTED_MS)
        return
    if reason in BUSY or reason == 0x87:
        memory.failures = max(memory.failures, _BUSY_FAILURES)
    _back_off(device, text)


def _back_off(device: Device, cause: str) -> None:
    memory = device.memory
    device.complain(cause)
    interval_ms = device.interval_s() * 1000
    cap_ms = max(interval_ms, min(2 * interval_ms, _HOUR_MS))  # short of the will delay
    if device.settings.mode == "connected":
        cap_ms = min(cap_ms, device.settings.keep_alive_s * 1000)
    memory.retry_at = device.board.time_ms() + _jittered(
        device, min(1000 << min(memory.failures, 19), cap_ms)
    )
    memory.failures = min(memory.failures + 1, 255)


def _jittered(device: Device, delay_ms: int) -> int:
    return delay_ms * 3 // 4 + device.board.random(delay_ms // 2)


def _next_wake_ms(device: Device) -> int:
    memory = device.memory
    now_ms = device.board.time_ms()
    device.keep_schedule_in_reach(now_ms)
    if memory.retry_at:  # no further off than it can have been set, should the clock have stepped back
        memory.retry_at = min(memory.retry_at, now_ms + 2 * max(_REJECTED_MS, device.interval_s() * 1000))
    due_ms = min(memory.sample_at, memory.report_at, memory.retry_at or memory.report_at)
    return max(due_ms - now_ms, 1)


def _end(device: Device, sleep_ms: int) -> int:
    device.memory.awake = device.memory.sensor = 0
    device.remember()
    return sleep_ms
