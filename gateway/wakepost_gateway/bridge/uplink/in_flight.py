"""The few messages that have left their lanes and await the cloud's answer, on disk like all the rest."""

from collections import deque
from collections.abc import Callable

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import TICKET
from wakepost_gateway.bridge.spool.spool import Parcel
from wakepost_gateway.bridge.uplink.aliases import Aliases
from wakepost_gateway.bridge.uplink.builder import FRAMING_BYTES, changed
from wakepost_gateway.client.connection import Call
from wakepost_gateway.client.rate_limiter import Pace
from wakepost_gateway.delivery.outbound import Outbound
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import PUBREC, V5, Ack
from wakepost_gateway.mqtt.properties import USER_PROPERTY, Properties
from wakepost_gateway.services import Runtime

ID_PROPERTY = "wakepost-id"
ANSWER_BYTES = (0, 4, 12)  # What the rest of the exchange costs, by QoS.


class Wire:
    def __init__(
        self,
        runtime: Runtime,
        meter: Meter,
        pace: Pace,
        settled: Callable[[Parcel, int, str], None],
    ) -> None:
        self._runtime = runtime
        self._meter = meter
        self.pace = pace
        self._tell = settled
        self.queue = runtime.log.queue("bridge/wire")
        self.outbound = Outbound(runtime, self.queue, True, self._settled)
        self.aliases = Aliases()
        self.parcels = {
            position: Parcel(delivery, TICKET.decode(delivery.origin))
            for position, delivery in self.queue.open.items()
        }
        self._resends: deque[Parcel] = deque()
        self._unfenced = 0  # Bytes sent at QoS 0, which the window does not know of yet.
        self._call: Call | None = None

    def attach(self, call: Call) -> None:
        self._call, self._unfenced = call, 0
        self._resends = deque(self.parcels.values())
        for delivery in self.queue.open.values():
            delivery.sent_on = 0
        self.aliases.reset(call.alias_maximum)
        call.channel.aliases = self.aliases if call.alias_maximum else None
        self.outbound.attach(call.channel)

    def detach(self) -> list[Parcel]:
        """Returns those that were published on this connection and not answered, oldest first."""
        self._call = None
        self.outbound.detach()
        return [
            each for each in self.parcels.values() if each.delivery.sent_on and not each.delivery.released
        ]

    def start_over(self) -> None:
        """The cloud has lost the session. Some brokers pass a message on only at PUBREL, so PUBREC proves nothing."""
        for position, delivery in list(self.queue.open.items()):
            if position not in self.parcels:
                self.queue.settle(delivery)
            delivery.released = False
            self.queue.changed()

    def withdraw(self, parcel: Parcel, cloud_may_hold: bool) -> None:
        """Between connections, takes back a parcel."""
        del self.parcels[parcel.delivery.position]
        if cloud_may_hold:
            self.outbound.withdraw(parcel.delivery)
        else:
            self.queue.settle(parcel.delivery)

    def resend(self, call: Call) -> None:
        """Sends as many as there is room for, of those that the last connection left open."""
        self.outbound.pump()
        while self._resends:
            delivery = self._resends[0].delivery
            if not delivery.sent_on and delivery.position in self.queue.open:
                return
            parcel = self._resends.popleft()
            if delivery.sent_on:
                self._sent(
                    call, parcel, 4 if delivery.released else delivery.message.size + FRAMING_BYTES - 4
                )

    def send(self, call: Call, parcel: Parcel) -> int:
        """`outbound.idle` must be true. Returns the bytes that it took."""
        delivery = parcel.copy()
        if delivery.qos > call.maximum_qos:
            self._lower(call, parcel, delivery)
        delivery.retain = delivery.retain and call.retain_available
        parcel = self.parcels[self.queue.tail] = Parcel(delivery, parcel.ticket)
        before = call.channel.backlog
        self.outbound.push(delivery)
        if size := call.channel.backlog - before:
            self._sent(call, parcel, size)
        return size

    def acknowledge(self, call: Call, ack: Ack) -> None:
        position = self.outbound.position_of(ack.packet_id)
        self.outbound.acknowledge(ack)
        if ack.kind == PUBREC and position in self.parcels:
            call.window.answered(position)
            call.window.sent(position, 4)

    def _lower(self, call: Call, parcel: Parcel, delivery: Delivery) -> None:
        """Without QoS 2, an identifier that outlives any crash lets the consumer drop repeats. A pack has its own."""
        if delivery.qos == 2 and call.channel.version == V5 and not parcel.ticket.packed:
            label = Properties([(USER_PROPERTY, (ID_PROPERTY, self._runtime.host.random.randbytes(8).hex()))])
            message = delivery.message
            delivery.message = changed(message, message.topic, message.properties + label.encode())
            delivery.message.batch = self._runtime.journal.require()
        delivery.qos = call.maximum_qos

    def _sent(self, call: Call, parcel: Parcel, size: int) -> None:
        delivery = parcel.delivery
        self._meter.charge(parcel.ticket.type, size + ANSWER_BYTES[delivery.qos])
        self.pace.count(size)
        if delivery.qos:
            call.window.sent(delivery.position, size)
            return
        self._unfenced += size
        if 2 * self._unfenced > call.window.allowance:
            call.ping(None, self._unfenced)
            self._unfenced = 0

    def _settled(self, delivery: Delivery, reason: int, detail: str) -> None:
        if self._call is not None:
            self._call.window.answered(delivery.position)
        if (parcel := self.parcels.pop(delivery.position, None)) is not None:
            self._tell(parcel, reason, detail)
