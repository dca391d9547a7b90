"""The bridge's parts, and the path that every message takes through them.

Up: `offer` puts it in its type's lane of the `spool`. The `sender` picks a lane by the `scheduler`, has `parcels` give
it its form for the cloud, and puts it on the `wire` as the `window` opens. Down: the `downlink` hands it to the broker.
Under both lie the `session`, and the `link` that makes one `call` after another.
"""

from collections.abc import Callable

from wakepost_gateway.bridge.downlink import Downlink
from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import RefusedRecord
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.bridge.report import report
from wakepost_gateway.bridge.spool.refused import Refused
from wakepost_gateway.bridge.spool.spool import SHARES
from wakepost_gateway.bridge.status import BridgeStatus
from wakepost_gateway.bridge.uplink.retained_resync import Retained, RetainedResync
from wakepost_gateway.bridge.uplink.sender import Sender
from wakepost_gateway.bridge.uplink.session import OFFLINE, ONLINE, Session
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.client.reconnector import Reconnector
from wakepost_gateway.client.status import Failure
from wakepost_gateway.config.schema import Config
from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.delivery.log import message_from
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import PUBREL, Ack, Connect, Message, Packet, Publish, Suback
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.services import Services


class Bridge:
    def __init__(
        self,
        services: Services,
        config: Config,
        types: TypeTable,
        publish: Callable[[Message], object],
        retained: Retained,
    ) -> None:
        """`publish` hands a message to the local broker, or raises `Refusal`."""
        assert config.bridge is not None
        self._services = services
        self._settings = settings = config.bridge
        self._meter = Meter(services, settings)
        self.refused = Refused(services, self._resubmit)
        self._sender = Sender(services, settings, types, self._meter, self.refused)
        self._spool = self._sender.spool
        self._session = Session(services, settings, types, self._resume)
        self._downlink = Downlink(
            services, types, Remap(settings.remap), self._meter, self.refused, publish, self._has_room
        )
        client_id = "wakepost-" + types.site.replace("/", "-")
        self.reconnector = Reconnector(
            services, settings, self, client_id, int(config.limits.maximum_packet_size)
        )
        self._retained_resync = RetainedResync(services, types, retained, self._sender, self._session)

    def offer(self, message: Message, kind: MessageType, reserved: bool) -> None:
        """Takes a message for the cloud, or raises `Refusal`. One that is `reserved` has no sender to keep it."""
        lane = self._spool.lanes[kind.name]
        if kind.spool:
            self._spool.check_room(lane, message, reserved)
        elif not self._sender.can_pass(lane):
            self._meter.tally(kind.name).dropped += 1
            return
        self._spool.add(lane, message, lane.qos)
        self._sender.wake()

    def status(self) -> BridgeStatus:
        return report(
            self.reconnector, self._sender, self._meter, self.refused.count, self._services.clock.now
        )

    def shut_down(self) -> None:
        if self.reconnector.connection is not None and self.reconnector.connection.open:
            self._session.announce(self.reconnector.connection, OFFLINE)
        self.reconnector.stop()
        self._meter.save()

    # What the link tells its client.

    def prepare_connect(self, connection: ClientConnection, connect: Connect) -> None:
        self._session.introduce(connection, connect)

    def on_connect_refused(self, reason: int) -> None:
        self._session.turned_away(reason)

    def on_open(self, connection: ClientConnection, session_present: bool) -> None:
        self._session.opened(connection, session_present)

    def on_packet(self, connection: ClientConnection, packet: Packet) -> None:
        if isinstance(packet, Ack) and packet.kind != PUBREL:
            self._sender.wire.acknowledge(connection, packet)
        elif isinstance(packet, Suback):
            self._session.acknowledged(connection, packet)
        elif isinstance(packet, Ack):
            self._session.prove(True)
            self._downlink.inbound.release(connection.channel, packet.packet_id)
        elif not isinstance(packet, Publish):
            raise ProtocolError(reasons.PROTOCOL_ERROR, f"a server may not send packet type {packet.kind}")
        elif self._services.journal.failure:  # Unacknowledged, it stays in the cloud.
            connection.lost("the gateway cannot write to its disk")
        else:
            self._session.prove(True)
            if packet.message.topic == self._session.status_topic and packet.message.payload == OFFLINE:
                self._session.announce(connection, ONLINE)  # An old connection's will has come late.
            self._downlink.receive(connection, packet)

    def on_room(self) -> None:
        if (connection := self.reconnector.connection) is not None:
            self._downlink.follow_up(connection)
            self._meter.bill(connection.take_byte_count())
            self._sender.wake()

    def on_close(self, connection: ClientConnection, failure: Failure | None) -> None:
        self._meter.bill(connection.take_byte_count())
        self._session.closed()
        if failure is not None and failure.reason == reasons.NOT_AUTHORIZED and self._sender.sent_nothing:
            failure.text += ". It may forbid the gateway's own status: allow that, or set status = false"
        self._sender.detach(failure)

    def _resume(self, connection: ClientConnection, session_kept: bool) -> None:
        record = self._session.record
        if not session_kept:
            self._downlink.start_over()
        if not session_kept or record.restating or record.remap != self._settings.remap:
            record.remap = self._settings.remap
            self._retained_resync.start()
        self._sender.attach(connection, session_kept)

    def _has_room(self, message: Message) -> bool:
        self._spool.recount()
        return self._spool.size + message.size <= SHARES["normal"] * self._spool.limit

    def _resubmit(self, record: RefusedRecord) -> None:
        message, lane = message_from(record.message), self._spool.lane(record.type)
        if message.expires_at < self._services.clock.now:
            self._meter.tally(lane.name).expired += 1
        elif record.downward:
            self._downlink.deliver(message, lane.name)
        elif record.latest and not lane.latest.is_current(message.topic, message.payload):
            self._meter.tally(lane.name).superseded += 1
        else:
            builder = self._sender.builder
            for each in builder.contents(message.payload, record.at) if record.packed else [message]:
                self._spool.add(lane, each, each.qos)
        self._spool.recount()
        self._sender.poison_detector.pardon()
        self._sender.wake()
