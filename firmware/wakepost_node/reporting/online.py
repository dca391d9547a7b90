"""The radio's part of a wake, and what each kind of failure leads to."""

from wakepost_node import const
from wakepost_node.device import REJECTED_MS
from wakepost_node.mqtt.codec import MQTTError
from wakepost_node.payload import describe
from wakepost_node.reporting import clock
from wakepost_node.reporting.outbox import BUSY
from wakepost_node.reporting.report import Report
from wakepost_node.storage.rtc_state import EVERYTHING

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.device import Device

_HOUR_MS = const(3600000)
_BUSY_FAILURES = const(5)  # a busy broker is left alone as if it had already failed this often
_NOT_AUTHORIZED = const(0x87)


async def go_online(device: "Device") -> None:
    board, memory, settings = device.board, device.memory, device.settings
    link = board.link
    link.hint = memory.hint
    started_ms = board.ticks_ms()
    report = None
    try:
        await link.join(settings.join_s * 1000)
        if settings.ntp:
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
        device.back_off(describe(error))
    link.close()
    await link.leave()
    memory.hint = link.hint
    memory.wake_ms = min(board.ticks_ms() - started_ms, _HOUR_MS)
    if device.restart:  # sleep is a reboot already, so all that is left is to forget what can be learnt again
        memory.hint = b""
        memory.owed = EVERYTHING
        memory.hung = 0
        memory.retry_at = board.time_ms() + 1000


def _refused(device: "Device", reason: int, at_connect: bool) -> None:
    memory = device.memory
    text = "MQTT reason code 0x%02X" % reason
    # A name, secret or protocol version that it will not have. Below 0x80, the broker knows only MQTT 3.
    if at_connect and (reason < 0x80 or reason in (0x84, 0x85, 0x86, _NOT_AUTHORIZED, 0x8A, 0x8C)):
        device.complain(text + ": check the device's name and secret")
        device.board.note("rejected", reason)
        memory.rejected = True
        device.retry_in(REJECTED_MS)
        return
    if reason in BUSY or reason == _NOT_AUTHORIZED:
        memory.failures = max(memory.failures, _BUSY_FAILURES)
    device.back_off(text)
