"""One client's connection: it decodes the packets, logs the client in, attaches its session, and closes."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.broker.auth.authenticator import Peer
from wakepost_gateway.broker.auth.identity import Identity
from wakepost_gateway.broker.connections import handshake
from wakepost_gateway.broker.connections.admission import admit
from wakepost_gateway.broker.connections.context import ConnectionContext
from wakepost_gateway.broker.connections.packet_handler import PacketHandler
from wakepost_gateway.delivery.channel import Channel, Transport
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.aliases import FirstComeAliases
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import reason_string
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, V5, Connack, Connect, Disconnect, Packet
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.runtime.memory import SMALL_BYTES

# Past `limits.connections`, this many may stay open to be refused in CONNACK.
MAX_EXCESS_CONNECTIONS: Final = 1000
SMALL_BUFFER_BYTES: Final = 8192  # Any connection may buffer this much before it is accepted.
MAX_LARGE_UNAUTHENTICATED: Final = 100  # Only this many connections at a time may buffer more.
CONNECTION_BYTES: Final = 4000  # Roughly what an idle connection costs in memory, without its session or TLS.


class Connection:
    """Made by `Broker.new_connection`. The transport calls `receive` and `lost`. Output goes through `channel`."""

    def __init__(self, context: ConnectionContext, transport: Transport, peer: Peer) -> None:
        services, limits = context.services, context.limits
        self._context = context
        self._peer = peer
        self.address = peer.address
        self._memory = services.memory
        self._own_bytes = CONNECTION_BYTES  # What it has added to the budget's `connections`.
        self._input_bytes = 0  # What it has added to the budget's `messages`, apart from its channel.
        self._transport_bytes = 0  # See `note_buffered`.
        # The size of the next packet, if the budget has allowed a large one.
        self._granted_bytes = SMALL_BYTES
        # While it waits for memory, the transport should stop reading until `on_resume`.
        self.waiting = False
        self.on_resume: Callable[[], None] | None = None
        self.channel = Channel(services.flush_queue, transport, self._send_pending, services.memory)
        self._decoder = Decoder(0, int(limits.maximum_packet_size))
        self._client_id = ""
        self._pending_connect: Connect | None = None  # Set while its password is being checked.
        self._handler: PacketHandler | None = None  # Set from acceptance until the close.
        self.closed_by_broker = False
        self._idle_timeout_s = 0.0  # 0 turns the keep-alive check off.
        self._timer = services.timers.new(self._on_timeout)
        self._timer.set(services.clock.now + float(limits.connect_timeout))
        self._memory.connections += self._own_bytes
        if context.open_connections.add(self) > limits.connections + MAX_EXCESS_CONNECTIONS:
            self.close(reasons.SERVER_BUSY, "the gateway has reached limits.connections")
        elif self._memory.connections_full:
            self.close(reasons.SERVER_BUSY, "limits.memory has no room for more connections")

    @property
    def memory_bytes(self) -> int:
        """The memory that its unfinished messages take, in both directions."""
        replay_bytes = 0 if self._handler is None else self._handler.session.subscriptions.replay_bytes
        return self.channel.memory_bytes + self._input_bytes + replay_bytes

    def receive(self, data: bytes) -> None:
        if not self.channel.closed:
            self._context.statistics.count_bytes(len(data))
            self._decoder.feed(data)
            if self._granted_bytes > SMALL_BYTES and self._memory.must_commit and not self.waiting:
                self._wait_for_commit()  # Or all large packets that end together would join one commit.
            self._handle_packets()

    def note_buffered(self, size: int) -> None:
        """A transport that has a buffer of its own calls this with the buffer's size, after each read."""
        self._transport_bytes = size
        self._check_unauthenticated(size)
        self._count_input()

    def on_memory_free(self) -> None:
        self.waiting = False
        self._handle_packets()
        resume = self.on_resume
        if resume is not None and not self.waiting:
            self.on_resume = None
            resume()

    def _wait_for_commit(self) -> None:
        self.waiting = True
        self._memory.wait_for_commit(self)

    def _count_input(self) -> None:
        """Counts the buffered input in the memory budget, and waits if there is no room for a large packet.

        All of a packet is counted from its start, so clients cannot fill the budget with parts that none can finish.
        """
        if self.channel.closed:
            return
        memory, decoder = self._memory, self._decoder
        size = decoder.buffered + self._transport_bytes
        wanted = max(size, decoder.needed_bytes)
        if wanted > self._granted_bytes and not self.waiting:
            if memory.messages_full or memory.must_commit:
                self.waiting = True
                memory.wait(self)
            else:
                self._granted_bytes = wanted
        if self._granted_bytes > SMALL_BYTES:
            size = max(size, self._granted_bytes)
        if self._handler is not None:
            size += self._handler.memory_bytes
        memory.messages += size - self._input_bytes
        self._input_bytes = size

    def _check_unauthenticated(self, size: int) -> None:
        """Limits the memory that clients can use before they are accepted."""
        context = self._context
        if self._handler is None and size > SMALL_BUFFER_BYTES and not self.channel.closed:
            if size > context.limits.maximum_packet_size + SMALL_BUFFER_BYTES:
                self.close(reasons.QUOTA_EXCEEDED, "too much was sent ahead of CONNACK")
            elif context.open_connections.mark_large_unauthenticated(self) > MAX_LARGE_UNAUTHENTICATED:
                self.close(
                    reasons.SERVER_BUSY, "too many clients are sending large logins at once; try again"
                )

    def lost(self) -> None:
        """Called when the transport has closed."""
        while (
            self.waiting
            and self._handler is not None
            and self._decoder.buffered >= self._decoder.needed_bytes
        ):
            self.on_memory_free()  # What the client sent before it closed still counts, above all its DISCONNECT.
        if self._handler is not None:
            text = f"the connection from {self.address} closed without DISCONNECT"
            self._context.services.events.emit("disconnect", text, self._client_id)
        self.channel.abandon()
        if self._context.open_connections.is_open(self):
            self._clean_up()

    def close(self, reason: int, detail: str) -> None:
        """Closes, after sending the reason in DISCONNECT or CONNACK if the protocol version allows.

        This is the one place where a `ProtocolError` becomes a packet.
        """
        if not self._context.open_connections.is_open(self):
            return
        accepted, version = self._handler is not None, self._decoder.version
        self.channel.version = version
        if accepted and version == V5:
            self._send_trimmed(Disconnect(reason, reason_string(detail)))
        elif not accepted and handshake.connack_can_carry(reason, version):
            self._send_trimmed(Connack(reason, False, reason_string(detail)))
        if reason != reasons.SERVER_SHUTTING_DOWN:
            events, text = self._context.services.events, f"{detail} (from {self.address})"
            events.emit("disconnect" if accepted else "refusal", text, self._client_id, reason)
        self.closed_by_broker = True
        self._clean_up()

    def _handle_packets(self) -> None:
        """Handles each complete packet in the decoder, and then sends whatever they have made room for."""
        handled, memory = 0, self._memory
        try:
            while not self.channel.closed and self._pending_connect is None and not self.waiting:
                packet = self._decoder.next()
                if packet is None:
                    break
                handled += 1
                unsaved = memory.unsaved
                self._handle(packet)
                if memory.unsaved > unsaved and memory.must_commit and not self.channel.closed:
                    self._wait_for_commit()  # This client publishes faster than the disk can commit.
            if handled:
                self._decoder.trim()
                self._granted_bytes = SMALL_BYTES
            self._check_buffers()
        except ProtocolError as error:
            self.close(error.reason_code, error.detail)
        self._context.statistics.count_packets(handled)
        if handled and self._handler is not None:
            if self._idle_timeout_s:
                self._timer.set(self._context.services.clock.now + self._idle_timeout_s)
            self._handler.session.send_pending()

    def _handle(self, packet: Packet) -> None:
        handler = self._handler
        if handler is None:
            assert isinstance(packet, Connect)  # The decoder refuses any other first packet.
            self._handle_connect(packet)
        elif isinstance(packet, Disconnect):
            handler.handle_disconnect(packet)
            self._clean_up()
        else:
            handler.handle(packet)

    def _check_buffers(self) -> None:
        self._check_unauthenticated(self._decoder.buffered)
        self._count_input()
        if self.channel.backlog > self._context.max_unread_bytes:
            self.channel.abandon()
            raise ProtocolError(reasons.QUOTA_EXCEEDED, "the client sends, but does not read")

    def _handle_connect(self, connect: Connect) -> None:
        authenticator, channel = self._context.authenticator, self.channel
        self._client_id = connect.client_id
        channel.version = self._decoder.version
        channel.maximum_packet_size = connect.properties.number(props.MAXIMUM_PACKET_SIZE, MAX_PACKET_SIZE)
        channel.receive_maximum = connect.properties.number(props.RECEIVE_MAXIMUM, channel.receive_maximum)
        if alias_maximum := connect.properties.number(props.TOPIC_ALIAS_MAXIMUM, 0):
            self._use_aliases(FirstComeAliases(alias_maximum))
        handshake.check_connect(connect, channel.version, self._context.limits)
        name, peer = connect.username, self._peer
        if peer.psk_identity and name is None:  # A device saves bytes by giving only its password.
            name = peer.psk_identity
        if peer.psk_identity and name != peer.psk_identity:
            detail = f"the user name must be {peer.psk_identity!r}, the identity of the pre-shared key"
            raise ProtocolError(reasons.NOT_AUTHORIZED, detail)
        if (identity := authenticator.without_password(peer, name)) is not None:
            self._accept(connect, identity)
        else:  # Packets sent after CONNECT stay in the decoder until the login succeeds [MQTT-3.1.4-6].
            self._pending_connect = connect
            password = connect.password or b""
            authenticator.log_in(name or "", password, self.address, self._on_login_result, peer.listener)

    def _use_aliases(self, aliases: FirstComeAliases) -> None:
        """Aliases only save bytes, so they are not used once connections fill half of their room."""
        memory = self._memory
        if 2 * (memory.connections + aliases.memory_bytes) < memory.connections_limit:
            self.channel.aliases = aliases
            self._own_bytes += aliases.memory_bytes
            memory.connections += aliases.memory_bytes

    def _on_login_result(self, result: Identity | ProtocolError) -> None:
        connect, self._pending_connect = self._pending_connect, None
        try:
            if isinstance(result, ProtocolError):
                raise result
            if connect is not None and not self.channel.closed:
                self._accept(connect, result)
        except ProtocolError as error:
            self.close(error.reason_code, error.detail)
        self._handle_packets()

    def _accept(self, connect: Connect, identity: Identity) -> None:
        """Sends CONNACK to a client that has logged in and attaches its session, or raises `ProtocolError`."""
        context, channel = self._context, self.channel
        admission = admit(context, channel, self._peer, connect, identity)
        session = admission.session
        self._send_trimmed(admission.connack)
        self._handler = PacketHandler(context, session, channel, connect)
        context.statistics.count_connect()
        context.open_connections.mark_accepted(self)
        self._client_id = session.client_id
        self._idle_timeout_s = 1.5 * admission.keep_alive_s  # [MQTT-3.1.2-22]
        self._timer.cancel()
        if self._idle_timeout_s:
            self._timer.set(context.services.clock.now + self._idle_timeout_s)
        session.attach(channel, self.close, admission.expiry_s, connect.will)
        context.update_topic.prompt(session)

    def _send_trimmed(self, packet: Connack | Disconnect) -> None:
        """Sends a packet, without its reason string and user properties if they make it too large [MQTT-3.2.2-19]."""
        if not self.channel.send(packet):
            packet.properties = packet.properties.without(props.REASON_STRING, props.USER_PROPERTY)
            self.channel.send(packet)

    def _send_pending(self) -> None:
        if self._handler is not None:
            self._handler.session.send_pending()

    def _on_timeout(self) -> None:
        if self._handler is None:
            self.close(reasons.MAXIMUM_CONNECT_TIME, "no CONNECT came in time")
        elif self.waiting:  # The silence is the gateway's own doing.
            self._timer.set(self._context.services.clock.now + self._idle_timeout_s)
        else:
            self.close(reasons.KEEP_ALIVE_TIMEOUT, f"nothing was received for {self._idle_timeout_s:g} s")

    def _clean_up(self) -> None:
        self._context.open_connections.remove(self)
        self._timer.discard()
        self._memory.stop_waiting(self)
        self._memory.connections -= self._own_bytes
        self._memory.messages -= self._input_bytes
        self._own_bytes = self._input_bytes = 0
        self._decoder.clear()
        self.on_resume = None
        self.channel.close()
        handler, self._handler = self._handler, None
        if handler is not None:
            self._context.statistics.count_disconnect()
            handler.session.detach()
