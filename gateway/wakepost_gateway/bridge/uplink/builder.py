"""Takes messages from their lane, and gives them their form for the cloud: remapped, and singly or as a pack."""

from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.packs import Entry, Pack
from wakepost_gateway.bridge.records import UplinkMetadata
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.bridge.spool.backlogs import MAX_PEEKED_BYTES, Backlog, arrived_at
from wakepost_gateway.bridge.spool.spool import TypeQueue, UplinkMessage
from wakepost_gateway.bridge.uplink.aliases import UNKNOWN, Runs
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.properties import RESPONSE_TOPIC, Properties, decode_properties
from wakepost_gateway.services import Services

FRAMING_BYTES = 12  # Of a PUBLISH at QoS 1 with no properties, and its PUBACK.
MAX_PACKED_BYTES = packs.MAX_BYTES // 4
FIRST_GUESS = 10.0  # Bytes for each message in a pack.


class MessageBuilder:
    def __init__(self, services: Services, settings: BridgeSettings, types: TypeTable, meter: Meter) -> None:
        self._services = services
        self._settings = settings
        self._limits = settings.limits
        self._types = types
        self._meter = meter
        self._remap = Remap(settings.remap)
        self._site = self._remap.up(types.site) + "/"
        self._packs_topic = self._site + "packs"
        self._runs: dict[Backlog, Runs] = {}
        self._packed_sizes: dict[str, float] = {}  # Bytes for each message, in each lane's last pack.
        self.largest_pack = packs.MAX_BYTES  # Lowered when the cloud finds one too large.
        self.coming = UNKNOWN  # How many are to follow the last parcel on its topic.

    def due_at(self, lane: TypeQueue, backlog: Backlog, connection: ClientConnection) -> float:
        """When the lane has something to send. A pack is closed by its size, by its age, or by a reconnect."""
        queue = backlog.queue
        if backlog is not lane.packing or lane.rank == 0:
            return 0
        if queue.length >= self._settings.pack_messages or queue.size >= MAX_PEEKED_BYTES:
            return 0
        oldest = arrived_at(backlog.head())
        return 0 if oldest < connection.opened_at - 0.05 else oldest + self._settings.pack_age

    def take(
        self, lane: TypeQueue, backlog: Backlog, connection: ClientConnection, serial: int
    ) -> UplinkMessage | None:
        """None if what came next turned out not to need sending."""
        self.coming = UNKNOWN
        if backlog is lane.packing and (parcel := self._pack(lane, connection, serial)):
            return parcel
        if not backlog.size:
            return None
        if backlog is lane.every and not lane.packing:
            runs = self._runs.get(backlog) or self._runs.setdefault(backlog, Runs(backlog))
            delivery, self.coming = runs.next(connection.alias_maximum)
        else:
            delivery = backlog.head()
        message, latest = delivery.message, backlog is lane.latest
        stale = latest and arrived_at(delivery) <= connection.opened_at and lane.latest.is_in_cloud(message)
        backlog.remove(delivery)
        if stale:
            self._meter.tally(lane.name).superseded += 1
            return None
        remapped = self._remapped(message, lane) if self._settings.remap else message
        local_topic = "" if remapped.topic == message.topic else message.topic
        metadata = UplinkMetadata(lane.name, serial, arrived_at(delivery), 0, latest, local_topic)
        return UplinkMessage(Delivery(remapped, delivery.qos, delivery.retain), metadata)

    def topic_fault(self, topic: str) -> str:
        """Why the cloud would not take a topic, or nothing."""
        limits = self._limits
        if 4 * len(topic) > limits.topic_bytes and len(topic.encode()) > limits.topic_bytes:
            return f"the cloud takes topics of up to {limits.topic_bytes} bytes"
        if topic.count("/") >= limits.topic_levels:
            return f"the cloud takes topics of up to {limits.topic_levels} levels"
        return ""

    def halves(self, parcel: UplinkMessage) -> list[UplinkMessage]:
        """Makes two packs of one that was too large."""
        pack, old = packs.decode(parcel.delivery.message.payload), parcel.metadata
        self.largest_pack = min(self.largest_pack, len(parcel.delivery.message.payload) * 3 // 4)
        middle = len(pack.entries) // 2
        return [
            UplinkMessage(
                self._packed(entries, pack.time, parcel.delivery.qos),
                UplinkMetadata(old.type, old.serial, old.arrived_at, len(entries)),
            )
            for entries in (pack.entries[:middle], pack.entries[middle:])
        ]

    def contents(self, payload: bytes, packed_at: float) -> list[Message]:
        """The messages of a pack, with their local topics again."""
        return [
            Message(
                self._remap.down(topic) or topic,
                payload,
                qos,
                retain,
                properties,
                NEVER if expiry_s is None else packed_at + expiry_s,
            )
            for topic, payload, qos, retain, properties, expiry_s in packs.decode(payload).entries
        ]

    def _remapped(self, message: Message, lane: TypeQueue) -> Message:
        """An answer goes to just the topic that the cloud named. A request names where the cloud can answer it."""
        if lane.name == "reply" and self._types.type_of(message.topic) is None:
            return message
        properties = decode_properties(message.properties).items if message.properties else []
        for place, (key, value) in enumerate(properties):
            if key == RESPONSE_TOPIC and (kind := self._types.type_of(str(value))) and kind.way == "down":
                properties[place] = key, self._remap.up(str(value))
        return changed(message, self._remap.up(message.topic), Properties(properties).encode())

    def _pack(self, lane: TypeQueue, connection: ClientConnection, serial: int) -> UplinkMessage | None:
        """As large as the window has room for. None if the next message has to travel alone."""
        largest = min(
            connection.channel.maximum_packet_size - 4 * len(self._packs_topic) - 32, self.largest_pack
        )
        wanted = min(
            connection.window.limit_bytes - connection.window.used_bytes
            if lane.rank
            else connection.window.limit_bytes,
            largest,
        )
        fitting = max(1, int(0.95 * wanted / self._packed_sizes.get(lane.name, FIRST_GUESS)))
        deliveries = self._unexpired(lane, min(fitting, self._settings.pack_messages))
        entries = self._entries(lane, deliveries)
        if not entries:
            return None
        unix = self._services.clock.unix()
        time = int(unix) if unix and any(entry.expiry_s is not None for entry in entries) else None
        while True:
            pack = self._packed(entries, time, max(entry.qos for entry in entries))
            size = len(pack.message.payload)
            if size <= min(1.2 * wanted, largest) or len(entries) == 1:
                break
            del entries[max(1, int(0.9 * len(entries) * wanted / size)) :]
        if len(entries) < lane.every.queue.length:  # One that took all there was says little of a full one.
            self._packed_sizes[lane.name] = size / len(entries)
        del deliveries[len(entries) :]
        for delivery in deliveries:
            lane.every.remove(delivery)
        singly = sum(delivery.message.size for delivery in deliveries) + FRAMING_BYTES * len(deliveries)
        self._meter.record.saved_by_packing += singly - pack.message.size - FRAMING_BYTES
        return UplinkMessage(pack, UplinkMetadata(lane.name, serial, arrived_at(deliveries[0]), len(entries)))

    def _unexpired(self, lane: TypeQueue, count: int) -> list[Delivery]:
        deliveries, now = lane.every.peek(count), self._services.clock.now
        for delivery in deliveries:
            if delivery.message.expires_at < now:
                lane.every.remove(delivery)
                self._meter.tally(lane.name).expired += 1
        return [delivery for delivery in deliveries if delivery.message.expires_at >= now]

    def _entries(self, lane: TypeQueue, deliveries: list[Delivery]) -> list[Entry]:
        """An entry for each, up to the first that `unpack` would refuse."""
        now, entries = self._services.clock.now, []
        fit: dict[str, bool] = {}
        for delivery in deliveries:
            message = self._remapped(delivery.message, lane) if self._settings.remap else delivery.message
            topic = message.topic
            if topic not in fit:
                inside = topic.startswith(self._site) and topic != self._packs_topic
                fit[topic] = inside and not self.topic_fault(topic)
            if not fit[topic] or message.size > MAX_PACKED_BYTES:
                break
            expiry_s = None if message.expires_at == NEVER else message.expiry_s(now)
            entries.append(
                Entry(topic, message.payload, delivery.qos, delivery.retain, message.properties, expiry_s)
            )
        return entries

    def _packed(self, entries: list[Entry], time: int | None, qos: int) -> Delivery:
        payload = packs.encode(Pack(self._services.host.random.randbytes(8), entries, time))
        message = Message(self._packs_topic, payload, qos)
        # After a crash, its id must stand for the same contents.
        message.batch = self._services.journal.require()
        return Delivery(message, qos)


def changed(message: Message, topic: str, properties: bytes) -> Message:
    """A copy, since local subscribers share the message."""
    copy = Message(topic, message.payload, message.qos, message.retain, properties, message.expires_at)
    copy.batch = message.batch
    return copy
