"""Handles the packets that a client sends once it has been accepted, from PUBLISH to DISCONNECT."""

from typing import Final

from mypy_extensions import i64

from wakepost_gateway.broker.auth.identity import DeviceIdentity
from wakepost_gateway.broker.checks import check_filter_supported, check_message
from wakepost_gateway.broker.connections.context import ConnectionContext
from wakepost_gateway.broker.connections.update_topic import UPDATE_TOPIC
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.config.units import plural
from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt.aliases import IncomingAliases
from wakepost_gateway.mqtt.packets import (
    Ack,
    Connect,
    Disconnect,
    Packet,
    Publish,
    Suback,
    Subscribe,
    Unsubscribe,
)
from wakepost_gateway.mqtt.properties import REQUEST_PROBLEM_INFORMATION, SESSION_EXPIRY
from wakepost_gateway.mqtt.reasons import PROTOCOL_ERROR, ProtocolError, Refusal
from wakepost_gateway.mqtt.topics import SHARE, check_filter

MAX_ATTACHMENT_BYTES: Final = 32_768


class PacketHandler:
    """Its methods raise `ProtocolError` when the connection must close."""

    def __init__(
        self, context: ConnectionContext, session: Session, channel: Channel, connect: Connect
    ) -> None:
        self._services = context.services
        self._limits = limits = context.limits
        self._publisher = context.publisher
        self._update_topic = context.update_topic
        self._attachment = b""  # See `_on_update_message`.
        self.session = session
        self._channel = channel
        # [MQTT-3.1.2-29]
        self._wants_reason_strings = connect.properties.number(REQUEST_PROBLEM_INFORMATION, 1) == 1
        self._is_bridge = connect.is_bridge
        self._aliases = IncomingAliases(limits.topic_alias_maximum)
        self._qos_or_retain_limited: bool = limits.maximum_qos < 2 or not limits.retain_available
        self._receive_maximum: i64 = limits.receive_maximum
        # The client's messages that count against the Receive Maximum:
        # QoS 1 or refused, and received since the channel last wrote to the client.
        self._unacknowledged: i64 = 0
        self._unreleased: i64 = 0  # QoS 2, and waiting for PUBREL.
        self._bytes_written = 0  # The channel's total when `_unacknowledged` was last reset.

    @property
    def memory_bytes(self) -> int:
        return self._aliases.memory_bytes + len(self._attachment)

    def handle(self, packet: Packet) -> None:
        if isinstance(packet, Publish):
            self._publish(packet)
        elif isinstance(packet, Ack):
            if packet.reason:
                is_first_ack = packet.kind in (packets.PUBACK, packets.PUBREC)
                _check_reason(
                    packet.reason,
                    reasons.IN_PUBACK_OR_PUBREC if is_first_ack else reasons.IN_PUBREL_OR_PUBCOMP,
                )
            if packet.kind == packets.PUBREL:
                self._unreleased = max(0, self._unreleased - 1)
                self.session.flow.inbound.release(self._channel, packet.packet_id)
            else:
                self.session.flow.outbound.acknowledge(packet)
        elif isinstance(packet, Subscribe):
            self._subscribe(packet)
        elif isinstance(packet, Unsubscribe):
            self._unsubscribe(packet)
        elif packet.kind == packets.PINGREQ:
            self.session.send_pending()  # A device takes PINGRESP to mean that nothing more is waiting for it.
            self._channel.send(Packet(packets.PINGRESP))
        else:
            raise ProtocolError(PROTOCOL_ERROR, f"only a server sends packet type {packet.kind}")

    def handle_disconnect(self, packet: Disconnect) -> None:
        _check_reason(packet.reason, reasons.IN_DISCONNECT)
        session = self.session
        expiry_s = packet.properties.number(SESSION_EXPIRY, session.expiry_s)
        if expiry_s and not session.expiry_s:
            detail = "DISCONNECT cannot give a session expiry where CONNECT gave none"
            raise ProtocolError(PROTOCOL_ERROR, detail)
        session.expiry_s = min(expiry_s, int(self._limits.maximum_session_expiry))
        if packet.reason == reasons.SUCCESS:  # [MQTT-3.14.4-3]
            session.will = None
        elif packet.reason >= reasons.FAILURE:
            self._services.events.emit("disconnect", "the client left", session.client_id, packet.reason)

    def _publish(self, publish: Publish) -> None:
        session, message = self.session, publish.message
        if len(publish.subscription_ids):  # [MQTT-3.3.4-6]
            raise ProtocolError(PROTOCOL_ERROR, "a client's PUBLISH cannot carry a subscription identifier")
        if publish.alias:
            self._aliases.resolve(publish)
        if not publish.qos and message.topic == UPDATE_TOPIC and isinstance(session.identity, DeviceIdentity):
            self._on_update_message(message.payload)
            return
        if self._qos_or_retain_limited:
            check_message(message, self._limits)
        if publish.expiry_s != packets.NO_EXPIRY:
            message.expires_at = self._services.clock.now + publish.expiry_s
        reason, detail = reasons.SUCCESS, ""
        if not session.flow.inbound.is_duplicate(publish):
            if publish.qos:
                self._check_receive_maximum()
            try:
                if publish.qos == 2:
                    session.flow.inbound.check_room()
                session.flow.inbound.hold_until_committed(publish)
                reason = self._publisher.publish(message, session.identity, session)
            except Refusal as refusal:
                if self._channel.version != packets.V5:
                    self._refuse_without_reason_code(publish, refusal)
                reason, detail = refusal.reason_code, self._log_refusal(refusal)
            if publish.qos == 2 and reason < reasons.FAILURE:
                self._unreleased += 1
            elif publish.qos:
                self._unacknowledged += 1
        if publish.qos:
            session.flow.inbound.acknowledge(self._channel, publish, reason, detail)

    def _refuse_without_reason_code(self, publish: Publish, refusal: Refusal) -> None:
        """Before MQTT 5, only closing the connection refuses a message, and the client then resends it.

        That suits a refusal that will pass. Any other would block the client's later messages for ever, so such a
        message is acknowledged, and the operator is told instead.
        """
        if refusal.reason_code == reasons.QUOTA_EXCEEDED:
            if publish.qos:
                raise refusal
            return
        identity, client_id = self.session.identity, self.session.client_id
        login = identity.owner if identity.has_account else "a client with no account"

        def describe(total: int) -> str:
            return (
                f"Dropped {plural(total, 'message')} from {login}, whose MQTT version cannot be told so. "
                f"The latest, from {client_id[:100]!r}: {refusal.detail}"
            )

        device = identity.name if isinstance(identity, DeviceIdentity) else ""
        self._services.problems.add(f"refused/{login}", "warning", 1, describe, device)

    def _on_update_message(self, payload: bytes) -> None:
        """A device sends what is too large for its buffer in pieces, each behind a `+`, ahead of its next message."""
        if payload.startswith(b"+"):
            self._attachment += payload[1:]
            if len(self._attachment) > MAX_ATTACHMENT_BYTES:
                detail = f"a device's description may have at most {MAX_ATTACHMENT_BYTES} bytes"
                raise ProtocolError(reasons.QUOTA_EXCEEDED, detail)
        else:
            attachment, self._attachment = self._attachment, b""
            self._update_topic.answer(self.session, attachment, payload)

    def _check_receive_maximum(self) -> None:
        if self._bytes_written != self._channel.written:  # Assume that this output held the acknowledgements.
            self._bytes_written, self._unacknowledged = self._channel.written, 0
        in_flight = self._unacknowledged + self._unreleased
        if in_flight >= self._receive_maximum and self._channel.version == packets.V5:
            detail = f"more than {self._receive_maximum} messages are in flight"
            raise ProtocolError(reasons.RECEIVE_MAXIMUM_EXCEEDED, detail)  # [MQTT-3.3.4-7]

    def _subscribe(self, subscribe: Subscribe) -> None:
        for each in subscribe.subscriptions:
            check_filter(each.topic_filter)
            # CONNACK told an MQTT 5 client which features are off, so using one closes its connection.
            if self._channel.version == packets.V5:
                check_filter_supported(each.topic_filter, self._limits)
            if each.no_local and each.topic_filter.startswith(SHARE):  # [MQTT-3.8.3-4]
                raise ProtocolError(PROTOCOL_ERROR, "a shared subscription cannot have No Local")
            if each.identifier and not self._limits.subscription_identifier_available:
                detail = "subscription identifiers are turned off"
                raise ProtocolError(reasons.SUBSCRIPTION_IDENTIFIERS_NOT_SUPPORTED, detail)
        suback = Suback(packets.SUBACK, subscribe.packet_id, [])
        for each in subscribe.subscriptions:
            # Before MQTT 5 a bridge cannot ask for these, which stop loops and keep messages retained.
            if self._is_bridge:
                each.no_local, each.retain_as_published = not each.topic_filter.startswith(SHARE), True
            try:
                self.session.subscriptions.subscribe(each, self.session.identity)
                suback.reasons.append(each.qos)
            except Refusal as refusal:
                suback.reasons.append(refusal.reason_code)
                suback.detail = self._log_refusal(refusal)
        self._send_suback(suback)
        self.session.send_pending()

    def _unsubscribe(self, unsubscribe: Unsubscribe) -> None:
        for topic_filter in unsubscribe.topic_filters:
            check_filter(topic_filter)
        codes = [self.session.subscriptions.unsubscribe(each) for each in unsubscribe.topic_filters]
        self._send_suback(Suback(packets.UNSUBACK, unsubscribe.packet_id, codes))

    def _send_suback(self, suback: Suback) -> None:
        """Sends SUBACK or UNSUBACK. For a durable session, it is held until the change is committed."""
        if self.session.durable and min(suback.reasons) < reasons.FAILURE:
            self._channel.wait_for(self._services.journal.require())
        if not self._channel.send(suback):  # It is too large for the client, so drop the reason string.
            suback.detail = ""
            self._channel.send(suback)

    def _log_refusal(self, refusal: Refusal) -> str:
        """Logs a refusal, and returns the reason string to send to the client."""
        self._services.events.emit("refusal", refusal.detail, self.session.client_id, refusal.reason_code)
        return refusal.detail if self._wants_reason_strings else ""


def _check_reason(reason: int, allowed: frozenset[int]) -> None:
    """[MQTT-3.4.2-1], [MQTT-3.5.2-1], [MQTT-3.6.2-1], [MQTT-3.7.2-1], [MQTT-3.14.2-1]"""
    if reason not in allowed:
        raise ProtocolError(
            PROTOCOL_ERROR, f"0x{reason:02X} is not a reason code that a client may send in this packet"
        )
