"""One client's connection: its packets in, in order, from CONNECT to the close."""

from typing import TYPE_CHECKING, Final

from wakepost_gateway.broker.auth.identity import ANONYMOUS, Identity
from wakepost_gateway.broker.connections import handshake
from wakepost_gateway.broker.connections.requests import Requests
from wakepost_gateway.delivery.channel import Channel, Transport
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.aliases import FirstComeAliases
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import reason_string
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, V5, Connack, Connect, Disconnect, Packet, Will
from wakepost_gateway.mqtt.reasons import ProtocolError

if TYPE_CHECKING:
    from wakepost_gateway.broker.broker import Broker

ROOM_TO_REFUSE: Final = 1000  # Connections past the limit that may stay long enough to be told so.
MAX_UNREAD_ANSWERS: Final = 1_000_000  # Bytes, on top of the messages that may wait for a slow reader.
SMALL_BUFFER_BYTES: Final = 8192  # Bytes that any connection may hold before it is accepted.
MAX_LARGE_UNAUTHENTICATED: Final = 100  # Connections that may hold more.


class Connection:
    def __init__(
        self, broker: "Broker", transport: Transport, address: str, anonymous: bool, certified_name: str = ""
    ) -> None:
        """`anonymous` is the listener's setting, and `certified_name` comes from a verified client certificate."""
        self._broker = broker
        self._anonymous = anonymous
        self._certified_name = certified_name
        self.address = address
        self.channel = Channel(broker.services.flush_queue, transport, self._refill)
        self._decoder = Decoder(0, int(broker.limits.maximum_packet_size))
        self._client_id = ""
        self._connect: Connect | None = None  # While it waits for the verdict on its password.
        self._requests: Requests | None = None  # From CONNACK until the close.
        self.closed_by_broker = False  # Whether it was we who closed.
        self._patience_s = 0.0
        self._timer = broker.services.timers.new(self._time_out)
        self._timer.set(broker.services.clock.now + float(broker.limits.connect_timeout))
        broker.connections[self] = None
        if len(broker.connections) > broker.limits.connections + ROOM_TO_REFUSE:
            self.close(reasons.SERVER_BUSY, "the gateway has reached limits.connections")

    def receive(self, data: bytes) -> None:
        if not self.channel.closed:
            self._broker.statistics.bytes_received += len(data)
            self._decoder.feed(data)
            self._work()

    def note_buffered(self, size: int) -> None:
        """Notes bytes that are kept for this connection, by its transport too. Few may hold much unaccepted."""
        broker = self._broker
        if self._requests is None and size > SMALL_BUFFER_BYTES and not self.channel.closed:
            broker.large_unauthenticated[self] = None
            if size > broker.limits.maximum_packet_size + SMALL_BUFFER_BYTES:
                self.close(reasons.QUOTA_EXCEEDED, "too much was sent ahead of CONNACK")
            elif len(broker.large_unauthenticated) > MAX_LARGE_UNAUTHENTICATED:
                self.close(reasons.SERVER_BUSY, "too many large greetings are arriving at once; try again")

    def lost(self) -> None:
        """The transport has closed."""
        if self._requests is not None:
            text = f"the connection from {self.address} closed without DISCONNECT"
            self._broker.services.events.emit("disconnect", text, self._client_id)
        self.channel.abandon()
        self._leave()

    def close(self, reason: int, detail: str) -> None:
        """Tells the client why, where its protocol can, and closes. This is where errors become packets."""
        if self not in self._broker.connections:
            return
        accepted, version = self._requests is not None, self._decoder.version
        self.channel.version = version
        if accepted and version == V5:
            self._send_briefly(Disconnect(reason, reason_string(detail)))
        elif not accepted and handshake.is_said_in_connack(reason, version):
            self._send_briefly(Connack(reason, False, reason_string(detail)))
        if reason != reasons.SERVER_SHUTTING_DOWN:
            events, text = self._broker.services.events, f"{detail} (from {self.address})"
            events.emit("disconnect" if accepted else "refusal", text, self._client_id, reason)
        self.closed_by_broker = True
        self._leave()

    def _work(self) -> None:
        handled = 0
        try:
            while not self.channel.closed and self._connect is None:
                packet = self._decoder.next()
                if packet is None:
                    break
                handled += 1
                self._handle(packet)
            self._check_buffers()
        except ProtocolError as error:
            self.close(error.reason_code, error.detail)
        self._broker.statistics.packets_received += handled
        if handled and self._requests is not None:
            if self._patience_s:
                self._timer.set(self._broker.services.clock.now + self._patience_s)
            self._requests.session.refill()

    def _handle(self, packet: Packet) -> None:
        requests = self._requests
        if requests is None:
            assert isinstance(packet, Connect)
            self._log_in(packet)
        elif isinstance(packet, Disconnect):
            requests.disconnect(packet)
            self._leave()
        else:
            requests.handle(packet)

    def _check_buffers(self) -> None:
        self.note_buffered(self._decoder.buffered)
        if self.channel.backlog > 2 * self._broker.queue_limits.memory_size + MAX_UNREAD_ANSWERS:
            self.channel.abandon()
            raise ProtocolError(reasons.QUOTA_EXCEEDED, "the client sends, but does not read")

    def _log_in(self, connect: Connect) -> None:
        access, channel = self._broker.authenticator, self.channel
        self._client_id = connect.client_id
        channel.version = self._decoder.version
        channel.maximum_packet_size = connect.properties.number(props.MAXIMUM_PACKET_SIZE, MAX_PACKET_SIZE)
        channel.receive_maximum = connect.properties.number(props.RECEIVE_MAXIMUM, channel.receive_maximum)
        if aliases := connect.properties.number(props.TOPIC_ALIAS_MAXIMUM, 0):
            channel.aliases = FirstComeAliases(aliases)
        handshake.check_connect(connect, channel.version, self._broker.limits)
        name = connect.username
        if self._certified_name and (identity := access.identity_of(self._certified_name)) is not None:
            self._accept(connect, identity)
        elif self._anonymous and (name is None or access.identity_of(name) is None):
            self._accept(connect, ANONYMOUS)
        elif name is None:
            raise ProtocolError(reasons.NOT_AUTHORIZED, "this listener needs a user name and password")
        else:  # What was sent behind CONNECT waits in the decoder for the verdict [MQTT-3.1.4-6].
            self._connect = connect
            access.log_in(name, connect.password or b"", self.address, self._verdict)

    def _verdict(self, verdict: Identity | ProtocolError) -> None:
        connect, self._connect = self._connect, None
        try:
            if isinstance(verdict, ProtocolError):
                raise verdict
            if connect is not None and not self.channel.closed:
                self._accept(connect, verdict)
        except ProtocolError as error:
            self.close(error.reason_code, error.detail)
        self._work()

    def _accept(self, connect: Connect, identity: Identity) -> None:
        broker, services, version = self._broker, self._broker.services, self.channel.version
        told = handshake.announced(broker.limits)
        expiry_s = handshake.session_expiry_s(connect, version, broker.limits, told)
        keep_alive_s = handshake.keep_alive_s(connect, version, broker.limits, told)
        client_id = connect.client_id or handshake.assigned_id(identity, services.host.random, told)
        handshake.check_fit(told, self.channel.maximum_packet_size)
        if (unix := services.clock.unix()) is not None:
            told.add(props.USER_PROPERTY, ("time", str(int(unix))))
        if connect.will is not None:
            identity.check_publish(broker.router.route(connect.will.message.topic))
            broker.sessions.check_will(connect.will)

        earlier = broker.sessions.by_client.get(client_id)
        resumed = broker.sessions.claim(client_id, identity, connect.clean_start, expiry_s > 0)
        session = resumed or broker.sessions.begin(client_id, identity, expiry_s > 0)
        # A routine wake changes nothing that must outlast a power cut, so its CONNACK does not wait.
        routine = (
            resumed is not None and session.expiry_s == expiry_s and _same_will(session.will, connect.will)
        )
        if not routine and (session.durable or (earlier is not None and earlier.durable)):
            self.channel.wait_for(services.journal.require())
        self._send_briefly(Connack(reasons.SUCCESS, resumed is not None, told))
        explains = connect.properties.number(props.REQUEST_PROBLEM_INFORMATION, 1) == 1
        self._requests = Requests(broker, session, self.channel, explains)
        broker.statistics.count_connection()
        broker.large_unauthenticated.pop(self, None)
        self._client_id, self._patience_s = client_id, 1.5 * keep_alive_s  # [MQTT-3.1.2-22]
        self._timer.cancel()
        if self._patience_s:
            self._timer.set(services.clock.now + self._patience_s)
        session.attach(self, expiry_s, connect.will)

    def _send_briefly(self, packet: Connack | Disconnect) -> None:
        """Leaves out what is only informative, if the packet would be too large with it [MQTT-3.2.2-19]."""
        if not self.channel.send(packet):
            packet.properties = packet.properties.without(props.REASON_STRING, props.USER_PROPERTY)
            self.channel.send(packet)

    def _refill(self) -> None:
        if self._requests is not None:
            self._requests.session.refill()

    def _time_out(self) -> None:
        if self._requests is None:
            self.close(reasons.MAXIMUM_CONNECT_TIME, "no CONNECT came in time")
        else:
            self.close(reasons.KEEP_ALIVE_TIMEOUT, f"nothing was heard for {self._patience_s:g} s")

    def _leave(self) -> None:
        self._broker.connections.pop(self, None)
        self._broker.large_unauthenticated.pop(self, None)
        self._timer.discard()
        self.channel.close()
        requests, self._requests = self._requests, None
        if requests is not None:
            self._broker.statistics.connected -= 1
            requests.session.detach()


def _same_will(old: Will | None, new: Will | None) -> bool:
    if old is None or new is None:
        return old is new
    same_message = old.message.topic == new.message.topic and old.message.payload == new.message.payload
    return same_message and old.delay_s == new.delay_s
