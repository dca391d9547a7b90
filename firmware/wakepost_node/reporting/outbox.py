"""Feeds the backlogs and the replies to the client, and lets go of each only when the broker has taken it."""

from wakepost_node import const
from wakepost_node.mqtt.properties import CORRELATION_DATA, MESSAGE_EXPIRY
from wakepost_node.reporting.clock import true_time_s

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.device import Device
    from wakepost_node.reporting.session import Session
    from wakepost_node.storage.backlog import Backlog

BUSY = (0x80, 0x83, 0x88, 0x89, 0x96, 0x97, 0x9F)  # reason codes that may pass

_WINDOW = const(20)
_DURABLE_WINDOW = const(4)  # these are written to flash at each step
_REPLY_TRIES = const(5)


class Outbox:
    def __init__(self, device: "Device", session: "Session") -> None:
        self._device = device
        self._session = session
        self._seqs = {packet_id: seq for seq, packet_id in session.sending.items() if packet_id}
        self._windows: dict[str, list[int]] = {}  # by backlog: each `seq` taken and not yet released
        for backlog in device.backlogs:
            self._windows[backlog.kind] = []
            backlog.rewind()
        self._refused: list[int] = []
        self.refusal = 0  # the reason code, if the broker would not take something that must be kept
        self.acknowledged = False  # whether something was queued that the broker will answer
        self.unacknowledged = False  # or that it will not

    def publish(
        self, kind: str, payload: bytes, topic: bytes = b"", properties: "dict[int, Any] | None" = None
    ) -> int:
        settings = self._device.settings
        qos, retain, expiry_s = settings.types[kind]
        if expiry_s:
            properties = properties or {}
            properties[MESSAGE_EXPIRY] = int(expiry_s)
        if qos == 2:
            self._session.durable = True
        if qos and self._session.limits[1]:
            self.acknowledged = True
        else:
            self.unacknowledged = True
        return self._session.publish(
            topic or settings.prefix + kind.encode(), payload, qos, retain, properties
        )

    def send(self, backlog: "Backlog") -> None:
        kind = backlog.kind
        if not backlog.waiting() or not self._may_send(kind):
            return
        window = self._windows[kind]
        if self._refused and any(seq in window for seq in self._refused):
            return
        settings = self._device.settings
        topic = settings.prefix + kind.encode()
        size = _DURABLE_WINDOW if settings.types[kind][0] == 2 else _WINDOW
        while len(window) < size and (record := backlog.take()):
            seq, stamp_s, body = record
            window.append(seq)
            if seq not in self._session.sending:
                time_s = true_time_s(self._device, seq, stamp_s)
                head = '{"seq":%d,' % seq if time_s is None else '{"seq":%d,"time":%d,' % (seq, time_s)
                self._sent(seq, self.publish(kind, head.encode() + body + b"}", topic))
            else:  # sent on an earlier connection, and perhaps acknowledged
                self._release(backlog)

    def send_replies(self) -> None:
        session = self._session
        if not session.replies or not self._may_send("reply"):
            return
        for reply in session.replies:
            if reply.seq not in session.sending and reply.seq not in self._refused:
                # Some brokers refuse a topic by closing the connection, which must not go on for ever.
                reply.tries += 1
                if reply.tries > _REPLY_TRIES or "+" in reply.topic or "#" in reply.topic:
                    reply.topic = ""
                properties = (
                    {CORRELATION_DATA: bytes.fromhex(reply.correlation)} if reply.correlation else None
                )
                packet_id = self.publish("reply", reply.payload.encode(), reply.topic.encode(), properties)
                self._sent(reply.seq, packet_id)

    def on_result(self, packet_id: int, reason: int) -> None:
        session = self._session
        seq = self._seqs.pop(packet_id, None)
        if seq is None:
            return
        del session.sending[seq]
        for reply in session.replies:
            if reply.seq == seq and reason not in BUSY:
                if reason >= 0x80 and reply.topic:
                    reply.topic = ""
                else:
                    session.replies.remove(reply)
                return
        if reason < 0x80:
            session.sending[seq] = 0
            self._device.memory.failures = 0
        else:
            self._refused.append(seq)
            self.refusal = reason

    def release(self) -> None:
        backlogs = self._device.backlogs
        for backlog in backlogs:
            self._release(backlog)
        if self._session.sending and not self._seqs and not any(each.waiting() for each in backlogs):
            self._session.sending.clear()  # what a reset or an overflow left behind

    def _release(self, backlog: "Backlog") -> None:
        """A backlog lets go in order, so a message acknowledged out of turn waits in `sending`."""
        window, sending = self._windows[backlog.kind], self._session.sending
        while window and sending.get(window[0]) == 0:
            del sending[window[0]]
            backlog.release(window.pop(0))

    def _may_send(self, kind: str) -> bool:
        """QoS 0 before CONNACK would be gone for good if the connection were then refused."""
        session = self._session
        return session.connack is not None or bool(self._device.settings.types[kind][0] and session.limits[1])

    def _sent(self, seq: int, packet_id: int) -> None:
        self._session.sending[seq] = packet_id
        self._seqs[packet_id] = seq
