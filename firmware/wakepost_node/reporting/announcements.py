"""Sends what is marked pending in RTC memory: the online status, `state`, and the two subscriptions."""

from wakepost_node import const
from wakepost_node.storage.rtc_state import PENDING_COMMANDS, PENDING_CONFIG, PENDING_ONLINE, PENDING_STATE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.reporting.outbox import Outbox
    from wakepost_node.reporting.session import Session
    from wakepost_node.storage.store import Store


_NO_RETAINED = const(0x20)  # a subscription option


class Announcements:
    """Tracks, for one connection, which of them have been sent and which the broker has accepted."""

    def __init__(self, board: "Board", store: "Store", session: "Session", outbox: "Outbox") -> None:
        self._board = board
        self._store = store
        self._session = session
        self._outbox = outbox
        self.sent = 0  # the `PENDING_` bits that have been sent on this connection
        self._unconfirmed: dict[int, int] = {}  # the bit of each one not yet answered, by packet identifier
        self._refused = 0  # the bits of those that wait for the next connection

    def queue(self, battery_v: float | None) -> bool:
        """Queues what is pending. Returns whether it subscribed, after which the broker may send messages."""
        rtc, session, settings = self._store.rtc, self._session, self._board.settings
        subscribed = False
        for bit, kind in (
            (PENDING_ONLINE, "status"),
            (PENDING_CONFIG, "config"),
            (PENDING_COMMANDS, "command"),
            (PENDING_STATE, "state"),
        ):
            if not rtc.pending & bit or bit in self._unconfirmed.values() or session.is_sending(kind):
                continue
            rtc.clear_pending(bit)
            if bit & self._refused:
                continue
            self.sent |= bit
            if bit == PENDING_ONLINE:
                packet_id = self._outbox.publish(kind, b'{"online":true}')
            elif bit == PENDING_STATE:
                rtc.battery_mv = int((battery_v or 0) * 1000)
                packet_id = self._publish_state(battery_v)
            else:
                qos = min(settings.types[kind][0], session.maximum_qos())
                options = qos | (_NO_RETAINED if bit == PENDING_COMMANDS else 0)
                packet_id = session.subscribe(settings.prefix + kind.encode(), options)
                subscribed = True
            self._unconfirmed[packet_id] = bit
        return subscribed

    def _publish_state(self, battery_v: float | None) -> int:
        self._board.unload_overlays()
        from wakepost_node.reporting.state import state

        payload = state(self._board, self._store, battery_v).encode()
        del state
        self._board.unload_overlays()
        return self._outbox.publish("state", payload)

    def on_result(self, packet_id: int, reason: int) -> bool:
        """Returns whether the packet was one of the announcements."""
        if packet_id not in self._unconfirmed:
            return False
        bit = self._unconfirmed.pop(packet_id)
        if reason >= 0x80:
            self._refused |= bit
            self._store.log_error("the broker refused status, state or a subscription: 0x%02X" % reason)
        return True

    def close(self) -> None:
        """Marks whatever the broker has not accepted as pending again, for the next connection."""
        self._store.rtc.mark_pending(self._refused)
        for bit in self._unconfirmed.values():
            self._store.rtc.mark_pending(bit)
