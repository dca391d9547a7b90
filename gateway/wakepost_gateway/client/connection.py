"""One connection to a broker, from opening the transport to closing it.

The transport reports by calling `connected`, `receive` and `lost`, each inside a turn.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from wakepost_gateway.client.rate_limiter import MARGIN
from wakepost_gateway.client.status import Failure, FailureKind
from wakepost_gateway.client.window import RESPONSE_TIMEOUT_S, Window
from wakepost_gateway.config.bridge import PING_AFTER, LinkSettings
from wakepost_gateway.config.urls import Address
from wakepost_gateway.delivery.channel import Channel, Transport
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import reason_string
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, NEVER, V5, Connack, Connect, Disconnect, Packet
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.services import Services


class MeteredTransport(Transport, Protocol):
    @property
    def billed_bytes(self) -> int:
        """The size of all its IP packets so far, in both directions."""


# Starts to connect and returns at once. The transport may be closed before it has connected.
OpenTransport = Callable[["ClientConnection"], MeteredTransport]

# Reason codes in CONNACK and DISCONNECT, grouped by the kind of failure that they mean.
_CREDENTIALS = (
    reasons.CLIENT_IDENTIFIER_NOT_VALID,
    reasons.BAD_USER_NAME_OR_PASSWORD,
    reasons.NOT_AUTHORIZED,
    reasons.BANNED,
    reasons.BAD_AUTHENTICATION_METHOD,
)
_BUSY = (
    reasons.SERVER_UNAVAILABLE,
    reasons.SERVER_BUSY,
    reasons.MESSAGE_RATE_TOO_HIGH,
    reasons.QUOTA_EXCEEDED,
    reasons.USE_ANOTHER_SERVER,
    reasons.SERVER_MOVED,
    reasons.CONNECTION_RATE_EXCEEDED,
)
_NETWORK = (
    reasons.SUCCESS,
    reasons.SERVER_SHUTTING_DOWN,
    reasons.KEEP_ALIVE_TIMEOUT,
    reasons.MAXIMUM_CONNECT_TIME,
)


class Handler(Protocol):
    """The application that uses the connections: the bridge, or `wakepost unpack`."""

    def prepare_connect(self, connection: "ClientConnection", connect: Connect) -> None:
        """May change the CONNECT packet, which is about to be sent."""

    def on_connect_refused(self, reason: int) -> None:
        """CONNACK carried a failure code."""

    def on_open(self, connection: "ClientConnection", session_present: bool) -> None:
        """CONNACK accepted the connection."""

    def on_packet(self, connection: "ClientConnection", packet: Packet) -> None:
        """Takes every packet but CONNACK, PINGRESP and DISCONNECT. May raise `ProtocolError`."""

    def on_room(self) -> None:
        """Input has been handled or output has left, so there may be room to send more."""

    def on_close(self, connection: "ClientConnection", failure: Failure | None) -> None:
        """Called once for every connection, even one that never opened. `failure` is None if we closed it."""


class ConnectOptions(NamedTuple):
    settings: LinkSettings
    address: Address
    client_id: str
    version: int
    maximum_packet_size: int  # Of the packets that we accept.


class ClientConnection:
    """Does the CONNECT exchange, keep-alive and timeouts, and passes all other packets to the handler."""

    def __init__(
        self,
        services: Services,
        options: ConnectOptions,
        open_transport: OpenTransport,
        handler: Handler,
        on_open: Callable[["ClientConnection", bool], None],
        on_close: Callable[["ClientConnection", Failure | None], None],
    ) -> None:
        """`on_open` and `on_close` are for the `Reconnector`, which passes them on to the handler."""
        self._clock = services.clock
        self._options = options
        self._limits = limits = options.settings.limits
        self._handler = handler
        self._on_open = on_open
        self._on_close = on_close
        self._decoder = Decoder(
            options.version, options.maximum_packet_size if options.version == V5 else MAX_PACKET_SIZE
        )
        # For each PINGREQ that awaits its PINGRESP: its key in the window, and a callback.
        self._pings: deque[tuple[object, Callable[[], None] | None]] = deque()
        self._received_bytes = 0
        self._timer = services.timers.new(self._check_deadlines)
        self.address = options.address
        self.window = Window(services.clock)
        self.opened_at = NEVER
        self.made_progress = False  # The handler sets this, so that the next connection does not back off.
        self.counted_bytes = 0  # The sum of what `take_byte_count` has returned.
        self.timed_out = False
        self.closed = False

        # What the broker supports, according to its profile. CONNACK updates these.
        shortest_s, longest_s = limits.keep_alive_s
        self.keep_alive_s = min(max(options.settings.keep_alive_s, shortest_s), longest_s)
        self._ping_after_s = max(options.settings.ping_after_s, PING_AFTER * shortest_s)
        self.ping_postponed_until = 0.0  # It is put off only as far as the keep-alive allows.
        self.maximum_qos = limits.maximum_qos
        self.receive_maximum = limits.receive_maximum
        self.alias_maximum = 0
        self.retain_available = self.wildcards_available = self.sharing_available = True

        self.window.add("transport", 0)  # Opening the transport times out as a request does.
        self.update_timer()
        self._transport = open_transport(self)
        self.channel = Channel(services.flush_queue, self._transport, handler.on_room)
        self.channel.version = options.version

    @property
    def open(self) -> bool:
        """Whether CONNACK has accepted the connection, and it has not closed since."""
        return self.opened_at != NEVER and not self.closed

    @property
    def next_ping_at(self) -> float:
        if not self.open:
            return NEVER
        idle_since = self.window.last_sent_at
        wanted_at = max(idle_since + self._ping_after_s, self.ping_postponed_until)
        return min(wanted_at, idle_since + PING_AFTER * self.keep_alive_s)

    def connected(self, password: bytes | None = None) -> None:
        """The transport is ready: sends CONNECT."""
        if self.closed:
            return
        options, settings = self._options, self._options.settings
        connect = Connect(
            options.client_id, False, self.keep_alive_s, None, None, settings.username, password
        )
        expiry_s = min(int(settings.session_expiry), self._limits.session_expiry_s)
        connect.properties.add(props.SESSION_EXPIRY, expiry_s)
        connect.properties.add(props.MAXIMUM_PACKET_SIZE, options.maximum_packet_size)
        self._handler.prepare_connect(self, connect)
        self.window.discard("transport")
        self.request("connect", connect)

    def receive(self, data: bytes) -> None:
        if self.closed:
            return
        self._received_bytes += len(data)
        self._decoder.feed(data)
        try:
            packet = self._decoder.next()
            if packet is None:  # A long packet is still arriving, and any responses are queued behind it.
                self.window.restart_timeout()
            while packet is not None:
                self._handle(packet)
                packet = None if self.closed else self._decoder.next()
        except ProtocolError as error:
            self.channel.send(Disconnect(error.reason_code, reason_string(error.detail)))
            self.end(Failure("protocol", f"the cloud broke the protocol: {error.detail}", error.reason_code))
        self._handler.on_room()

    def lost(self, cause: str, kind: FailureKind = "network") -> None:
        """The transport could not connect, or has closed. Output that has not left is dropped."""
        if not self.closed:
            self.channel.abandon()
            self.end(Failure(kind, cause))

    def request(self, key: object, packet: Packet) -> None:
        """Sends a packet that needs a response. The connection times out unless `window.acknowledge(key)` follows."""
        before = self.channel.backlog
        self.channel.send(packet)
        self.window.add(key, self.channel.backlog - before)
        self.update_timer()

    def ping(self, on_response: Callable[[], None] | None = None, preceding_bytes: int = 0) -> None:
        """Sends PINGREQ. Its response shows that everything sent before it has arrived.

        `preceding_bytes` were sent at QoS 0, and count against the window until then.
        """
        self._pings.append((key := object(), on_response))
        self.channel.send(Packet(packets.PINGREQ))
        self.window.add(key, 2 + preceding_bytes)
        self.update_timer()

    def update_timer(self) -> None:
        """Schedules the next timeout check or keep-alive. Call it after adding to the window."""
        if not self.closed:
            self._timer.set(min(self.window.deadline, self.next_ping_at))

    def take_byte_count(self) -> int:
        """The billed bytes since the last call. On a system that does not count them, the MQTT bytes."""
        before = self.counted_bytes
        mqtt_bytes = self._received_bytes + self.channel.written + self.channel.backlog
        self.counted_bytes = max(before, self._transport.billed_bytes, mqtt_bytes)
        return self.counted_bytes - before

    def close(self) -> None:
        """Sends DISCONNECT and closes, so that the broker does not publish the will."""
        if self.open:
            self.channel.send(Disconnect())
        self.end(None)

    def end(self, failure: Failure | None) -> None:
        """Closes without DISCONNECT, once the output has left."""
        if not self.closed:
            self.closed = True
            self._timer.discard()
            self.channel.close()
            self._on_close(self, failure)

    def _handle(self, packet: Packet) -> None:
        if isinstance(packet, Disconnect):
            self._handle_disconnect(packet)
        elif isinstance(packet, Connack) == self.open:
            raise ProtocolError(reasons.PROTOCOL_ERROR, "CONNACK must come first, and once")
        elif isinstance(packet, Connack):
            self._handle_connack(packet)
        elif packet.kind != packets.PINGRESP:
            self._handler.on_packet(self, packet)
        elif self._pings:
            key, on_response = self._pings.popleft()
            self.window.acknowledge(key)
            if on_response is not None:
                on_response()

    def _handle_connack(self, connack: Connack) -> None:
        offered, limits, reason = connack.properties, self._limits, connack.reason
        self.window.acknowledge("connect")
        if reason >= reasons.FAILURE:
            kind: FailureKind = (
                "credentials" if reason in _CREDENTIALS else "busy" if reason in _BUSY else "protocol"
            )
            self._handler.on_connect_refused(reason)
            self.end(Failure(kind, f"the cloud refused the connection: {_explain(connack)}", reason))
            return
        self.opened_at = self._clock.now
        self.keep_alive_s = offered.number(props.SERVER_KEEP_ALIVE, 0) or self.keep_alive_s  # [MQTT-3.2.2-21]
        self.maximum_qos = min(self.maximum_qos, offered.number(props.MAXIMUM_QOS, 2))
        self.receive_maximum = min(self.receive_maximum, offered.number(props.RECEIVE_MAXIMUM, 65_535))
        if limits.publishes_a_second is not None:
            # A reconnect resends everything in flight at once, and that burst must stay under the rate limit.
            self.receive_maximum = min(self.receive_maximum, max(1, int(MARGIN * limits.publishes_a_second)))
        self.alias_maximum = offered.number(props.TOPIC_ALIAS_MAXIMUM, 0)
        self.retain_available = offered.number(props.RETAIN_AVAILABLE, 1) == 1
        self.wildcards_available = offered.number(props.WILDCARD_SUBSCRIPTION_AVAILABLE, 1) == 1
        self.sharing_available = offered.number(props.SHARED_SUBSCRIPTION_AVAILABLE, 1) == 1
        self.channel.receive_maximum = self.receive_maximum
        self.channel.maximum_packet_size = min(
            limits.maximum_packet_size, offered.number(props.MAXIMUM_PACKET_SIZE, MAX_PACKET_SIZE)
        )
        self.update_timer()
        self._on_open(self, connack.session_present)

    def _handle_disconnect(self, disconnect: Disconnect) -> None:
        reason, text = disconnect.reason, f"the cloud closed the connection: {_explain(disconnect)}"
        if reason == reasons.SESSION_TAKEN_OVER:
            self.made_progress = False  # Back off, or the two clients would keep disconnecting each other.
            text += f". Does something else connect as {self._options.client_id!r}?"
        kind: FailureKind = "network" if reason in _NETWORK else "busy" if reason in _BUSY else "protocol"
        self.channel.abandon()
        self.end(Failure(kind, text, reason))

    def _check_deadlines(self) -> None:
        now = self._clock.now + 0.001  # Allows for rounding in the timer.
        if now >= self.window.deadline:
            self.timed_out = True
            self.lost(f"no answer came in {RESPONSE_TIMEOUT_S:g} s")
        elif now >= self.next_ping_at:
            self.ping()
        else:
            self.update_timer()


def explain(reason: int, detail: str | None) -> str:
    """A reason code in words, followed by the broker's Reason String if it gave one."""
    return reasons.describe(reason) + (f" ({detail[:200]})" if detail else "")


def _explain(packet: Connack | Disconnect) -> str:
    return explain(packet.reason, packet.properties.text(props.REASON_STRING))
