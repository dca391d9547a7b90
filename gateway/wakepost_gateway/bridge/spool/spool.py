"""Everything that waits for the cloud: a queue for each message type, under one shared size limit."""

from bisect import insort_left
from collections.abc import Callable
from typing import NamedTuple

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import UplinkMetadata
from wakepost_gateway.bridge.spool.backlogs import Backlog, LatestBacklog
from wakepost_gateway.config.types import MessageType, Priority, TypeTable
from wakepost_gateway.config.units import format_size
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

PRIORITIES: tuple[Priority, ...] = ("first", "normal", "last")
# The share of the limit at which each priority is refused. The last 3% is reserved for wills.
FULL_AT: dict[Priority, float] = {"first": 0.97, "normal": 0.9, "last": 0.8}
EXPIRIES_PER_SLICE = 5000


class UplinkMessage(NamedTuple):
    """A message or pack that is ready to be published to the cloud."""

    delivery: Delivery
    metadata: UplinkMetadata

    @property
    def local_topic(self) -> str:
        return self.metadata.local_topic or self.delivery.message.topic

    def new_delivery(self) -> Delivery:
        """A delivery to append to a queue, which stores the metadata with it."""
        delivery = self.delivery
        return Delivery(delivery.message, delivery.qos, delivery.retain, b"", self.metadata.to_origin())


class TypeQueue:
    """The waiting messages of one type.

    The type's settings choose one of three backlogs for new messages. The others may still hold messages that were
    stored under earlier settings.
    """

    def __init__(self, services: Services, message_type: MessageType) -> None:
        self.type = message_type
        self.name = message_type.name
        self.rank = PRIORITIES.index(message_type.priority)
        self.urgent = message_type.priority == "first"
        self.packed = message_type.pack
        self.qos = message_type.qos if message_type.uplink_qos is None else message_type.uplink_qos
        self.retries: list[UplinkMessage] = []  # These were sent before, and go ahead of the backlogs.
        self.ordered = Backlog(services.log.queue(f"bridge/spool/{self.name}"))
        self.latest = LatestBacklog(services, f"bridge/latest/{self.name}")
        self.unspooled = Backlog(Queue())  # In memory only.
        spooled = self.latest if message_type.latest_only else self.ordered
        self.intake = spooled if message_type.spool else self.unspooled  # The backlog for new messages.
        # The intake comes last, since anything in the others is older.
        self.backlogs = sorted(
            [self.ordered, self.latest, self.unspooled], key=lambda each: each is self.intake
        )

    def next_backlog(self) -> Backlog | None:
        """The backlog to send from, or None if all are empty."""
        for backlog in self.backlogs:
            if backlog.queue.size:
                return backlog
        return None

    def is_packed(self, backlog: Backlog) -> bool:
        """Whether the messages of this backlog are sent in packs."""
        return self.packed and backlog is self.ordered


class Spool:
    def __init__(
        self, services: Services, types: TypeTable, limit: int, meter: Meter, other_bytes: Callable[[], int]
    ) -> None:
        """`other_bytes` returns the size of the messages in flight or set aside, which also count against `limit`."""
        self._services = services
        self._meter = meter
        self._other_bytes = other_bytes
        self.limit = limit
        self.type_queues = {each.name: TypeQueue(services, each) for each in types}
        for name in services.log.unclaimed("bridge/spool/") + services.log.unclaimed("bridge/latest/"):
            self.type_queue(name.rpartition("/")[2])
        self._retry_queue = services.log.queue("bridge/again")  # Stores the `retries` of all types.
        for delivery in self._retry_queue.open.values():
            self._insert_retry(UplinkMessage(delivery, UplinkMetadata.from_origin(delivery.origin)))
        self._size_upper_bound = limit  # Saves adding up all the queues for every message.
        self._full: set[Priority] = set()  # Priorities that have had a message refused.
        self._expiry_job = SlicedJob(services.timers, services.clock, self._drop_expired, 0.01)
        self._expiry_job.run_soon()

    @property
    def size(self) -> int:
        stored = sum(each.ordered.size + each.latest.size for each in self.type_queues.values())
        return stored + self._retry_queue.size + self._other_bytes()

    @property
    def refusing(self) -> list[Priority]:
        """The priorities for which the spool is full. After a refusal, one stays so until 2% of its room is free."""
        size = self.size
        self._full = {each for each in self._full if size > 0.98 * FULL_AT[each] * self.limit}
        return [each for each in PRIORITIES if each in self._full or size >= FULL_AT[each] * self.limit]

    def type_queue(self, name: str) -> TypeQueue:
        """A type that has been removed from the settings gets a queue too, so that its stored messages are sent."""
        if name not in self.type_queues:
            self.type_queues[name] = TypeQueue(self._services, MessageType(name, priority="last"))
        return self.type_queues[name]

    def check_room(self, type_queue: TypeQueue, message: Message, reserved: bool) -> None:
        """Raises `Refusal` if the message does not fit. With `reserved`, it may fill the spool completely."""
        growth, priority = type_queue.intake.growth(message), type_queue.type.priority
        room = self.limit if reserved else FULL_AT[priority] * self.limit
        if self._size_upper_bound + growth > room:
            self._size_upper_bound = self.size
            if growth > 0 and self._size_upper_bound + growth > room:
                text = f"the spool of {format_size(self.limit)} has no room for {priority} priority"
                if priority not in self.refusing:
                    self._services.events.emit("alert", f"{text}, so the devices keep those messages for now")
                self._full.add(priority)
                raise Refusal(reasons.QUOTA_EXCEEDED, text)
        self._size_upper_bound += max(growth, 0)

    def invalidate_size(self) -> None:
        """Makes the next `check_room` add up the size again. Call it after adding anything without `check_room`."""
        self._size_upper_bound = self.limit

    def add(self, type_queue: TypeQueue, message: Message, qos: int) -> None:
        if type_queue.intake.add(message, qos, self._services.clock.now):
            self._meter.counters(type_queue.name).superseded += 1
        self._expiry_job.run_by(message.expires_at + 1)

    def add_retry(self, outgoing: UplinkMessage) -> None:
        self._retry_queue.append(outgoing.new_delivery())
        self._insert_retry(UplinkMessage(self._retry_queue.take(), outgoing.metadata))

    def take_retry(self, type_queue: TypeQueue) -> UplinkMessage:
        outgoing = type_queue.retries.pop(0)
        self._retry_queue.settle(outgoing.delivery)
        return outgoing

    def drop_unspooled(self) -> None:
        for type_queue in self.type_queues.values():
            while type_queue.unspooled.size:
                type_queue.unspooled.remove(type_queue.unspooled.head())
                self._meter.counters(type_queue.name).dropped += 1

    def _insert_retry(self, outgoing: UplinkMessage) -> None:
        retries = self.type_queue(outgoing.metadata.type).retries
        insort_left(retries, outgoing, key=lambda each: each.metadata.serial)

    def _drop_expired(self) -> bool:
        """Frees the space of expired messages, which matters during an outage. Returns whether more are left.

        It looks only at the head of each queue, so an expired message stays while an unexpired one is ahead of it.
        """
        now, unfinished = self._services.clock.now, False
        for type_queue in self.type_queues.values():
            for _ in range(EXPIRIES_PER_SLICE):
                if (backlog := type_queue.next_backlog()) is None:
                    break
                head = backlog.head()
                if head.message.expires_at >= now:
                    self._expiry_job.run_by(head.message.expires_at + 1)
                    break
                backlog.remove(head)
                self._meter.counters(type_queue.name).expired += 1
            else:
                unfinished = True
        return unfinished
