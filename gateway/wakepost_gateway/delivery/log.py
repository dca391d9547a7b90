"""Queues on disk, over one log in which each message is written once.

At each commit the new messages are stored in segments, and each queue that grew stores pages that refer to them.
`pages.py` describes both.
"""

from typing import Final

from mypy_extensions import i64, mypyc_attr

from wakepost_gateway.delivery.durable_queue import DurableQueue
from wakepost_gateway.delivery.origins import encode_origin
from wakepost_gateway.delivery.pages import PAGE_DELIVERIES, PageStore
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.delivery.records import message_record
from wakepost_gateway.delivery.repair import repair_log
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.memory import MemoryBudget
from wakepost_gateway.runtime.problems import Problems
from wakepost_gateway.runtime.timers import Timers
from wakepost_gateway.store.damage import NEEDS_REPAIR
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import (
    QUEUE,
    DeliveryRecord,
    MessageRecord,
)

SEGMENT_BYTES: Final = 65_536
SEGMENT_MESSAGES: Final = 64
TEMPORARY: Final = "temporary/"  # The names of queues that do not outlive the process start with this.


class Segment:
    """A segment that is being filled for the next commit."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.messages: list[MessageRecord] = []
        self.size = 0
        self.refcount = 0  # How many pages refer to it.


@mypyc_attr(acyclic=True)
class Location:
    """Where in the new segments a message is stored."""

    def __init__(self, message: Message) -> None:
        self.message = message
        self.queue_set_hash: i64 = 0  # Stands for the set of queues that hold the message.
        self.segment_number = 0
        self.index = 0


class Log:
    """Creates the durable queues, and saves them all together at each commit."""

    def __init__(
        self, journal: Journal, clock: Clock, timers: Timers, memory: MemoryBudget, problems: Problems
    ) -> None:
        self._journal = journal
        self.memory = memory
        self._unclaimed = {name for name, _ in QUEUE.scan(journal)}
        self.repaired = bool(NEEDS_REPAIR.get(journal))  # Whether this start follows a salvage.
        if self.repaired:
            self._unclaimed.update(repair_log(journal))
            NEEDS_REPAIR.delete(journal)
        self._store = PageStore(journal, clock, timers, memory, problems)
        self._unsaved: list[DurableQueue] = []
        self._temporary_queues = 0
        for name in self.unclaimed(TEMPORARY):
            self.queue(name).discard()

    @property
    def size(self) -> int:
        """The bytes of all pages and segments on disk."""
        return self._store.size

    def queue(self, name: str) -> DurableQueue:
        """The stored queue of that name, or a new one. Call it once for each name, and again only after a discard."""
        record = QUEUE.get(self._journal, name) if name in self._unclaimed else None
        self._unclaimed.discard(name)
        return DurableQueue(self._store, name, record, self._request_save)

    def temporary_queue(self) -> DurableQueue:
        """A new queue, which the next start deletes."""
        self._temporary_queues += 1
        return self.queue(f"{TEMPORARY}{self._temporary_queues}")

    def unclaimed(self, prefix: str) -> list[str]:
        """The names of stored queues that `queue` has not been called for since start-up."""
        return sorted(name for name in self._unclaimed if name.startswith(prefix))

    def count_lost(self, count: int) -> None:
        """Tells the operator of messages that damage has destroyed."""
        self._store.count_lost(count)

    def save(self) -> None:
        queues, self._unsaved = self._unsaved, []
        by_message: dict[Message, Location] = {}
        locations = [_locate(queue.additions(), number, by_message) for number, queue in enumerate(queues)]
        segments = self._fill_segments(list(by_message.values()))
        for queue, queue_locations in zip(queues, locations, strict=True):
            records = _page_records(queue.additions(), queue_locations)
            for start in range(0, len(records), PAGE_DELIVERIES):
                for number in queue.add_page(records[start : start + PAGE_DELIVERIES]):
                    segments[number].refcount += 1
            queue.write()
        for segment in segments.values():
            self._store.add_segment(segment.number, segment.messages, segment.refcount)
        self._journal.messages += len(by_message)

    def _request_save(self, queue: DurableQueue) -> None:
        self._unsaved.append(queue)
        self._journal.touch(self)

    def _fill_segments(self, locations: list[Location]) -> dict[int, Segment]:
        """Gives each message its place, and returns the new segments by number.

        Messages share a segment only if they are in the same queues, so that a slow queue does not keep other
        queues' messages on disk. The sets of queues are compared by hash: a collision only delays a deletion.
        """
        segments: dict[int, Segment] = {}
        filling: dict[int, Segment] = {}
        for location in locations:
            segment = filling.get(location.queue_set_hash)
            if segment is None or segment.size >= SEGMENT_BYTES or len(segment.messages) >= SEGMENT_MESSAGES:
                segment = Segment(self._store.new_segment_number())
                filling[location.queue_set_hash] = segments[segment.number] = segment
            location.segment_number, location.index = segment.number, len(segment.messages)
            segment.messages.append(message_record(location.message))
            segment.size += location.message.size
        return segments


def _locate(
    deliveries: list[Delivery], queue_number: i64, by_message: dict[Message, Location]
) -> list[Location]:
    """Returns the location of each of one queue's deliveries, adding those that are new to `by_message`."""
    locations: list[Location] = []
    for delivery in deliveries:
        location = by_message.get(delivery.message)
        if location is None:
            location = by_message[delivery.message] = Location(delivery.message)
        location.queue_set_hash = (location.queue_set_hash * 8191 + queue_number + 1) % 131_071
        locations.append(location)
    return locations


def _page_records(deliveries: list[Delivery], locations: list[Location]) -> list[DeliveryRecord]:
    return [
        (
            at.segment_number,
            at.index,
            each.qos,
            each.retain,
            each.subscription_ids,
            encode_origin(each.origin),
        )
        for each, at in zip(deliveries, locations)  # noqa: B905 - mypyc compiles only a plain `zip` to a quick loop.
    ]
