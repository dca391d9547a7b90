"""Unix time: setting the board's clock, and working out when a waiting reading was really taken.

A reading is stamped by the board's clock as it is: in the year 2000 after a power cut, and some percent
off after a long outage. Setting the clock leaves a correction for the readings since it was last set.
"""

from wakepost_node import const
from wakepost_node.storage.rtc_state import ONLINE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.device import Device

_YEAR_2020_S = const(1577836800)
_HOUR_MS = const(3600000)
_MAX_CORRECTIONS = const(4)


def known(device: "Device") -> bool:
    return device.board.time_ms() // 1000 >= _YEAR_2020_S


def synchronise(device: "Device", unix_ms: int) -> None:
    if unix_ms // 1000 < _YEAR_2020_S:
        return
    memory = device.memory
    now_ms = device.board.time_ms()
    step_ms = unix_ms - now_ms
    if abs(step_ms) >= 2000:  # CONNACK tells only whole seconds
        if (
            abs(step_ms) >= 60000
            and memory.seq > memory.synced_seq
            and (memory.synced_at or not known(device))
        ):
            since_s = memory.synced_at // 1000
            span_s = max(now_ms // 1000 - since_s, 1)
            corrections = device.notes.corrections
            corrections.append([memory.synced_seq, memory.seq, since_s, span_s, step_ms // 1000])
            del corrections[:-_MAX_CORRECTIONS]
            device.notes.save()
        if abs(step_ms) > device.interval_s() * 250:
            memory.owed |= ONLINE  # such a clock cannot vouch that we returned in time
        device.board.set_time_ms(unix_ms)
        memory.shift(step_ms)
    memory.synced_at = unix_ms
    memory.synced_seq = memory.seq


async def ask_ntp_if_due(device: "Device") -> None:
    """Daily, unless CONNACK tells the time. A server that fails is left for an hour, if it can be spared."""
    memory = device.memory
    now_ms = device.board.time_ms()
    if known(device):
        if now_ms < max(memory.synced_at + 24 * _HOUR_MS, memory.ntp_at):
            return
    elif now_ms < memory.ntp_at and not memory.failures:  # the failures may be TLS, for want of the time
        return
    memory.ntp_at = now_ms + _HOUR_MS
    try:
        unix_ms = await device.board.link.network_time_ms(3000)
    except OSError as error:
        device.complain("NTP: %s" % error)
    else:
        synchronise(device, unix_ms)


def true_time_s(device: "Device", seq: int, stamp_s: int) -> int | None:
    for after_seq, last_seq, since_s, span_s, step_s in device.notes.corrections:
        if after_seq < seq <= last_seq:
            if stamp_s < _YEAR_2020_S:
                return stamp_s + step_s
            return stamp_s + step_s * min(max(stamp_s - since_s, 0), span_s) // span_s  # drift is gradual
    return stamp_s if stamp_s >= _YEAR_2020_S else None
