"""Receives commands and config from the cloud. Each is on disk before it is acknowledged, and takes effect once."""

from collections.abc import Callable
from functools import partial

from wakepost_gateway.bridge.meter import FRAMING_BYTES, Meter
from wakepost_gateway.bridge.records import APPLIED, RECEIPTS, RefusedRecord, digest
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.bridge.spool.refused import RefusedStore
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.delivery.inbound import Inbound
from wakepost_gateway.delivery.records import message_record
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NO_EXPIRY, Message, Publish
from wakepost_gateway.mqtt.reasons import ProtocolError, Refusal
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import UNRELEASED


class Downlink:
    """Publishes the cloud's messages on the local broker, and drops duplicates.

    The cloud resends a QoS 1 message if our PUBACK is lost. So the message's packet identifier and digest are stored
    as a receipt, until a ping shows that the PUBACK has arrived.
    """

    def __init__(
        self,
        services: Services,
        types: TypeTable,
        remap: Remap,
        meter: Meter,
        refused: RefusedStore,
        publish: Callable[[Message], object],
        has_room: Callable[[Message], bool],
    ) -> None:
        self._services = services
        self._journal = services.journal
        self._types = types
        self._remap = remap
        self._meter = meter
        self._refused = refused
        self._publish = publish
        self._has_room = has_room
        self.inbound = Inbound(services.journal, "bridge")
        if packet_ids := UNRELEASED.get(services.journal, "bridge"):
            self.inbound.restore(packet_ids)
        self._receipts = RECEIPTS.get(services.journal) or {}
        self._receipts_since_ping: dict[int, bytes] = {}

    def on_session_lost(self) -> None:
        """A new session reuses packet identifiers, so the old ones must not mark its messages as duplicates."""
        self.inbound.clear()
        self._delete_receipts(dict(self._receipts))

    def receive(self, connection: ClientConnection, publish: Publish) -> None:
        if publish.alias:
            raise ProtocolError(reasons.TOPIC_ALIAS_INVALID, "no topic aliases were offered")
        message, message_digest = publish.message, digest(publish.message)
        duplicate = self.inbound.is_duplicate(publish) or (
            publish.qos == 1 and publish.duplicate and self._receipts.get(publish.packet_id) == message_digest
        )
        topic = self._remap.down(message.topic)
        message_type = None if topic is None else self._types.type_of(topic)
        self.inbound.hold_until_committed(publish)
        # Only downward types are published locally, so that nothing loops even if the cloud ignores No Local.
        if topic is not None and message_type is not None and message_type.way == "down":
            self._meter.add_packet(message_type.name, message.size + FRAMING_BYTES)
            if not duplicate and self._record_if_new(publish, message_type, message_digest):
                message.topic, message.retain = topic, False
                if publish.expiry_s != NO_EXPIRY:
                    message.expires_at = self._services.clock.now + publish.expiry_s
                self.deliver(message, message_type.name)
            if publish.qos == 1:
                self._receipts[publish.packet_id] = self._receipts_since_ping[publish.packet_id] = (
                    message_digest
                )
                self._journal.touch(self)
        if publish.qos:
            message.batch = self._journal.require()
            self.inbound.acknowledge(connection.channel, publish)

    def deliver(self, message: Message, type_name: str) -> bool:
        """Publishes a message locally. If the broker refuses it, this sets it aside and returns False.

        The refusal is not passed on: the cloud would discard the message, and some clouds would close the connection.
        """
        try:
            self._publish(message)
        except Refusal as refusal:
            reason, text = refusal.reason_code, f"the gateway refuses it: {refusal.detail}"
            if self._has_room(message):
                self._refused.add(
                    RefusedRecord(
                        type=type_name,
                        message=message_record(message),
                        pack_count=0,
                        latest_only=False,
                        downward=True,
                        reason=reason,
                        text=text,
                        refused_at=self._services.clock.now,
                    )
                )
            else:
                self._services.events.emit(
                    "drop", f"dropped a message to {message.topic!r}: {text}", "", reason
                )
                self._meter.counters(type_name).dropped += 1
            return False
        self._meter.counters(type_name).delivered += 1
        return True

    def confirm_acks(self, connection: ClientConnection) -> None:
        """Sends a ping after the latest PUBACKs. Its response shows that they arrived, and deletes their receipts."""
        if self._receipts_since_ping:
            connection.ping(partial(self._delete_receipts, self._receipts_since_ping))
            self._receipts_since_ping = {}

    def save(self) -> None:
        RECEIPTS.put(self._journal, "", self._receipts)

    def _record_if_new(self, publish: Publish, message_type: MessageType, message_digest: bytes) -> bool:
        """Returns whether to apply a message. For a retained type, it also records the message as applied.

        The retain flag means that the cloud is replaying an old message to a new subscription. A replayed command is
        never applied. A replayed config is applied only once, or it would undo a later change made on the gateway.
        """
        if not message_type.retain:
            return not publish.retain
        topic = publish.message.topic
        if publish.retain and APPLIED.get(self._journal, topic) == message_digest:
            return False
        if publish.message.payload:
            APPLIED.put(self._journal, topic, message_digest)
        else:
            APPLIED.delete(self._journal, topic)
        return True

    def _delete_receipts(self, receipts: dict[int, bytes]) -> None:
        for packet_id, message_digest in receipts.items():
            if self._receipts.get(packet_id) == message_digest:
                del self._receipts[packet_id]
                self._journal.touch(self)
