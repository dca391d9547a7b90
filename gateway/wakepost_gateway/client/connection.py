"""One connection to the cloud, from dialling to its end. The host reports to it, each time inside a turn."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from wakepost_gateway.client.rate_limiter import MARGIN
from wakepost_gateway.client.status import Failure, FailureKind
from wakepost_gateway.client.window import PATIENCE_S, Window
from wakepost_gateway.config.urls import Address
from wakepost_gateway.delivery.channel import Channel, Transport
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import reason_string
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, NEVER, V5, Connack, Connect, Disconnect, Packet
from wakepost_gateway.mqtt.reasons import ProtocolError

if TYPE_CHECKING:
    from wakepost_gateway.client.reconnector import Reconnector

Dial = Callable[
    ["ClientConnection"], Transport
]  # Returns at once. The transport may be closed before it has connected.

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
_ROUTINE = (
    reasons.SUCCESS,
    reasons.SERVER_SHUTTING_DOWN,
    reasons.KEEP_ALIVE_TIMEOUT,
    reasons.MAXIMUM_CONNECT_TIME,
)


class ClientConnection:
    def __init__(self, reconnector: "Reconnector", address: Address, dial: Dial) -> None:
        services, limits = reconnector.services, reconnector.limits
        self._link = reconnector
        self._clock = services.clock
        self._decoder = Decoder(
            reconnector.version, reconnector.incoming_size if reconnector.version == V5 else MAX_PACKET_SIZE
        )
        self._pings: deque[tuple[object, Callable[[], None] | None]] = deque()
        self._received = self._billed = 0
        self._timer = services.timers.new(self._watch)
        self.address = address
        self.window = Window(services.clock)
        self.opened_at = NEVER
        self.useful = False  # Whether it got any work done, so that the next need not back off.
        self.timed_out = False
        self.over = False

        # The terms. CONNACK may tighten them.
        shortest_s, longest_s = limits.keep_alive_s
        self.keep_alive_s = min(max(int(reconnector.settings.keep_alive), shortest_s), longest_s)
        self.maximum_qos = limits.maximum_qos
        self.receive_maximum = limits.receive_maximum
        self.alias_maximum = 0
        self.retain_available = self.wildcards_available = True

        self.window.sent("dial", 0)
        self.arm()
        self.channel = Channel(services.flush_queue, dial(self), reconnector.client.refill)
        self.channel.version = reconnector.version

    @property
    def open(self) -> bool:
        return self.opened_at != NEVER and not self.over

    def connected(self, password: bytes | None = None) -> None:
        if self.over:
            return
        reconnector = self._link
        connect = Connect(
            reconnector.client_id,
            False,
            self.keep_alive_s,
            None,
            None,
            reconnector.settings.username,
            password,
        )
        expiry_s = min(int(reconnector.settings.session_expiry), reconnector.limits.session_expiry_s)
        connect.properties.add(props.SESSION_EXPIRY, expiry_s)
        connect.properties.add(props.MAXIMUM_PACKET_SIZE, reconnector.incoming_size)
        reconnector.client.introduce(self, connect)
        self.window.forget("dial")
        self.ask("connect", connect)

    def receive(self, data: bytes) -> None:
        if self.over:
            return
        self._received += len(data)
        self._decoder.feed(data)
        try:
            packet = self._decoder.next()
            if packet is None:  # A long packet is coming down, and holds up the answers behind it.
                self.window.excuse()
            while packet is not None:
                self._handle(packet)
                packet = None if self.over else self._decoder.next()
        except ProtocolError as error:
            self.channel.send(Disconnect(error.reason_code, reason_string(error.detail)))
            self.end(Failure("protocol", f"the cloud broke the protocol: {error.detail}", error.reason_code))
        self._link.client.refill()

    def lost(self, cause: str, kind: FailureKind = "network") -> None:
        """The dial has failed, or the transport has closed."""
        if not self.over:
            self.channel.abandon()
            self.end(Failure(kind, cause))

    def ask(self, key: object, packet: Packet) -> None:
        """Sends a packet whose answer must come in time, and be reported to `window.answered`."""
        before = self.channel.backlog
        self.channel.send(packet)
        self.window.sent(key, self.channel.backlog - before)
        self.arm()

    def ping(self, then: Callable[[], None] | None = None, behind: int = 0) -> None:
        """The answer shows that all sent before has arrived. `behind` counts bytes that nothing else answers."""
        self._pings.append((key := object(), then))
        self.channel.send(Packet(packets.PINGREQ))
        self.window.sent(key, 2 + behind)
        self.arm()

    def arm(self) -> None:
        """Call after adding to the window."""
        ping_at = self.window.sent_at + MARGIN * self.keep_alive_s if self.open else NEVER
        if not self.over:
            self._timer.set(min(self.window.deadline, ping_at))

    def bill(self) -> int:
        """The bytes, both ways, since this was last asked."""
        before, self._billed = self._billed, self._received + self.channel.written + self.channel.backlog
        return self._billed - before

    def close(self) -> None:
        """Leaves in good order, so that no will is published."""
        if self.open:
            self.channel.send(Disconnect())
        self.end(None)

    def end(self, failure: Failure | None) -> None:
        if not self.over:
            self.over = True
            self._timer.discard()
            self.channel.close()
            self._link.ended(self, failure)

    def _handle(self, packet: Packet) -> None:
        if isinstance(packet, Disconnect):
            self._dismissed(packet)
        elif isinstance(packet, Connack) == self.open:
            raise ProtocolError(reasons.PROTOCOL_ERROR, "CONNACK must come first, and once")
        elif isinstance(packet, Connack):
            self._answered(packet)
        elif packet.kind != packets.PINGRESP:
            self._link.client.handle(self, packet)
        elif self._pings:
            key, then = self._pings.popleft()
            self.window.answered(key)
            if then is not None:
                then()

    def _answered(self, connack: Connack) -> None:
        told, limits, reason = connack.properties, self._link.limits, connack.reason
        self.window.answered("connect")
        if reason >= reasons.FAILURE:
            kind: FailureKind = (
                "credentials" if reason in _CREDENTIALS else "busy" if reason in _BUSY else "protocol"
            )
            self._link.client.turned_away(reason)
            self.end(Failure(kind, f"the cloud refused the connection: {_explain(connack)}", reason))
            return
        self.opened_at = self._clock.now
        self.keep_alive_s = told.number(props.SERVER_KEEP_ALIVE, 0) or self.keep_alive_s  # [MQTT-3.2.2-21]
        self.maximum_qos = min(self.maximum_qos, told.number(props.MAXIMUM_QOS, 2))
        self.receive_maximum = min(self.receive_maximum, told.number(props.RECEIVE_MAXIMUM, 65_535))
        if limits.publishes_a_second is not None:  # All that was in flight goes again at once on a reconnect.
            self.receive_maximum = min(self.receive_maximum, max(1, int(MARGIN * limits.publishes_a_second)))
        self.alias_maximum = told.number(props.TOPIC_ALIAS_MAXIMUM, 0)
        self.retain_available = told.number(props.RETAIN_AVAILABLE, 1) == 1
        self.wildcards_available = told.number(props.WILDCARD_SUBSCRIPTION_AVAILABLE, 1) == 1
        self.channel.receive_maximum = self.receive_maximum
        self.channel.maximum_packet_size = min(
            limits.maximum_packet_size, told.number(props.MAXIMUM_PACKET_SIZE, MAX_PACKET_SIZE)
        )
        self.arm()
        self._link.opened(self, connack)

    def _dismissed(self, disconnect: Disconnect) -> None:
        reason, text = disconnect.reason, f"the cloud closed the connection: {_explain(disconnect)}"
        if reason == reasons.SESSION_TAKEN_OVER:
            self.useful = False
            text += f". Does something else connect as {self._link.client_id!r}?"
        kind: FailureKind = "network" if reason in _ROUTINE else "busy" if reason in _BUSY else "protocol"
        self.channel.abandon()
        self.end(Failure(kind, text, reason))

    def _watch(self) -> None:
        if self._clock.now + 0.001 >= self.window.deadline:
            self.timed_out = True
            self.lost(f"no answer came in {PATIENCE_S:g} s")
        elif self.open and self._clock.now + 0.001 >= self.window.sent_at + MARGIN * self.keep_alive_s:
            self.ping()
        else:
            self.arm()


def explain(reason: int, detail: str | None) -> str:
    return reasons.describe(reason) + (f" ({detail[:200]})" if detail else "")


def _explain(packet: Connack | Disconnect) -> str:
    return explain(packet.reason, packet.properties.text(props.REASON_STRING))
