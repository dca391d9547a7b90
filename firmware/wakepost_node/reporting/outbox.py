"""Publishes the backlogs and the command replies, and releases each message only once the broker accepts it."""

from wakepost_node import const
from wakepost_node.reporting.clock import correct_time

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.reporting.backoff import Backoff
    from wakepost_node.reporting.session import Session
    from wakepost_node.settings import Settings
    from wakepost_node.storage.backlog import Backlog
    from wakepost_node.storage.store import Store

# Reason codes that a later attempt may not get: an unspecified error, a busy broker, or a rate or quota exceeded.
TEMPORARY_REASONS = (0x80, 0x83, 0x88, 0x89, 0x96, 0x97, 0x9F)

_MESSAGE_EXPIRY = const(0x02)  # as in `mqtt.properties`, which a routine wake does not load

_MIN_AGE_S = const(3)  # a younger message does not spend bytes on its age
_WINDOW = const(20)  # how many messages of one backlog may be in flight
_QOS_2_WINDOW = const(4)  # fewer, since each step of QoS 2 writes them all to flash
_ACKNOWLEDGED = const(0)  # in `Session.in_flight`, in place of a packet identifier


class Outbox:
    def __init__(self, settings: "Settings", store: "Store", session: "Session", backoff: "Backoff") -> None:
        self._settings = settings
        self._store = store
        self._session = session
        self._backoff = backoff
        self._windows: dict[str, list[int]] = {}  # by backlog: each `seq` taken and not yet released
        for backlog in store.backlogs:
            self._windows[backlog.kind] = []
            backlog.rewind()
        self._refused: list[int] = []  # each `seq` that the broker refused on this connection
        self._qos_0_queued = False
        self.refusal = 0  # the reason code of the last of those refusals
        self.expects_ack = False  # whether anything has been published above QoS 0

    def publish(
        self, kind: str, payload: bytes, topic: bytes = b"", properties: "dict[int, Any] | None" = None
    ) -> int:
        """Queues a message with the QoS, retain flag and expiry of its type. Returns its packet identifier."""
        session = self._session
        qos, retain, expiry_s = self._settings.types[kind]
        if expiry_s:
            properties = properties or {}
            properties[_MESSAGE_EXPIRY] = int(expiry_s)
        if qos == 2:
            session.needs_saving = True
        if qos and session.maximum_qos():
            self.expects_ack = True
        else:
            self._qos_0_queued = True
        return session.publish(
            topic or self._settings.prefix + kind.encode(), payload, qos, retain, properties
        )

    def take_qos_0_queued(self) -> bool:
        """Whether anything has been published at QoS 0 since the last call."""
        queued, self._qos_0_queued = self._qos_0_queued, False
        return queued

    def send(self, backlog: "Backlog") -> None:
        """Fills the backlog's window. After a refusal, the rest of it waits for the next connection."""
        kind = backlog.kind
        if not backlog.has_records() or not self._may_send(kind):
            return
        window = self._windows[kind]
        if self._refused and any(seq in window for seq in self._refused):
            return
        topic = self._settings.prefix + kind.encode()
        flash_state, in_flight = self._store.flash_state, self._session.in_flight
        size = _QOS_2_WINDOW if self._settings.types[kind][0] == 2 else _WINDOW
        while len(window) < size and (record := backlog.take()):
            seq, stamped_s, body = record
            window.append(seq)
            if seq not in in_flight:
                time_s = correct_time(flash_state.corrections, seq, stamped_s)
                head = '{"seq":%d,' % (seq + _seq_offset(flash_state.seq_offsets, seq))
                if time_s is not None:
                    head += '"time":%d,' % time_s
                elif (age_s := self._store.age_s(seq, stamped_s)) >= _MIN_AGE_S:
                    head += '"age_s":%d,' % age_s
                in_flight[seq] = self.publish(kind, head.encode() + body + b"}", topic)
            else:  # sent on an earlier connection, and perhaps acknowledged
                self._release(backlog)
        if backlog.is_damaged():
            rtc = self._store.rtc
            released_seq = rtc.released[backlog.index]
            self._store.recount(backlog, rtc.in_flash[backlog.index], released_seq, rtc.seq, released_seq)

    def send_replies(self) -> None:
        session = self._session
        if not session.replies or not self._may_send("reply"):
            return
        for reply in session.replies:
            if reply.seq not in session.in_flight and reply.seq not in self._refused:
                session.in_flight[reply.seq] = self.publish("reply", *reply.next_try())

    def on_result(self, packet_id: int, reason: int) -> None:
        session = self._session
        for seq in session.in_flight:
            if session.in_flight[seq] == packet_id:
                break
        else:
            return
        del session.in_flight[seq]
        for reply in session.replies:
            if reply.seq == seq and reason not in TEMPORARY_REASONS:
                if reason >= 0x80 and reply.topic:  # the response topic was refused, so try `reply`
                    reply.topic = ""
                else:
                    session.replies.remove(reply)
                return
        if reason < 0x80:
            session.in_flight[seq] = _ACKNOWLEDGED
            self._backoff.clear_failures()
        else:
            self._refused.append(seq)
            self.refusal = reason

    def release(self) -> None:
        """Removes the acknowledged messages from their backlogs."""
        backlogs = self._store.backlogs
        for backlog in backlogs:
            self._release(backlog)
        in_flight = self._session.in_flight
        if in_flight and not any(in_flight.values()) and not any(each.has_records() for each in backlogs):
            in_flight.clear()  # entries whose records were lost to a reset or an overflow

    def _release(self, backlog: "Backlog") -> None:
        """A backlog releases oldest first, so a message acknowledged out of order stays in `in_flight` until then."""
        window, in_flight = self._windows[backlog.kind], self._session.in_flight
        while window and in_flight.get(window[0]) == _ACKNOWLEDGED:
            del in_flight[window[0]]
            backlog.release(window.pop(0))

    def _may_send(self, kind: str) -> bool:
        """QoS 0 waits for CONNACK, since it would be lost if the broker refused the connection."""
        session = self._session
        return session.connack is not None or bool(self._settings.types[kind][0] and session.maximum_qos())


def _seq_offset(offsets: list[list[int]], seq: int) -> int:
    """See `storage.seq_offsets`."""
    for after, offset in reversed(offsets):
        if seq > after:
            return offset
    return offsets[0][1]
