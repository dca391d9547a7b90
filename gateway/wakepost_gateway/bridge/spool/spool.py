"""All that waits for the cloud: a lane for each type, and the room that they share."""

from bisect import insort_left
from collections.abc import Callable
from typing import NamedTuple

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import UplinkMetadata
from wakepost_gateway.bridge.spool.backlogs import Backlog, Latest
from wakepost_gateway.config.types import MessageType, Priority, TypeTable
from wakepost_gateway.config.units import format_size
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.services import Services

PRIORITIES: tuple[Priority, ...] = ("first", "normal", "last")
SHARES: dict[Priority, float] = {"first": 0.97, "normal": 0.9, "last": 0.8}  # The rest is for wills.
EXPIRIES_A_TURN = 5000


class UplinkMessage(NamedTuple):
    """A message in its form for the cloud."""

    delivery: Delivery
    metadata: UplinkMetadata

    @property
    def local_topic(self) -> str:
        return self.metadata.local_topic or self.delivery.message.topic

    def copy(self) -> Delivery:
        """For another queue."""
        delivery = self.delivery
        return Delivery(delivery.message, delivery.qos, delivery.retain, b"", self.metadata.to_origin())


class TypeQueue:
    def __init__(self, services: Services, kind: MessageType) -> None:
        self.kind = kind
        self.name = kind.name
        self.rank = PRIORITIES.index(kind.priority)
        self.qos = kind.qos if kind.uplink_qos is None else kind.uplink_qos
        self.again: list[UplinkMessage] = []  # They have been sent before, and go ahead of the rest.
        self.every = Backlog(services.log.queue(f"bridge/spool/{kind.name}"))
        self.latest = Latest(services, f"bridge/latest/{kind.name}")
        self.passing = Backlog(Queue())
        self.intake = self.passing if not kind.spool else self.latest if kind.latest_only else self.every
        self.packing = self.every if kind.pack else None
        # What was stored under other settings is older, so it drains first.
        self.backlogs = sorted([self.every, self.latest, self.passing], key=lambda each: each is self.intake)

    def backlog(self) -> Backlog | None:
        for backlog in self.backlogs:
            if backlog.queue.size:
                return backlog
        return None


class Spool:
    def __init__(
        self, services: Services, types: TypeTable, limit: int, meter: Meter, elsewhere: Callable[[], int]
    ) -> None:
        """`elsewhere` gives the bytes that are in flight or set aside, which also take room."""
        self._services = services
        self._meter = meter
        self._elsewhere = elsewhere
        self.limit = limit
        self.lanes = {kind.name: TypeQueue(services, kind) for kind in types}
        for name in services.log.unclaimed("bridge/spool/") + services.log.unclaimed("bridge/latest/"):
            self.lane(name.rpartition("/")[2])
        self._again = services.log.queue("bridge/again")
        for delivery in self._again.open.values():
            self._insert(UplinkMessage(delivery, UplinkMetadata.from_origin(delivery.origin)))
        self._most = limit  # No more than this is in use. It saves adding up the lanes for every message.
        self._full: set[Priority] = set()
        self._sweeper = services.timers.new(self._sweep)
        self._sweeper.set(services.clock.now)

    @property
    def size(self) -> int:
        stored = sum(lane.every.size + lane.latest.size for lane in self.lanes.values())
        return stored + self._again.size + self._elsewhere()

    @property
    def refusing(self) -> list[Priority]:
        size = self.size
        self._full = {each for each in self._full if size > 0.98 * SHARES[each] * self.limit}
        return [each for each in PRIORITIES if each in self._full or size >= SHARES[each] * self.limit]

    def lane(self, name: str) -> TypeQueue:
        """A type that has gone from the settings keeps a lane, so that what it left behind drains."""
        if name not in self.lanes:
            self.lanes[name] = TypeQueue(self._services, MessageType(name, priority="last"))
        return self.lanes[name]

    def check_room(self, lane: TypeQueue, message: Message, reserved: bool) -> None:
        growth, priority = lane.intake.growth(message), lane.kind.priority
        room = self.limit if reserved else SHARES[priority] * self.limit
        if self._most + growth > room:
            self._most = self.size
            if growth > 0 and self._most + growth > room:
                text = f"the spool of {format_size(self.limit)} has no room for {priority} priority"
                if priority not in self.refusing:
                    self._services.events.emit("alert", f"{text}, which now waits on the devices")
                self._full.add(priority)
                raise Refusal(reasons.QUOTA_EXCEEDED, text)
        self._most += max(growth, 0)

    def recount(self) -> None:
        """Call when the size may have grown without `check_room`."""
        self._most = self.limit

    def add(self, lane: TypeQueue, message: Message, qos: int) -> None:
        if lane.intake.add(message, qos, self._services.clock.now):
            self._meter.tally(lane.name).superseded += 1
        if message.expires_at < self._sweeper.due_at:
            self._sweeper.set(message.expires_at + 1)

    def put_back(self, parcel: UplinkMessage) -> None:
        self._again.append(parcel.copy())
        self._insert(UplinkMessage(self._again.take(), parcel.metadata))

    def take_again(self, lane: TypeQueue) -> UplinkMessage:
        parcel = lane.again.pop(0)
        self._again.settle(parcel.delivery)
        return parcel

    def drop_passing(self) -> None:
        for lane in self.lanes.values():
            while lane.passing.size:
                lane.passing.remove(lane.passing.head())
                self._meter.tally(lane.name).dropped += 1

    def _insert(self, parcel: UplinkMessage) -> None:
        insort_left(self.lane(parcel.metadata.type).again, parcel, key=lambda each: each.metadata.serial)

    def _sweep(self) -> None:
        """Frees the room of expired messages during an outage. One behind a longer-lived one waits for that."""
        now, next_at = self._services.clock.now, NEVER
        for lane in self.lanes.values():
            for _ in range(EXPIRIES_A_TURN):
                if (backlog := lane.backlog()) is None:
                    break
                head = backlog.head()
                if head.message.expires_at >= now:
                    next_at = min(next_at, head.message.expires_at + 1)
                    break
                backlog.remove(head)
                self._meter.tally(lane.name).expired += 1
            else:
                next_at = now + 0.01
        self._sweeper.set(next_at)
