"""The few messages that have left their lanes and await the cloud's answer, on disk like all the rest."""

from collections import deque
from collections.abc import Callable

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import UplinkMetadata
from wakepost_gateway.bridge.spool.spool import UplinkMessage
from wakepost_gateway.bridge.uplink.aliases import Aliases
from wakepost_gateway.bridge.uplink.builder import FRAMING_BYTES, changed
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.client.rate_limiter import RateLimiter
from wakepost_gateway.delivery.outbound import Outbound
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import PUBREC, V5, Ack
from wakepost_gateway.mqtt.properties import USER_PROPERTY, Properties
from wakepost_gateway.services import Services

ID_PROPERTY = "wakepost-id"
ANSWER_BYTES = (0, 4, 12)  # What the rest of the exchange costs, by QoS.


class InFlight:
    def __init__(
        self,
        services: Services,
        meter: Meter,
        rate_limiter: RateLimiter,
        settled: Callable[[UplinkMessage, int, str], None],
    ) -> None:
        self._services = services
        self._meter = meter
        self.rate_limiter = rate_limiter
        self._tell = settled
        self.queue = services.log.queue("bridge/wire")
        self.outbound = Outbound(services.clock, services.journal, self.queue, self._settled)
        self.aliases = Aliases()
        self.builder = {
            position: UplinkMessage(delivery, UplinkMetadata.from_origin(delivery.origin))
            for position, delivery in self.queue.open.items()
        }
        self._resends: deque[UplinkMessage] = deque()
        self._unfenced = 0  # Bytes sent at QoS 0, which the window does not know of yet.
        self._connection: ClientConnection | None = None

    def attach(self, connection: ClientConnection) -> None:
        self._connection, self._unfenced = connection, 0
        self._resends = deque(self.builder.values())
        for delivery in self.queue.open.values():
            delivery.sent_on = 0
        self.aliases.reset(connection.alias_maximum)
        connection.channel.aliases = self.aliases if connection.alias_maximum else None
        self.outbound.attach(connection.channel)

    def detach(self) -> list[UplinkMessage]:
        """Returns those that were published on this connection and not answered, oldest first."""
        self._connection = None
        self.outbound.detach()
        return [
            each for each in self.builder.values() if each.delivery.sent_on and not each.delivery.released
        ]

    def start_over(self) -> None:
        """The cloud has lost the session. Some brokers pass a message on only at PUBREL, so PUBREC proves nothing."""
        for position, delivery in list(self.queue.open.items()):
            if position not in self.builder:
                self.queue.settle(delivery)
            delivery.released = False
            self.queue.changed()

    def withdraw(self, parcel: UplinkMessage, cloud_may_hold: bool) -> None:
        """Between connections, takes back a parcel."""
        del self.builder[parcel.delivery.position]
        if cloud_may_hold:
            self.outbound.withdraw(parcel.delivery)
        else:
            self.queue.settle(parcel.delivery)

    def resend(self, connection: ClientConnection) -> None:
        """Sends as many as there is room for, of those that the last connection left open."""
        self.outbound.pump()
        while self._resends:
            delivery = self._resends[0].delivery
            if not delivery.sent_on and delivery.position in self.queue.open:
                return
            parcel = self._resends.popleft()
            if delivery.sent_on:
                self._sent(
                    connection, parcel, 4 if delivery.released else delivery.message.size + FRAMING_BYTES - 4
                )

    def send(self, connection: ClientConnection, parcel: UplinkMessage) -> int:
        """`outbound.idle` must be true. Returns the bytes that it took."""
        delivery = parcel.copy()
        if delivery.qos > connection.maximum_qos:
            self._lower(connection, parcel, delivery)
        delivery.retain = delivery.retain and connection.retain_available
        parcel = self.builder[self.queue.tail] = UplinkMessage(delivery, parcel.metadata)
        before = connection.channel.backlog
        self.outbound.push(delivery)
        if size := connection.channel.backlog - before:
            self._sent(connection, parcel, size)
        return size

    def acknowledge(self, connection: ClientConnection, ack: Ack) -> None:
        position = self.outbound.position_of(ack.packet_id)
        self.outbound.acknowledge(ack)
        if ack.kind == PUBREC and position in self.builder:
            connection.window.acknowledge(position)
            connection.window.add(position, 4)

    def _lower(self, connection: ClientConnection, parcel: UplinkMessage, delivery: Delivery) -> None:
        """Without QoS 2, an identifier that outlives any crash lets the consumer drop repeats. A pack has its own."""
        if delivery.qos == 2 and connection.channel.version == V5 and not parcel.metadata.packed:
            label = Properties(
                [(USER_PROPERTY, (ID_PROPERTY, self._services.host.random.randbytes(8).hex()))]
            )
            message = delivery.message
            delivery.message = changed(message, message.topic, message.properties + label.encode())
            delivery.message.batch = self._services.journal.require()
        delivery.qos = connection.maximum_qos

    def _sent(self, connection: ClientConnection, parcel: UplinkMessage, size: int) -> None:
        delivery = parcel.delivery
        self._meter.charge(parcel.metadata.type, size + ANSWER_BYTES[delivery.qos])
        self.rate_limiter.count(size)
        if delivery.qos:
            connection.window.add(delivery.position, size)
            return
        self._unfenced += size
        if 2 * self._unfenced > connection.window.limit_bytes:
            connection.ping(None, self._unfenced)
            self._unfenced = 0

    def _settled(self, delivery: Delivery, reason: int, detail: str) -> None:
        if self._connection is not None:
            self._connection.window.acknowledge(delivery.position)
        if (parcel := self.builder.pop(delivery.position, None)) is not None:
            self._tell(parcel, reason, detail)
