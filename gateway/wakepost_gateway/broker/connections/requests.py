"""What a connected client asks for: publishing, acknowledging, subscribing and leaving."""

from typing import TYPE_CHECKING

from wakepost_gateway.broker.checks import check_message
from wakepost_gateway.broker.connections.handshake import check_available
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt.aliases import IncomingAliases
from wakepost_gateway.mqtt.packets import Ack, Disconnect, Packet, Publish, Suback, Subscribe, Unsubscribe
from wakepost_gateway.mqtt.properties import SESSION_EXPIRY
from wakepost_gateway.mqtt.reasons import PROTOCOL_ERROR, ProtocolError, Refusal
from wakepost_gateway.mqtt.topics import SHARE, check_filter

if TYPE_CHECKING:
    from wakepost_gateway.broker.broker import Broker


class Requests:
    def __init__(self, broker: "Broker", session: Session, channel: Channel, explains: bool) -> None:
        self._broker = broker
        self.session = session
        self._channel = channel
        self._explains = explains  # Whether acknowledgements may carry a reason string [MQTT-3.1.2-29].
        limits = broker.limits
        self._aliases = IncomingAliases(limits.topic_alias_maximum)
        self._restricted: bool = limits.maximum_qos < 2 or not limits.retain_available
        self._receive_maximum: int = limits.receive_maximum
        # The client's messages in flight: those at QoS 1 since we last wrote to it, and those at QoS 2.
        self._unanswered = 0
        self._written = 0
        self._unreleased = 0

    def handle(self, packet: Packet) -> None:
        if isinstance(packet, Publish):
            self._publish(packet)
        elif isinstance(packet, Ack):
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
            self.session.refill()  # So that PINGRESP tells a device that nothing more waits for it.
            self._channel.send(Packet(packets.PINGRESP))
        else:
            raise ProtocolError(PROTOCOL_ERROR, f"only a server sends packet type {packet.kind}")

    def disconnect(self, packet: Disconnect) -> None:
        session = self.session
        expiry_s = packet.properties.number(SESSION_EXPIRY, session.expiry_s)
        if expiry_s and not session.expiry_s:
            raise ProtocolError(
                PROTOCOL_ERROR, "DISCONNECT cannot give a session expiry where CONNECT gave none"
            )
        session.expiry_s = min(expiry_s, int(self._broker.limits.maximum_session_expiry))
        if packet.reason == reasons.SUCCESS:  # [MQTT-3.14.4-3]
            session.will = None
        elif packet.reason >= reasons.FAILURE:
            self._broker.services.events.emit(
                "disconnect", "the client left", session.client_id, packet.reason
            )

    def _publish(self, publish: Publish) -> None:
        broker, session, message = self._broker, self.session, publish.message
        if publish.subscription_ids:  # [MQTT-3.3.4-6]
            raise ProtocolError(PROTOCOL_ERROR, "a client's PUBLISH cannot carry a subscription identifier")
        if publish.alias:
            self._aliases.resolve(publish)
        if self._restricted:
            check_message(message, broker.limits)
        if publish.expiry_s != packets.NO_EXPIRY:
            message.expires_at = broker.services.clock.now + publish.expiry_s
        reason, detail = reasons.SUCCESS, ""
        if not session.flow.inbound.is_repeat(publish):
            if publish.qos:
                self._check_quota()
            try:
                session.flow.inbound.expect(publish)
                reason = broker.publish(message, session.identity, session)
            except Refusal as refusal:
                if publish.qos and self._channel.version != packets.V5:
                    raise  # MQTT 3.1.1 can refuse only by closing.
                reason, detail = refusal.reason_code, self._report(refusal)
            if publish.qos == 2 and reason < reasons.FAILURE:
                self._unreleased += 1
            elif publish.qos:
                self._unanswered += 1
        if publish.qos:
            session.flow.inbound.answer(self._channel, publish, reason, detail)

    def _check_quota(self) -> None:
        if self._written != self._channel.written:
            self._written, self._unanswered = self._channel.written, 0
        if (
            self._unanswered + self._unreleased >= self._receive_maximum
            and self._channel.version == packets.V5
        ):
            detail = f"more than {self._receive_maximum} messages are in flight"
            raise ProtocolError(reasons.RECEIVE_MAXIMUM_EXCEEDED, detail)  # [MQTT-3.3.4-7]

    def _subscribe(self, subscribe: Subscribe) -> None:
        for each in subscribe.subscriptions:
            check_filter(each.topic_filter)
            if self._channel.version == packets.V5:  # It was told in CONNACK, so this is a protocol error.
                check_available(each.topic_filter, self._broker.limits)
            if each.no_local and each.topic_filter.startswith(SHARE):  # [MQTT-3.8.3-4]
                raise ProtocolError(PROTOCOL_ERROR, "a shared subscription cannot have No Local")
            if each.identifier and not self._broker.limits.subscription_identifier_available:
                detail = "subscription identifiers are turned off"
                raise ProtocolError(reasons.SUBSCRIPTION_IDENTIFIERS_NOT_SUPPORTED, detail)
        suback = Suback(packets.SUBACK, subscribe.packet_id, [])
        for each in subscribe.subscriptions:
            try:
                self.session.subscriptions.subscribe(each)
                suback.reasons.append(each.qos)
            except Refusal as refusal:
                suback.reasons.append(refusal.reason_code)
                suback.detail = self._report(refusal)
        self._confirm(suback)
        self.session.refill()

    def _unsubscribe(self, unsubscribe: Unsubscribe) -> None:
        for topic_filter in unsubscribe.topic_filters:
            check_filter(topic_filter)
        codes = [self.session.subscriptions.unsubscribe(each) for each in unsubscribe.topic_filters]
        self._confirm(Suback(packets.UNSUBACK, unsubscribe.packet_id, codes))

    def _confirm(self, suback: Suback) -> None:
        if self.session.durable and min(suback.reasons) < reasons.FAILURE:
            self._channel.wait_for(self._broker.services.journal.require())
        if not self._channel.send(suback):
            suback.detail = ""
            self._channel.send(suback)

    def _report(self, refusal: Refusal) -> str:
        """Tells the operator, and returns what to tell the client."""
        self._broker.services.events.emit(
            "refusal", refusal.detail, self.session.client_id, refusal.reason_code
        )
        return refusal.detail if self._explains else ""
