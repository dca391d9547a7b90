"""The messages that have been sent to the cloud and not yet acknowledged. They stay on disk until they are."""

from collections import deque
from collections.abc import Callable, Iterator

from wakepost_gateway.bridge.meter import FRAMING_BYTES, Meter
from wakepost_gateway.bridge.spool.spool import UplinkMessage, restore_messages
from wakepost_gateway.bridge.uplink.aliases import Aliases
from wakepost_gateway.bridge.uplink.builder import copy_with
from wakepost_gateway.bridge.uplink.poison_detector import PROBE_PACKET_ID
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.client.rate_limiter import RateLimiter
from wakepost_gateway.client.window import MIN_BYTES
from wakepost_gateway.delivery.outbound import Outbound
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import PUBREC, V5, Ack
from wakepost_gateway.mqtt.properties import ID_PROPERTY, USER_PROPERTY, Properties
from wakepost_gateway.services import Services

IDLE_S = 1
ACK_BYTES = 4  # The size of PUBACK, PUBREC, PUBREL or PUBCOMP.
ACKS_BY_QOS = (0, 1, 3)  # How many of those follow a PUBLISH.


class InFlight:
    """Wraps `Outbound`, which runs QoS 1 and 2, and accounts for each packet in the window, meter and rate limiter."""

    def __init__(
        self,
        services: Services,
        meter: Meter,
        rate_limiter: RateLimiter,
        on_settled: Callable[[UplinkMessage, int, str], None],
    ) -> None:
        """`on_settled` gets each message whose delivery has ended, with the reason code and Reason String."""
        self._services = services
        self._meter = meter
        self.rate_limiter = rate_limiter
        self._on_settled = on_settled
        self.queue = services.log.queue("bridge/wire")
        self.outbound = Outbound(services.clock, services.journal, self.queue, self._settled)
        self.aliases = Aliases()
        self.messages = {  # By position in the queue.
            each.delivery.position: each for each in restore_messages(services, self.queue, were_sent=True)
        }
        self._resends: deque[UplinkMessage] = deque()  # From the last connection, and not yet accounted for.
        self._qos_0_bytes = 0  # Sent since `_account` last added such bytes to the window.
        self._connection: ClientConnection | None = None

    def attach(self, connection: ClientConnection) -> None:
        self._connection, self._qos_0_bytes = connection, 0
        self._resends = deque(self.messages.values())
        for delivery in self.queue.open.values():
            delivery.sent_on = 0
        self.aliases.reset(connection.alias_maximum)
        connection.channel.aliases = self.aliases if connection.alias_maximum else None
        self.outbound.attach(connection.channel)

    def detach(self) -> list[UplinkMessage]:
        """Returns the messages that were published on this connection and got no response, oldest first."""
        self._connection = None
        self.outbound.detach()
        return [
            each for each in self.messages.values() if each.delivery.sent_on and not each.delivery.released
        ]

    def on_session_lost(self) -> None:
        """Restarts each QoS 2 exchange from PUBLISH, since some brokers forward a message only at PUBREL."""
        for position, delivery in list(self.queue.open.items()):
            if position not in self.messages:  # It was withdrawn, and stayed only to send PUBREL.
                self.queue.settle(delivery)
            delivery.released = False
            self.queue.changed()

    def withdraw(self, outgoing: UplinkMessage, release_id: bool) -> None:
        """Between connections, removes a message so that it is not resent.

        With `release_id`, a QoS 2 message still gets its PUBREL, in case the cloud holds its packet identifier.
        """
        del self.messages[outgoing.delivery.position]
        if release_id:
            self.outbound.withdraw(outgoing.delivery)
        else:
            self.queue.settle(outgoing.delivery)

    def resend(self, connection: ClientConnection) -> None:
        """Resends what the last connection left unacknowledged, as far as Receive Maximum allows."""
        self.outbound.pump()
        while self._resends:
            delivery = self._resends[0].delivery
            if not delivery.sent_on and delivery.position in self.queue.open:
                return
            outgoing = self._resends.popleft()
            if delivery.sent_on:
                size = ACK_BYTES if delivery.released else delivery.message.size + FRAMING_BYTES - ACK_BYTES
                self._account(connection, outgoing, size)

    def send(self, connection: ClientConnection, outgoing: UplinkMessage) -> int:
        """Publishes a message, and returns the size of the packet. `outbound.idle` must be true."""
        if outgoing.delivery.qos > connection.maximum_qos:
            outgoing = self._with_lower_qos(connection, outgoing)
        delivery = outgoing.new_delivery()
        delivery.retain = delivery.retain and connection.retain_available
        outgoing = self.messages[self.queue.tail] = UplinkMessage(delivery, outgoing.metadata)
        before = connection.channel.backlog
        self.outbound.push(delivery)
        if size := connection.channel.backlog - before:
            self._account(connection, outgoing, size)
        return size

    def acknowledge(self, connection: ClientConnection, ack: Ack) -> None:
        """Takes a PUBACK, PUBREC or PUBCOMP."""
        position = self.outbound.position_of(ack.packet_id)
        self.outbound.acknowledge(ack)
        if ack.kind == PUBREC and position in self.messages:  # PUBREL replaces the PUBLISH in the window.
            connection.window.acknowledge(position)
            connection.window.add(position, ACK_BYTES)

    def spare_packet_ids(self) -> Iterator[int]:
        """Identifiers for SUBSCRIBE and UNSUBSCRIBE, which neither a message in flight nor the probe has."""
        return filter(lambda each: each != PROBE_PACKET_ID, self.outbound.spare_packet_ids())

    def _with_lower_qos(self, connection: ClientConnection, outgoing: UplinkMessage) -> UplinkMessage:
        """A QoS 2 message gets a stored, random id, by which consumers can drop duplicates. A pack already has one."""
        delivery, message = outgoing.delivery, outgoing.delivery.message
        if delivery.qos == 2 and connection.channel.version == V5 and not outgoing.metadata.pack_count:
            message_id = self._services.host.random.randbytes(8).hex()
            id_property = Properties([(USER_PROPERTY, (ID_PROPERTY, message_id))]).encode()
            message = copy_with(message, message.topic, message.properties + id_property)
            message.batch = self._services.journal.require()
        return UplinkMessage(Delivery(message, connection.maximum_qos, delivery.retain), outgoing.metadata)

    def _account(self, connection: ClientConnection, outgoing: UplinkMessage, size: int) -> None:
        delivery = outgoing.delivery
        self._meter.add_packet(outgoing.metadata.type, size + ACK_BYTES * ACKS_BY_QOS[delivery.qos])
        self.rate_limiter.count(size)
        if delivery.retain:
            self.rate_limiter.count_retained(delivery.message.topic)
        if delivery.qos:
            connection.window.add(delivery.position, size)
            return
        window, now = connection.window, self._services.clock.now
        if outgoing.metadata.pack_id and size < MIN_BYTES and now >= window.last_sent_at + IDLE_S:
            window.last_sent_at = now  # Its receipt will show that the link works, so no ping need follow.
            return
        # QoS 0 has no acknowledgement. So after each half window of it, a ping's response serves as one.
        self._qos_0_bytes += size
        if 2 * self._qos_0_bytes > connection.window.limit_bytes:
            connection.ping(None, self._qos_0_bytes)
            self._qos_0_bytes = 0

    def _settled(self, delivery: Delivery, reason: int, detail: str) -> None:
        if self._connection is not None:
            self._connection.window.acknowledge(delivery.position)
        if (outgoing := self.messages.pop(delivery.position, None)) is not None:
            self._on_settled(outgoing, reason, detail)
