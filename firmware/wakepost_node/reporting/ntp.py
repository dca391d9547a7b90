"""Decides when to set the clock by NTP, which is for brokers whose CONNACK does not give the time."""

from wakepost_node import const
from wakepost_node.reporting import clock

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.storage.store import Store

_HOUR_MS = const(3600000)
_TIMEOUT_MS = const(3000)


async def query_if_due(board: "Board", store: "Store", interval_s: int) -> None:
    """Queries when the clock has not been set for a day, and normally at most once an hour."""
    rtc = store.rtc
    now_ms = board.time_ms()
    if clock.is_set(board):
        if now_ms < max(rtc.synced_at + 24 * _HOUR_MS, rtc.ntp_at):
            return
    elif now_ms < rtc.ntp_at and not rtc.failures:  # after failures, retry: TLS needs the time to succeed
        return
    rtc.ntp_at = now_ms + _HOUR_MS
    try:
        unix_ms = await board.link.network_time_ms(_TIMEOUT_MS)
    except OSError as error:
        store.log_error("NTP: %s" % error)
    else:
        clock.synchronise(board, store, unix_ms, interval_s)
