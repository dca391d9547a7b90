"""Commands and config from the cloud. Each is on disk before it is acknowledged, and takes effect once."""

from collections.abc import Callable
from functools import partial

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import RECEIPTS, RefusedRecord
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.bridge.spool.backlogs import digest
from wakepost_gateway.bridge.spool.refused import Refused
from wakepost_gateway.bridge.uplink.builder import FRAMING_BYTES
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.delivery.inbound import Inbound
from wakepost_gateway.delivery.log import message_record
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NO_EXPIRY, Message, Publish
from wakepost_gateway.mqtt.reasons import ProtocolError, Refusal
from wakepost_gateway.services import Services

RECEIPTS_KEY = "bridge/receipts"


class Downlink:
    def __init__(
        self,
        services: Services,
        types: TypeTable,
        remap: Remap,
        meter: Meter,
        refused: Refused,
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
        if data := services.journal.get("inbound/bridge"):
            self.inbound.restore(data)
        # QoS 1 messages whose PUBACK may not have arrived, and which may therefore come again.
        self._receipts = RECEIPTS.decode(services.journal.get(RECEIPTS_KEY) or RECEIPTS.encode({}))
        self._unconfirmed: dict[int, bytes] = {}

    def start_over(self) -> None:
        self.inbound.forget()
        self._confirm(dict(self._receipts))

    def receive(self, connection: ClientConnection, publish: Publish) -> None:
        if publish.alias:
            raise ProtocolError(reasons.TOPIC_ALIAS_INVALID, "no topic aliases were offered")
        fingerprint = digest(publish.message)
        repeat = self.inbound.is_repeat(publish) or (
            publish.qos == 1 and publish.duplicate and self._receipts.get(publish.packet_id) == fingerprint
        )
        topic = self._remap.down(publish.message.topic)
        kind = None if topic is None else self._types.type_of(topic)
        self.inbound.expect(publish)
        # All else is dropped, so that nothing loops even where the cloud ignores No Local.
        if topic is not None and kind is not None and kind.way == "down":
            self._meter.charge(kind.name, publish.message.size + FRAMING_BYTES)
            if not repeat and self._is_news(publish, kind, fingerprint):
                publish.message.topic, publish.message.retain = topic, False
                if publish.expiry_s != NO_EXPIRY:
                    publish.message.expires_at = self._services.clock.now + publish.expiry_s
                self.deliver(publish.message, kind.name)
            if publish.qos == 1:
                self._receipts[publish.packet_id] = self._unconfirmed[publish.packet_id] = fingerprint
                self._journal.touch(self)
        if publish.qos:
            publish.message.batch = self._journal.require()
            self.inbound.answer(connection.channel, publish)

    def deliver(self, message: Message, name: str) -> None:
        """What the broker refuses is set aside: no cloud would keep it, and some close on a negative answer."""
        try:
            self._publish(message)
        except Refusal as refusal:
            reason, text = refusal.reason_code, f"the gateway refuses it: {refusal.detail}"
            if self._has_room(message):
                now = self._services.clock.now
                self._refused.add(
                    RefusedRecord(name, message_record(message), 0, False, True, reason, text, now)
                )
            else:
                self._services.events.emit(
                    "drop", f"dropped a message to {message.topic!r}: {text}", "", reason
                )
                self._meter.tally(name).dropped += 1
        else:
            self._meter.tally(name).delivered += 1

    def follow_up(self, connection: ClientConnection) -> None:
        """A ping behind the acknowledgements shows when they have arrived."""
        if self._unconfirmed:
            connection.ping(partial(self._confirm, self._unconfirmed))
            self._unconfirmed = {}

    def save(self) -> None:
        self._journal.put(RECEIPTS_KEY, RECEIPTS.encode(self._receipts))

    def _is_news(self, publish: Publish, kind: MessageType, fingerprint: bytes) -> bool:
        """The retain flag marks a replay to a new subscription. It must not undo a later change made on the gateway."""
        if not kind.retain:
            return not publish.retain
        key = f"bridge/applied/{publish.message.topic}"
        if publish.retain and self._journal.get(key) == fingerprint:
            return False
        if publish.message.payload:
            self._journal.put(key, fingerprint)
        else:
            self._journal.delete(key)
        return True

    def _confirm(self, receipts: dict[int, bytes]) -> None:
        for packet_id, fingerprint in receipts.items():
            if self._receipts.get(packet_id) == fingerprint:
                del self._receipts[packet_id]
                self._journal.touch(self)
