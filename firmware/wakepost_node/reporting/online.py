"""The part of a wake that has the radio on: joins the network, reports, and handles each kind of failure."""

from wakepost_node import const
from wakepost_node.mqtt.codec import MQTTError
from wakepost_node.payload import describe
from wakepost_node.reporting.outbox import TEMPORARY_REASONS
from wakepost_node.reporting.report import Report

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.reporting.backoff import Backoff
    from wakepost_node.sensing.sampler import Sampler
    from wakepost_node.sensing.schedule import Schedule
    from wakepost_node.storage.store import Store

_HOUR_MS = const(3600000)
_BUSY_FAILURES = const(5)  # the delay for a busy broker starts as if it had already failed this often
_NOT_AUTHORIZED = const(0x87)


async def go_online(
    board: "Board",
    store: "Store",
    schedule: "Schedule",
    sampler: "Sampler",
    backoff: "Backoff",
    sampled_ms: int,
) -> bool:
    """Returns whether a command asked for a reboot. `sampled_ms` is the ticks before this module was loaded."""
    rtc, settings, link = store.rtc, board.settings, board.link
    link.hint = rtc.link_hint
    started_ms = board.ticks_ms()
    report: Report | None = None
    ticks = None
    try:
        await link.join(settings.join_s * 1000)
        joined_ms = board.ticks_ms()
        store.set_error("Wi-Fi", _old_network_error(board))
        deadline_ms = joined_ms + settings.wake_s * 1000
        # A new interval takes effect only with a connection that sets the will delay to match.
        while (
            report is None
            or report.must_reconnect
            or rtc.will_interval_s != store.flash_state.config["interval_s"]
        ):
            if settings.ntp:
                from wakepost_node.reporting import ntp

                await ntp.query_if_due(board, store, schedule.interval_s())
            reboot_requested = report is not None and report.reboot_requested
            report = Report(board, store, schedule, sampler, backoff, reboot_requested)
            await report.run(deadline_ms)
            if report.session.connack is not None:
                ticks = (sampled_ms, started_ms, joined_ms, report.connack_ms, board.ticks_ms())
            link.close()
    except MQTTError as refusal:
        reason = refusal.args[0]
        text = "MQTT reason code 0x%02X" % reason
        if report and report.session.connack is None and _is_rejection(reason):
            store.log_error(text + ": check the device's name and secret")
            board.note("rejected", reason)
            backoff.on_rejection()
        else:
            busy = reason in TEMPORARY_REASONS or reason == _NOT_AUTHORIZED
            backoff.on_failure(text, _BUSY_FAILURES if busy else 0)
    except Exception as error:
        backoff.on_failure(describe(error))
    link.close()
    await link.leave()
    rtc.link_hint = link.hint
    rtc.wake_ms = min(board.ticks_ms() - started_ms, _HOUR_MS)
    rtc.extra.pop("phases", None)
    if ticks and store.flash_state.config["diagnostics"]:
        from wakepost_node.reporting.state import phases_ms

        rtc.extra.update(phases=phases_ms(board, ticks))
    return report is not None and report.reboot_requested


def _old_network_error(board: "Board") -> str | None:
    """An error if the board has joined a network, or used a password, that an update has replaced."""
    wifi = board.settings.wifi or {}
    index = sum(board.link.radio_hint[:1]) if "fallbacks" in wifi else 0
    if index and wifi["fallbacks"][index - 1].get("old"):
        return "still on its old network or password, and not the new one for %s" % wifi["ssid"]
    return None


def _is_rejection(reason: int) -> bool:
    """Whether CONNACK refused the name, secret or protocol version. Below 0x80, the broker speaks only MQTT 3."""
    return reason < 0x80 or reason in (0x84, 0x85, 0x86, _NOT_AUTHORIZED, 0x8A, 0x8C)
