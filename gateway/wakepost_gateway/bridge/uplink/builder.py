"""Takes messages from the spool and prepares them for the cloud: remaps their topics, and packs them if configured."""

from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.meter import FRAMING_BYTES, Meter
from wakepost_gateway.bridge.packs import Entry, Pack
from wakepost_gateway.bridge.records import UplinkMetadata
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.bridge.spool.backlogs import Backlog, arrived_at
from wakepost_gateway.bridge.spool.fair_queue import MAX_PEEKED_BYTES
from wakepost_gateway.bridge.spool.shares import BudgetShares
from wakepost_gateway.bridge.spool.spool import TypeQueue, UplinkMessage
from wakepost_gateway.bridge.uplink.aliases import Aliases, LookAhead
from wakepost_gateway.bridge.uplink.pacer import instead_of_ping_at
from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.types import BRIDGE_TOPICS, TypeTable
from wakepost_gateway.delivery.queue import LOST, Delivery
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.properties import RESPONSE_TOPIC, Properties, decode_properties
from wakepost_gateway.mqtt.topics import is_too_long
from wakepost_gateway.services import Services

MAX_ENTRY_BYTES = packs.MAX_BYTES // 4  # A larger message is sent unpacked.
INITIAL_BYTES_PER_ENTRY = 10.0  # The assumed compressed size of a message, until a pack has been measured.


class MessageBuilder:
    def __init__(
        self,
        services: Services,
        settings: BridgeSettings,
        types: TypeTable,
        meter: Meter,
        aliases: Aliases,
        shares: BudgetShares,
    ) -> None:
        self._services = services
        self._settings = settings
        self._limits = settings.limits
        self._types = types
        self._meter = meter
        self._aliases = aliases
        self._shares = shares
        self._remap = Remap(settings.remap)
        self._site_prefix = self._remap.up(types.site) + "/"
        self._packs_topic = self._site_prefix + "packs"
        # Ids are consecutive, so that a receipt can name many. A random start keeps a restored backup from reusing any.
        self._next_pack_id = services.host.random.getrandbits(63)
        self._look_aheads: dict[str, LookAhead] = {}  # By type.
        self._bytes_per_entry: dict[str, float] = {}  # By type, as measured in its last full pack.
        self._max_pack_bytes = packs.MAX_BYTES  # Lowered when the cloud refuses a pack as too large.
        self._newest_pack: tuple[Message, Pack] | None = None  # Until `contents` is called.

    def due_at(self, type_queue: TypeQueue, backlog: Backlog, connection: ClientConnection) -> float:
        """When to send from a backlog, where 0 means now.

        Only packs wait, until they are full, `pack_age` has passed or a ping is due. Messages from before this
        connection go at once.
        """
        queue = backlog.queue
        if not type_queue.is_packed(backlog) or type_queue.urgent:
            return 0
        count, size = queue.unpaused()
        if count >= self._settings.pack_messages or size >= MAX_PEEKED_BYTES:
            return 0
        oldest = arrived_at(backlog.head())  # It is rounded to a tenth of a second.
        if oldest < connection.opened_at - 0.05:
            return 0
        return min(oldest + self._settings.pack_age, instead_of_ping_at(connection))

    def take(
        self, type_queue: TypeQueue, backlog: Backlog, connection: ClientConnection, serial: int, room: float
    ) -> UplinkMessage | None:
        """Removes the next message, or a pack of up to `room` bytes. Returns None if it needs no sending."""
        name = type_queue.name
        if type_queue.is_packed(backlog) and (pack := self._take_pack(type_queue, connection, serial, room)):
            return pack
        if not backlog.queue.ready:
            return None
        if backlog is type_queue.ordered and not type_queue.packed:
            if name not in self._look_aheads:
                self._look_aheads[name] = LookAhead(backlog.queue, self._aliases)
            delivery = self._look_aheads[name].next()
        else:
            delivery = backlog.head()
        message, latest_only = delivery.message, backlog is type_queue.latest
        unchanged = (  # State from an outage is skipped if it equals what the cloud already has.
            latest_only
            and arrived_at(delivery) <= connection.opened_at
            and type_queue.latest.is_retained_in_cloud(message)
        )
        backlog.remove(delivery)
        if message is LOST:
            return None
        if unchanged:
            self._meter.counters(name).superseded += 1
            return None
        self._charge(type_queue, [delivery], 1)
        remapped = self._remapped(message, name) if self._settings.remap else message
        local_topic = "" if remapped.topic == message.topic else message.topic
        metadata = UplinkMetadata(name, serial, arrived_at(delivery), 0, latest_only, local_topic)
        return UplinkMessage(Delivery(remapped, delivery.qos, delivery.retain), metadata)

    def topic_error(self, topic: str) -> str:
        """Why the cloud would not accept a topic, or "" if it would."""
        limits = self._limits
        if 4 * len(topic) > limits.topic_bytes and len(topic.encode()) > limits.topic_bytes:
            return f"the cloud takes topics of up to {limits.topic_bytes} bytes"
        if topic.count("/") >= limits.topic_levels:
            return f"the cloud takes topics of up to {limits.topic_levels} levels"
        return ""

    def contents(self, outgoing: UplinkMessage) -> Pack:
        """What a pack in format 1 holds. One that has just been made need not be decoded."""
        message, newest, self._newest_pack = outgoing.delivery.message, self._newest_pack, None
        return newest[1] if newest is not None and newest[0] is message else packs.decode(message.payload)

    def split_pack(self, outgoing: UplinkMessage) -> list[UplinkMessage]:
        """Makes two packs of one that was too large, and keeps later packs smaller."""
        payload, old = outgoing.delivery.message.payload, outgoing.metadata
        self._max_pack_bytes = min(self._max_pack_bytes, len(payload) * 3 // 4)
        pack = self.contents(outgoing)
        middle = len(pack.entries) // 2
        return [
            UplinkMessage(
                self._encode_pack(entries, pack.time, outgoing.delivery.qos),
                UplinkMetadata(
                    old.type, old.serial, old.arrived_at, len(entries), saved_bytes=old.saved_bytes // 2
                ),
            )
            for entries in (pack.entries[:middle], pack.entries[middle:])
        ]

    def unpack(self, payload: bytes, packed_at: float) -> list[Message]:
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

    def _remapped(self, message: Message, type_name: str) -> Message:
        """Remaps the topic, and the Response Topic too if the cloud's response would come down through the bridge."""
        if type_name == "reply" and self._types.type_of(message.topic) is None:
            return message  # Its topic is a Response Topic that the cloud chose.
        properties = decode_properties(message.properties).items if message.properties else []
        for index, (key, value) in enumerate(properties):
            response_type = self._types.type_of(str(value)) if key == RESPONSE_TOPIC else None
            if response_type is not None and response_type.way == "down":
                remapped = self._remap.up(str(value))
                properties[index] = key, value if is_too_long(remapped) else remapped
        return copy_with(message, self._remap.up(message.topic), Properties(properties).encode())

    def _take_pack(
        self, type_queue: TypeQueue, connection: ClientConnection, serial: int, room: float
    ) -> UplinkMessage | None:
        """Builds a pack that fills the free window. Returns None if the next message cannot be packed."""
        name, window = type_queue.name, connection.window
        header_bytes = 4 * len(self._packs_topic) + 32  # At most.
        max_bytes = min(connection.channel.maximum_packet_size - header_bytes, self._max_pack_bytes)
        target_bytes = min(
            window.limit_bytes - (0 if type_queue.urgent else window.used_bytes), max_bytes, room
        )
        count = max(1, int(0.95 * target_bytes / self._bytes_per_entry.get(name, INITIAL_BYTES_PER_ENTRY)))
        deliveries = self._peek_unexpired(type_queue, min(count, self._settings.pack_messages))
        entries = self._entries(name, deliveries)
        if not entries:
            return None
        unix = self._services.clock.unix()
        time = int(unix) if unix and any(entry.expiry_s is not None for entry in entries) else None
        while True:  # The count was an estimate. If the pack is too large, try again with fewer.
            pack = self._encode_pack(entries, time, max(entry.qos for entry in entries))
            size = len(pack.message.payload)
            if size <= min(1.2 * target_bytes, max_bytes) or len(entries) == 1:
                break
            self._next_pack_id -= 1
            del entries[max(1, int(0.9 * len(entries) * target_bytes / size)) :]
        # A pack that empties the backlog may be small and compress badly, so it is no guide to a full one.
        if len(entries) < type_queue.ordered.queue.length:
            self._bytes_per_entry[name] = size / len(entries)
        del deliveries[len(entries) :]
        for delivery in deliveries:
            type_queue.ordered.remove(delivery)
        unpacked_bytes = sum(each.message.size for each in deliveries) + FRAMING_BYTES * len(deliveries)
        self._charge(type_queue, deliveries, (pack.message.size + FRAMING_BYTES) / unpacked_bytes)
        saved = unpacked_bytes - pack.message.size - FRAMING_BYTES
        return UplinkMessage(
            pack, UplinkMetadata(name, serial, arrived_at(deliveries[0]), len(entries), saved_bytes=saved)
        )

    def _charge(self, type_queue: TypeQueue, deliveries: list[Delivery], compression: float) -> None:
        """Counts the messages against their devices' shares of the budget."""
        if self._meter.budget is None:
            return
        sizes: dict[str, int] = {}
        for delivery in deliveries:
            device = type_queue.device_of(delivery.message.topic)
            sizes[device] = sizes.get(device, 0) + delivery.message.size + FRAMING_BYTES
        for device, size in sizes.items():
            self._shares.charge(device, type_queue.urgent, round(size * compression))

    def _peek_unexpired(self, type_queue: TypeQueue, count: int) -> list[Delivery]:
        """Looks at the next `count` messages, drops those that have expired, and returns the others."""
        deliveries, now = type_queue.ordered.queue.peek(count), self._services.clock.now
        for delivery in deliveries:
            if delivery.message.expires_at < now:
                type_queue.ordered.remove(delivery)
                self._meter.counters(type_queue.name).expired += delivery.message is not LOST
        return [delivery for delivery in deliveries if delivery.message.expires_at >= now]

    def _entries(self, type_name: str, deliveries: list[Delivery]) -> list[Entry]:
        """Makes a pack entry of each delivery, stopping at the first that `wakepost unpack` would refuse."""
        now, entries = self._services.clock.now, []
        packable: dict[str, bool] = {}
        for delivery in deliveries:
            message = (
                self._remapped(delivery.message, type_name) if self._settings.remap else delivery.message
            )
            topic = message.topic
            if topic not in packable:
                in_site = (
                    topic.startswith(self._site_prefix)
                    and topic[len(self._site_prefix) :] not in BRIDGE_TOPICS
                )
                packable[topic] = in_site and not self.topic_error(topic)
            if not packable[topic] or message.size > MAX_ENTRY_BYTES:
                break
            expiry_s = None if message.expires_at == NEVER else message.expiry_s(now)
            entries.append(
                Entry(topic, message.payload, delivery.qos, delivery.retain, message.properties, expiry_s)
            )
        return entries

    def _encode_pack(self, entries: list[Entry], time: int | None, qos: int) -> Delivery:
        pack = Pack(self._next_pack_id.to_bytes(8, "big"), entries, time)
        self._next_pack_id += 1
        message = Message(self._packs_topic, packs.encode(pack), qos)
        self._newest_pack = message, pack
        # Commit before sending. After a crash the same pack is then resent, and `unpack` knows it by its id.
        message.batch = self._services.journal.require()
        return Delivery(message, qos)


def copy_with(message: Message, topic: str, properties: bytes) -> Message:
    """A message must not be changed in place, since local subscribers share it."""
    copy = Message(topic, message.payload, message.qos, message.retain, properties, message.expires_at)
    copy.batch = message.batch
    return copy
