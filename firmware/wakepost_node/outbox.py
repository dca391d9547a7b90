"""Feeds the backlogs and the replies to the client, and lets go of each only when the broker has taken it."""

from wakepost_node.clock import true_time_s
from wakepost_node.mqtt.properties import CORRELATION_DATA, MESSAGE_EXPIRY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.backlog import Backlog
    from wakepost_node.device import Device
    from wakepost_node.session import Session

BUSY = (0x80, 0x83, 0x88, 0x89, 0x96, 0x97, 0x9F)  # reason codes that may pass

_WINDOW = 24
_DURABLE_WINDOW = 4  # these are written to flash at each step
_REPLY_TRIES = 5


class Outbox:
    def __init__(self, device: "Device", session: "Session") -> None:
        self._device = device
        self._session = session
        self._seqs = {packet_id: seq for seq, packet_id in session.sending.items() if packet_id}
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
        if qos and self._session.limits[1]:
            self.acknowledged = True
        else:
            self.unacknowledged = True
        return self._session.publish(
            topic or settings.prefix + kind.encode(), payload, qos, retain, properties
        )

    def send(self, backlog: "Backlog") -> None:
        if not backlog.waiting() or not self._may_send(backlog.kind):
            return
        records = backlog.oldest(self._window(backlog))
        if self._refused and any(record[0] in self._refused for record in records):
            return
        for seq, stamp_s, body in records:
            if seq not in self._session.sending:
                time_s = true_time_s(self._device, seq, stamp_s)
                head = '{"seq":%d,' % seq if time_s is None else '{"seq":%d,"time":%d,' % (seq, time_s)
                self._sent(backlog.kind, seq, self.publish(backlog.kind, head.encode() + body + b"}"))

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
                self._sent("reply", reply.seq, packet_id)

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
        """A backlog lets go in order, so a message acknowledged out of turn waits in `sending`."""
        sending = self._session.sending
        waiting = False
        for backlog in self._device.backlogs:
            if backlog.waiting():
                for record in backlog.oldest(self._window(backlog)):
                    if sending.get(record[0]) != 0:
                        break
                    del sending[record[0]]
                    backlog.release()
                waiting = waiting or backlog.waiting()
        if not waiting and not self._seqs:
            sending.clear()  # what a reset or an overflow left behind

    def _may_send(self, kind: str) -> bool:
        """QoS 0 before CONNACK would be gone for good if the connection were then refused."""
        session = self._session
        return session.connack is not None or bool(self._device.settings.types[kind][0] and session.limits[1])

    def _window(self, backlog: "Backlog") -> int:
        return _DURABLE_WINDOW if self._device.settings.types[backlog.kind][0] == 2 else _WINDOW

    def _sent(self, kind: str, seq: int, packet_id: int) -> None:
        self._session.sending[seq] = packet_id
        self._seqs[packet_id] = seq
        if self._device.settings.types[kind][0] == 2:
            self._session.durable = True
