"""Everything that waits for the cloud: a queue for each message type, under one shared size limit."""

from bisect import insort_left
from collections.abc import Callable
from typing import NamedTuple

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import UplinkMetadata
from wakepost_gateway.bridge.spool.backlogs import Backlog, LatestBacklog
from wakepost_gateway.bridge.spool.fair_queue import FairQueue
from wakepost_gateway.bridge.spool.refused import RefusedStore
from wakepost_gateway.bridge.spool.shares import BudgetShares, SpoolShares
from wakepost_gateway.config.types import MessageType, Priority, TypeTable
from wakepost_gateway.config.units import format_size
from wakepost_gateway.delivery.queue import LOST, Delivery, Queue
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

PRIORITIES: tuple[Priority, ...] = ("first", "normal", "last")
# The share of the limit at which each priority is refused. The last 3% is reserved for wills.
FULL_AT: dict[Priority, float] = {"first": 0.97, "normal": 0.9, "last": 0.8}
# How much one device may put ahead of the others, of one type. It is less in a very small spool.
TURN_BYTES: dict[Priority, int] = {"first": 1000, "normal": 16_000, "last": 16_000}
MIN_TURNS_IN_SPOOL = 100
EXPIRIES_PER_SLICE = 5000
PURGE_PAUSE_S = 0.05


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


def restore_messages(services: Services, queue: Queue, were_sent: bool) -> list[UplinkMessage]:
    """At start-up, returns the intact messages of a queue whose deliveries are all open, and counts the lost ones."""
    while queue.waiting:  # Damage has destroyed the record of which were open.
        queue.take()
    messages: list[UplinkMessage] = []
    for delivery in list(queue.open.values()):
        if delivery.message is not LOST:
            messages.append(UplinkMessage(delivery, UplinkMetadata.from_origin(delivery.origin)))
            continue
        if delivery.origin is not None and not delivery.released:
            services.log.count_lost(UplinkMetadata.from_origin(delivery.origin).own_count)
        if were_sent and delivery.qos == 2:  # The cloud may hold its identifier, which only PUBREL frees.
            delivery.released = True
            queue.changed()
        else:
            queue.settle(delivery)
    return messages


class TypeQueue:
    """The waiting messages of one type.

    The type's settings choose one of three backlogs for new messages. The others may still hold messages that were
    stored under earlier settings.
    """

    def __init__(
        self,
        services: Services,
        message_type: MessageType,
        topic_filter: str,
        turn_bytes: int,
        device_bytes: dict[str, int],
    ) -> None:
        self.type = message_type
        self.name = message_type.name
        self.rank = PRIORITIES.index(message_type.priority)
        self.urgent = message_type.priority == "first"
        self.packed = message_type.pack
        self.qos = message_type.cloud_qos
        self.retries: list[UplinkMessage] = []  # These were sent before, and go ahead of the backlogs.
        self._before_device = topic_filter.replace("#", "+").partition("+")[0]
        ordered, latest, unspooled = [
            FairQueue(services, name, turn_bytes, self.device_of, device_bytes)
            for name in (f"bridge/spool/{self.name}", f"bridge/latest/{self.name}", "")
        ]
        self.ordered = Backlog(ordered)
        self.latest = LatestBacklog(services, latest, self.name)
        self.unspooled = Backlog(unspooled)  # In memory only.
        spooled = self.latest if message_type.latest_only else self.ordered
        self.intake = spooled if message_type.spool else self.unspooled  # The backlog for new messages.
        # The intake comes last, since anything in the others is older.
        self.backlogs = sorted(
            [self.ordered, self.latest, self.unspooled], key=lambda each: each is self.intake
        )

    def device_of(self, topic: str) -> str:
        """The level of the topic at the first wildcard of the type's filter, or "" if it has none."""
        if not topic.startswith(self._before_device):
            return ""
        start = len(self._before_device)
        end = topic.find("/", start)
        return topic[start:] if end < 0 else topic[start:end]

    def next_backlog(self) -> Backlog | None:
        """The backlog to send from, or None if none has anything to send."""
        for backlog in self.backlogs:
            if backlog.queue.ready:
                return backlog
        return None

    def is_packed(self, backlog: Backlog) -> bool:
        """Whether the messages of this backlog are sent in packs."""
        return self.packed and backlog is self.ordered


class Spool:
    def __init__(
        self,
        services: Services,
        types: TypeTable,
        limit: int,
        meter: Meter,
        in_flight: Queue,
        refused: RefusedStore,
        on_ready: Callable[[], None],
    ) -> None:
        """Messages `in_flight` or `refused` count against `limit` too. `on_ready` says that held ones may go."""
        self._services = services
        self._types = types
        self._meter = meter
        self._in_flight = in_flight
        self._refused = refused
        self._on_ready = on_ready
        self.limit = limit
        self.unconfirmed_bytes = 0  # Of the packs that wait for a receipt.
        self._device_bytes: dict[str, int] = {}  # In each device's own queues.
        self.type_queues = {each.name: self._new_type_queue(each) for each in types}
        for name in services.log.unclaimed("bridge/spool/") + services.log.unclaimed("bridge/latest/"):
            self.type_queue(name.split("/")[2])
        self._retry_queue = services.log.queue("bridge/again")  # Stores the `retries` of all types.
        for outgoing in restore_messages(services, self._retry_queue, were_sent=False):
            self._insert_retry(outgoing)
        self._size_upper_bound = limit  # Saves adding up all the queues for every message.
        self._full: set[Priority] = set()  # Priorities that have had a message refused.
        self._expiry_job = SlicedJob(services.timers, services.clock, self._drop_expired, 0.01)
        self._expiry_job.run_soon()
        self._purge_job = SlicedJob(services.timers, services.clock, self._purge_slice, PURGE_PAUSE_S)
        self._purge_job.run_soon()
        self._shares = SpoolShares(services, limit, self._held_bytes)
        self.budget_shares = BudgetShares(services, meter, self._set_paused)

    @property
    def size(self) -> int:
        stored = sum(each.ordered.size + each.latest.size for each in self.type_queues.values())
        return (
            stored
            + self._retry_queue.size
            + self._in_flight.size
            + self._refused.size
            + self.unconfirmed_bytes
        )

    @property
    def refusing(self) -> list[Priority]:
        """The priorities for which the spool is full. After a refusal, one stays so until 2% of its room is free."""
        size = self.size
        self._full = {each for each in self._full if size > 0.98 * FULL_AT[each] * self.limit}
        return [each for each in PRIORITIES if each in self._full or size >= FULL_AT[each] * self.limit]

    def all_retries(self) -> list[UplinkMessage]:
        return [each for type_queue in self.type_queues.values() for each in type_queue.retries]

    def type_queue(self, name: str) -> TypeQueue:
        """A type that has been removed from the settings gets a queue too, so that its stored messages are sent."""
        if name not in self.type_queues:
            self.type_queues[name] = self._new_type_queue(MessageType(name, priority="last"))
        return self.type_queues[name]

    def check_room(self, type_queue: TypeQueue, message: Message, use_reserve: bool) -> None:
        """Raises `Refusal` if the message does not fit the spool, or its device's share of it.

        With `use_reserve`, it may fill the spool completely.
        """
        growth, priority = type_queue.intake.growth(message), type_queue.type.priority
        room = self.limit if use_reserve else FULL_AT[priority] * self.limit
        device, free = type_queue.device_of(message.topic), room - self._size_upper_bound
        # A latest value cannot pile up, so it needs no share. A will may go beyond its device's, up to half the spool.
        exempt = type_queue.intake is type_queue.latest or (
            use_reserve and self._held_bytes(device) + growth <= self.limit / 2
        )
        if growth > free or not (exempt or self._shares.allows(device, growth, free)):
            self._size_upper_bound = self.size
            free = room - self._size_upper_bound
            if growth > 0 and not (exempt or self._shares.allows(device, growth, free)):
                raise self._shares.refusal(device)
            if growth > 0 and growth > free:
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
        if type_queue.intake.add(message, qos, type_queue.device_of(message.topic), self._services.clock.now):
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
                for head in type_queue.unspooled.heads():
                    type_queue.unspooled.remove(head)
                    self._meter.counters(type_queue.name).dropped += 1

    def purge(self, device: str) -> bool:
        """Deletes a device's messages, apart from its latest values and what is already on its way to the cloud."""
        size_before = self.size
        for type_queue in self.type_queues.values():
            if type_queue.type.way == "up":  # The others hold only deletions of retained messages.
                type_queue.ordered.queue.purge(device)
        self._refused.purge(device)
        self.budget_shares.forget(device)
        self._purge_job.run_soon()
        return self._purge_slice() or self._refused.removing or self.size < size_before

    def _purge_slice(self) -> bool:
        unfinished = [each.ordered.queue.purge_slice() for each in self.type_queues.values()]
        self._shares.resolve_problems()
        self._on_ready()
        return any(unfinished)

    def _new_type_queue(self, message_type: MessageType) -> TypeQueue:
        turn_bytes = min(TURN_BYTES[message_type.priority], self.limit // MIN_TURNS_IN_SPOOL)
        topic_filter = self._types.topic_filter(message_type)
        return TypeQueue(self._services, message_type, topic_filter, turn_bytes, self._device_bytes)

    def _held_bytes(self, device: str) -> int:
        return self._device_bytes.get(device, 0) + self._refused.size_of(device)

    def _set_paused(self, device: str, urgent: bool, paused: bool) -> None:
        for type_queue in self.type_queues.values():
            for backlog in type_queue.backlogs if type_queue.urgent == urgent else []:
                backlog.queue.set_paused(device, paused)
        self._on_ready()

    def _insert_retry(self, outgoing: UplinkMessage) -> None:
        retries = self.type_queue(outgoing.metadata.type).retries
        insort_left(retries, outgoing, key=lambda each: each.metadata.serial)

    def _drop_expired(self) -> bool:
        """Frees the space of expired messages, which matters during an outage. Returns whether more are left.

        It looks only at the head of each queue, so an expired message stays while an unexpired one is ahead of it.
        """
        now, left = self._services.clock.now, EXPIRIES_PER_SLICE
        for type_queue in self.type_queues.values():
            for backlog in type_queue.backlogs:
                heads = backlog.heads()
                while heads and left:
                    head = heads.pop()
                    if head.message.expires_at >= now:
                        self._expiry_job.run_by(head.message.expires_at + 1)
                    else:
                        heads += backlog.remove_head(head)
                        self._meter.counters(type_queue.name).expired += head.message is not LOST
                        left -= 1
        return not left
