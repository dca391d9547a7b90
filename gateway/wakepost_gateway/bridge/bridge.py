"""Builds the bridge's parts, and passes messages and connection events between them.

Upward, `offer` adds a message to its type's queue in the `spool`. In `uplink`, the `sender` asks the `scheduler` which
queue goes next, has the `builder` prepare the message, and holds it `in_flight` until the cloud acknowledges it.
Downward, the `downlink` publishes each message on the local broker. Both directions use one MQTT `session`, over the
connections that the `Reconnector` makes.
"""

from collections.abc import Callable

from wakepost_gateway.bridge.downlink import Downlink
from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import DOWN_SINCE, RefusedRecord
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.bridge.report import build_status
from wakepost_gateway.bridge.session import OFFLINE, ONLINE, Session
from wakepost_gateway.bridge.spool.refused import Outcome, RefusedStore
from wakepost_gateway.bridge.spool.spool import FULL_AT
from wakepost_gateway.bridge.status import BridgeStatus
from wakepost_gateway.bridge.uplink.retained_resync import FindRetained, RetainedResync
from wakepost_gateway.bridge.uplink.sender import Sender
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.client.reconnector import Reconnector
from wakepost_gateway.client.status import Failure
from wakepost_gateway.config.schema import Config
from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.delivery.records import message_from
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER, PUBREL, Ack, Connect, Message, Packet, Publish, Suback
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.services import Services


class Bridge:
    def __init__(
        self,
        services: Services,
        config: Config,
        types: TypeTable,
        publish: Callable[[Message], object],
        find_retained: FindRetained,
    ) -> None:
        """`publish` hands a message to the local broker, or raises `Refusal`."""
        assert config.bridge is not None
        self._services = services
        self._settings = settings = config.bridge
        self._meter = Meter(services, settings, types)
        self.refused = RefusedStore(services, self._resubmit)
        self._sender = Sender(services, settings, types, self._meter, self.refused)
        self._spool = self._sender.spool
        self._session = Session(
            services,
            settings,
            types,
            self._sender.receipts_topic,
            self._sender.in_flight.spare_packet_ids,
            self._on_session_ready,
        )
        self._downlink = Downlink(
            services, types, Remap(settings.remap), self._meter, self.refused, publish, self._has_room
        )
        client_id = "wakepost-" + types.site.replace("/", "-")
        self.reconnector = Reconnector(
            services, settings, self, client_id, int(config.limits.maximum_packet_size)
        )
        if (down_since := DOWN_SINCE.get(services.journal)) is not None:
            self.reconnector.changed_at = min(down_since, services.clock.now)
        self._retained_resync = RetainedResync(services, types, find_retained, self._sender, self._session)

    def offer(self, message: Message, message_type: MessageType, use_reserve: bool) -> None:
        """Queues a message for the cloud, or raises `Refusal` if the spool is full.

        `use_reserve` is for a message that nobody can retry, such as a will, which may fill the spool completely.
        """
        type_queue = self._spool.type_queues[message_type.name]
        if message_type.spool:
            self._spool.check_room(type_queue, message, use_reserve)
        elif not self._sender.accepts_unspooled(type_queue, message):
            self._meter.counters(message_type.name).dropped += 1
            return
        self._spool.add(type_queue, message, type_queue.qos)
        if type_queue.urgent:
            self.reconnector.postpone(0)
        self._sender.send_soon()

    def purge(self, device: str) -> bool:
        """Deletes a device's waiting and refused messages. Returns False if it is certain that there were none."""
        return self._spool.purge(device)

    def spool_bytes(self) -> int:
        return self._spool.size

    def status(self) -> BridgeStatus:
        now = self._services.clock.now
        return build_status(self.reconnector, self._sender, self._meter, self.refused.count, now)

    def shut_down(self) -> None:
        if self.reconnector.connection is not None and self.reconnector.connection.open:
            self._session.publish_status(self.reconnector.connection, OFFLINE)
        self.reconnector.stop()
        self._meter.save()
        self._spool.budget_shares.save()

    # The connection's `Handler`.

    def prepare_connect(self, connection: ClientConnection, connect: Connect) -> None:
        self._session.prepare_connect(connection, connect)

    def on_connect_refused(self, reason: int) -> None:
        self._session.on_connect_refused(reason)

    def on_open(self, connection: ClientConnection, session_present: bool) -> None:
        DOWN_SINCE.delete(self._services.journal, "")
        self._session.on_open(connection, session_present)

    def on_packet(self, connection: ClientConnection, packet: Packet) -> None:
        if isinstance(packet, Ack) and packet.kind != PUBREL:
            self._sender.in_flight.acknowledge(connection, packet)
        elif isinstance(packet, Suback):
            self._session.on_suback(connection, packet)
        elif isinstance(packet, Ack):
            self._session.on_delivery()
            self._downlink.inbound.release(connection.channel, packet.packet_id)
        elif not isinstance(packet, Publish):
            raise ProtocolError(reasons.PROTOCOL_ERROR, f"a server may not send packet type {packet.kind}")
        elif self._services.journal.failure:
            # Close without acknowledging, so that the cloud keeps the message.
            connection.lost("the gateway cannot write to its disk")
        else:
            self._session.on_delivery()
            if packet.message.topic == self._session.status_topic and packet.message.payload == OFFLINE:
                # The cloud has published the will of an earlier connection after this one opened.
                self._session.publish_status(connection, ONLINE)
            elif packet.message.topic == self._sender.receipts_topic:
                self._sender.on_receipt(packet.message.payload)
            self._downlink.receive(connection, packet)

    def on_room(self) -> None:
        if (connection := self.reconnector.connection) is not None:
            self._downlink.confirm_acks(connection)
            self._sender.count_bytes(connection)
            self._sender.send_soon()

    def on_close(self, connection: ClientConnection, failure: Failure | None) -> None:
        self._meter.add_bytes(connection.take_byte_count(), exchange_ended=True)
        if DOWN_SINCE.get(self._services.journal) is None:
            since = self.reconnector.changed_at if connection.opened_at == NEVER else self._services.clock.now
            DOWN_SINCE.put(self._services.journal, "", float(since))
        self._session.on_close()
        if (
            failure is not None
            and failure.reason == reasons.NOT_AUTHORIZED
            and self._sender.connected_and_idle
        ):
            failure.text += ". It may forbid the gateway's own status: allow that, or set status = false"
        self._sender.detach(failure)
        self.reconnector.postpone(self._sender.reconnect_at(connection))

    def _on_session_ready(self, connection: ClientConnection, session_kept: bool) -> None:
        record = self._session.record
        if not session_kept:
            self._downlink.on_session_lost()
        if not session_kept or record.resyncing or record.remap != self._settings.remap:
            record.remap = self._settings.remap
            self._retained_resync.start()
        self._sender.attach(connection, session_kept)

    def _has_room(self, message: Message) -> bool:
        """Whether the spool can hold a message from the cloud that the local broker has refused."""
        self._spool.invalidate_size()
        return self._spool.size + message.size <= FULL_AT["normal"] * self._spool.limit

    def _resubmit(self, record: RefusedRecord) -> list[Outcome]:
        """Retries a refused message, or each one of a pack, and returns what became of them."""
        messages = [message_from(record.message)]
        if record.pack_count:
            messages = self._sender.builder.unpack(messages[0].payload, record.refused_at)
        outcomes = [self._resubmit_message(record, message) for message in messages]
        self._spool.invalidate_size()
        self._sender.poison_detector.clear()
        self._sender.send_soon()
        return outcomes

    def _resubmit_message(self, record: RefusedRecord, message: Message) -> Outcome:
        type_queue = self._spool.type_queue(record.type)
        if message.expires_at < self._services.clock.now:
            self._meter.counters(record.type).expired += 1
            return "expired"
        if record.downward:
            return "queued" if self._downlink.deliver(message, record.type) else "refused"
        if record.latest_only and not type_queue.latest.is_current(message.topic, message.payload):
            self._meter.counters(record.type).superseded += 1
            return "superseded"
        self._spool.add(type_queue, message, message.qos)
        return "queued"
