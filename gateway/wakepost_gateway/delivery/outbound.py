"""The sender's half of QoS 1 and 2 (section 4.3), used by the broker's sessions and by the bridge.

A delivery's packet identifier follows from its position in the queue. So it is the same after any restart, and
sending at QoS 1 need not write anything first.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Final

from mypy_extensions import i64

from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.delivery.queue import LOST, Delivery, Queue
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import PUBACK, PUBCOMP, PUBREC, PUBREL, V5, Ack, Publish
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.store.journal import Journal

PACKET_IDS: Final = 65_535
MAX_IN_FLIGHT: Final = 8192
MAX_BYTES_IN_FLIGHT: Final = 8_000_000
MAX_BYTES_UNSENT: Final = 1_000_000
# Flow control does not limit how many messages are dropped in a turn, so each is charged to the work budget.
WORK_ITEMS_PER_DROP: Final = 20

EXPIRED: Final = 0x100  # Used like a reason code, for a message that expired before it was sent.

# Called with the reason code and reason string when a delivery fails, or when one that has an origin succeeds.
OnSettled = Callable[[Delivery, int, str], None]


class Outbound:
    """Sends one queue's deliveries within the peer's limits, and settles them as they are acknowledged."""

    def __init__(self, clock: Clock, journal: Journal | None, queue: Queue, on_settled: OnSettled) -> None:
        self._clock = clock
        self._journal = journal  # None if the queue lives only in memory.
        self._on_settled = on_settled
        self.queue = queue
        self.channel: Channel | None = None
        self.in_flight: i64 = 0
        self._in_flight_bytes: i64 = 0  # As counted in the memory budget.
        # If set, it is called before each resend of a delivery that has an origin, and may `withdraw` it.
        self.before_resend: Callable[[Delivery], None] | None = None
        self._is_allowed: Callable[[str], bool] | None = None  # See `screen_backlog`.
        self._screened_end: i64 = 0
        self._connection_number: i64 = 0
        self._resends: list[Delivery] = []  # In reverse order, so that `pop` gives the next.
        self._oldest: i64 = 0  # No open position is below this.

    def attach(self, channel: Channel) -> None:
        """Starts on a new connection. Unacknowledged deliveries are resent first, in order [MQTT-4.4.0-1]."""
        self.channel = channel
        self.in_flight = 0
        self._connection_number += 1
        if self.queue.open:
            self._resends = list(self.queue.open.values())[::-1]

    def screen_backlog(self, is_allowed: Callable[[str], bool]) -> None:
        """Of the deliveries now in the queue, only those whose topic `is_allowed` will be sent."""
        self._is_allowed, self._screened_end = is_allowed, self.queue.tail

    def detach(self) -> None:
        self._hold(-self._in_flight_bytes)
        self.channel = None
        self._resends = []

    @property
    def idle(self) -> bool:
        """Whether a delivery pushed now would be sent at once."""
        return not self.queue.waiting and not self._resends and self._may_send() and self._may_take()

    def push(self, delivery: Delivery) -> None:
        self.queue.append(delivery)
        self.pump()

    def pump(self) -> None:
        """Sends as much as the peer has room for. Call it after `attach`, and after a run of acknowledgements."""
        while self._resends:
            if not self._may_send():
                return
            self._resend(self._resends.pop())
        while self.queue.waiting and self._may_send() and self._may_take():
            delivery = self.queue.take()
            if delivery.message is LOST or self._is_screened_out(delivery):
                self._skip(delivery)
            elif delivery.position < self.queue.resend_end:
                self._resend(delivery)
            elif delivery.message.expires_at < self._clock.now:  # [MQTT-3.3.2-5]
                self._settle(delivery, EXPIRED, "")
            else:
                self._send(delivery, False)
            dropped = delivery.qos > 0 and delivery.sent_on != self._connection_number
            if (
                dropped
                and self.channel is not None
                and not self.channel.spend_work_budget(WORK_ITEMS_PER_DROP)
            ):
                return

    def publish(self, delivery: Delivery, packet_id: i64 = 0, duplicate: bool = False) -> bool:
        """Writes one PUBLISH, unless it is too large for the peer. QoS 0 may use this to skip the queue."""
        channel, message = self.channel, delivery.message
        assert channel is not None
        packet = Publish(message, delivery.qos, delivery.retain, packet_id)
        packet.duplicate = duplicate
        packet.expiry_s = message.expiry_s(self._clock.now)
        packet.subscription_ids = delivery.subscription_ids
        if channel.aliases is not None and _is_certain_to_fit(packet, channel):
            channel.aliases.apply(packet)
        return channel.publish(packet)

    def position_of(self, packet_id: i64) -> i64:
        """The queue position of the most recently sent delivery with this packet identifier."""
        return self.queue.taken - 1 - (self.queue.taken - packet_id) % PACKET_IDS

    def spare_packet_ids(self) -> Iterator[int]:
        """Identifiers for a client's other packets [MQTT-2.2.1-3]: those that deliveries will be the last to need."""
        for position in count(self.queue.oldest - 1, -1):
            yield position % PACKET_IDS + 1

    def acknowledge(self, ack: Ack) -> None:
        """Handles a PUBACK, PUBREC or PUBCOMP."""
        position = self.position_of(ack.packet_id)
        delivery = self.queue.open.get(position)
        if delivery is None:
            if position + PACKET_IDS < self.queue.resend_end:
                return  # The delivery is still on disk. The peer acknowledges it again when it is resent.
            if ack.kind == PUBREC and ack.reason < reasons.FAILURE and self.channel is not None:
                self.channel.send(Ack(PUBREL, ack.packet_id, reasons.PACKET_IDENTIFIER_NOT_FOUND))
        elif (ack.kind == PUBACK) != (delivery.qos == 1) or (ack.kind == PUBCOMP and not delivery.released):
            raise ProtocolError(
                reasons.PROTOCOL_ERROR, f"packet {ack.packet_id} got the wrong acknowledgement"
            )
        elif ack.kind == PUBREC and ack.reason < reasons.FAILURE:
            self._release(delivery)
        else:  # PUBCOMP's reason code is ignored: the receiver accepted the message when it sent PUBREC.
            self._settle(delivery, reasons.SUCCESS if ack.kind == PUBCOMP else ack.reason, ack.detail)

    def withdraw(self, delivery: Delivery) -> None:
        """Stops an unacknowledged delivery from being resent. Call it only while detached, or in `before_resend`."""
        if delivery.qos == 2:  # The receiver may hold its identifier, which only PUBREL frees.
            delivery.released = True
            self.queue.changed()
        else:
            self.queue.settle(delivery)

    def _may_send(self) -> bool:
        channel = self.channel
        return (
            channel is not None
            and self.in_flight < min(channel.receive_maximum, MAX_IN_FLIGHT)  # [MQTT-4.9.0-2]
            and channel.has_room(MAX_BYTES_UNSENT)
        )

    def _may_take(self) -> bool:
        """Whether the next packet identifier is free, and the open deliveries are under their size limit."""
        if self.queue.taken - self._oldest >= PACKET_IDS:
            self._oldest = self.queue.oldest
        return self.queue.taken - self._oldest < PACKET_IDS and self.queue.open_size < MAX_BYTES_IN_FLIGHT

    def _is_screened_out(self, delivery: Delivery) -> bool:
        is_allowed = self._is_allowed
        if is_allowed is None or delivery.position >= self._screened_end:
            return False
        return not is_allowed(delivery.message.topic)

    def _skip(self, delivery: Delivery) -> None:
        if delivery.position < self.queue.resend_end and (delivery.qos == 2 or delivery.released):
            # The receiver may hold its identifier, which PUBREL frees.
            delivery.qos, delivery.released = 2, True
            delivery.origin = None  # So that a command does not pass for delivered, and is sent again.
            self._send(delivery, True)
        else:
            self.queue.settle(delivery)

    def _resend(self, delivery: Delivery) -> None:
        if self._is_screened_out(delivery):
            self.withdraw(delivery)
        elif delivery.origin is not None and self.before_resend is not None:
            self.before_resend(delivery)
        if delivery.position in self.queue.open:
            self._send(delivery, True)

    def _hold(self, size: i64) -> None:
        if self.channel is not None:
            self._in_flight_bytes += size
            self.channel.hold(size)

    def _send(self, delivery: Delivery, duplicate: bool) -> None:
        if delivery.released:
            self._release(delivery)
        elif not self.publish(delivery, delivery.position % PACKET_IDS + 1, duplicate):
            self._settle(delivery, reasons.PACKET_TOO_LARGE, "")  # [MQTT-3.1.2-25]
            return
        elif delivery.qos == 0:
            self._settle(delivery, reasons.SUCCESS, "")
            return
        elif delivery.qos == 2:
            self._wait_for_commit()
        delivery.sent_on = self._connection_number
        self.in_flight += 1
        self._hold(delivery.memory_bytes)

    def _release(self, delivery: Delivery) -> None:
        assert self.channel is not None
        delivery.released = True
        self.queue.changed()
        self._wait_for_commit()
        self.channel.send(Ack(PUBREL, delivery.position % PACKET_IDS + 1))

    def _wait_for_commit(self) -> None:
        """Each step of QoS 2 is on disk before the peer sees it, or a crash could make us repeat it."""
        if self._journal is not None and self.channel is not None:
            self.channel.wait_for(self._journal.require())

    def _settle(self, delivery: Delivery, reason: i64, detail: str) -> None:
        if delivery.sent_on == self._connection_number:
            self.in_flight -= 1
            self._hold(-delivery.memory_bytes)
        self.queue.settle(delivery)
        if reason >= reasons.FAILURE or delivery.origin is not None:
            self._on_settled(delivery, reason, detail)


def _is_certain_to_fit(packet: Publish, channel: Channel) -> bool:
    """Only such a packet may set a topic alias: the peer would never learn one from a packet too large to send."""
    longest = packet.message.size + 3 * len(packet.topic) + len(packet.subscription_ids) + 24
    return channel.version == V5 and longest <= channel.maximum_packet_size
