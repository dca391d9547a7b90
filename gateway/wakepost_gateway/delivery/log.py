"""Queues on disk, over one log in which each message is written once.

At each commit the new messages are stored in *segments*, and each queue that grew stores a *page*: a list of
references to messages in those segments. A segment is deleted with the last page that refers to it.

A queue holds only its open deliveries in memory. It reads the others through one cache of pages and segments, so
queues that want the same message get the same object.

Pages and segments are small, since damage to one costs all its messages. Each of those then reads as `LOST`.
"""

from typing import Any, Final

from wakepost_gateway.delivery.origins import decode_origin, encode_origin
from wakepost_gateway.delivery.queue import DELIVERY_BYTES, LOST, OVERHEAD_BYTES, Delivery, Queue
from wakepost_gateway.delivery.repair import repair_log
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.memory import MemoryBudget
from wakepost_gateway.runtime.problems import Problems
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.runtime.timers import Timers
from wakepost_gateway.store.damage import NEEDS_REPAIR
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import (
    LOG_BYTES,
    NEXT_SEGMENT,
    PAGE,
    PENDING_DELETES,
    QUEUE,
    REFCOUNT,
    SEGMENT,
    DeliveryRecord,
    MessageRecord,
    QueueRecord,
)
from wakepost_gateway.store.table import Table

SEGMENT_BYTES: Final = 65_536
SEGMENT_MESSAGES: Final = 64
PAGE_DELIVERIES: Final = 128
PAGES_FREED_PER_SLICE: Final = 500
FREE_PAUSE_S: Final = 0.1
CACHE_BYTES: Final = 8_000_000  # Or less, under a small memory budget.
TEMPORARY: Final = "temporary/"  # The names of queues that do not outlive the process start with this.

# The state of a position that was sent before its queue was unloaded. The numbers are part of the stored format.
SETTLED: Final = 0
UNACKNOWLEDGED: Final = 1
RELEASED: Final = 2

LOST_RECORD: Final[DeliveryRecord] = (-1, 0, 1, False, b"", "")  # What a lost page reads as.


def message_record(message: Message) -> MessageRecord:
    expires_at = None if message.expires_at == NEVER else message.expires_at
    return message.topic, message.payload, message.qos, message.retain, message.properties, expires_at


def message_from(record: MessageRecord) -> Message:
    topic, payload, qos, retain, properties, expires_at = record
    return Message(topic, payload, qos, retain, properties, NEVER if expires_at is None else expires_at)


class Page:
    """One queue's positions from `start` up to `end`, and the segments that hold their messages."""

    def __init__(self, start: int, records: list[DeliveryRecord]) -> None:
        self.start = start
        self.end = start + len(records)
        self.segments = {record[0] for record in records}
        self.records: list[DeliveryRecord] | None = None  # Set while the page is in the cache.


class Segment:
    """A segment that is being filled for the next commit."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.messages: list[MessageRecord] = []
        self.size = 0
        self.refcount = 0  # How many pages refer to it.


class Log:
    """Creates the durable queues, saves them all together at each commit, and frees their segments."""

    def __init__(
        self, journal: Journal, clock: Clock, timers: Timers, memory: MemoryBudget, problems: Problems
    ) -> None:
        self.journal = journal
        self.memory = memory
        self._problems = problems
        self._lost = 0  # How many lost messages have been settled since the last commit.
        self._unclaimed = {name for name, _ in QUEUE.scan(journal)}
        self.repaired = bool(NEEDS_REPAIR.get(journal))  # Whether this start follows a salvage.
        if self.repaired:
            self._unclaimed.update(repair_log(journal))
            NEEDS_REPAIR.delete(journal)
        self.unsaved: list[DurableQueue] = []
        self.size = LOG_BYTES.get(journal) or 0  # Of all pages and segments on disk.
        self._cached_pages: list[Page] = []
        self._cached_segments: dict[int, list[Message]] = {}
        self._cached_page_bytes = 0
        self._cache_limit = min(memory.cache_limit, CACHE_BYTES) // 2  # For pages, and again for segments.
        self._temporary_queues = 0
        self._next_segment = NEXT_SEGMENT.get(journal) or 0
        self._last_shared = self._next_segment - 1  # No later segment has a stored count, which saves a read.
        # By queue name, the ranges of positions to free, as a flat list: start, end, start, end and so on.
        self._pending_deletes = dict(PENDING_DELETES.scan(journal))
        self._deleter = SlicedJob(timers, clock, self._free_pending, FREE_PAUSE_S)
        if self._pending_deletes:
            self._deleter.run_soon()
        for name in self.unclaimed(TEMPORARY):
            self.queue(name).discard()

    def queue(self, name: str) -> "DurableQueue":
        """The stored queue of that name, or a new one. Call it once for each name, and again only after a discard."""
        queue = DurableQueue(self, name, QUEUE.get(self.journal, name) if name in self._unclaimed else None)
        self._unclaimed.discard(name)
        if name in self._pending_deletes and not queue.tail:
            # Start past the discarded queue's pages, whose keys have the same name.
            queue.taken = queue.tail = self._pending_deletes[name][-1]
        return queue

    def temporary_queue(self) -> "DurableQueue":
        """A new queue, which the next start deletes."""
        self._temporary_queues += 1
        return self.queue(f"{TEMPORARY}{self._temporary_queues}")

    def page_records(self, name: str, start: int, end: int) -> list[DeliveryRecord]:
        """The page at `start`. A lost one is taken to reach as far as the next page, or as `end`."""
        if records := PAGE.get_expected(self.journal, f"{name}/{start}"):
            return records
        length = 1
        while length < min(end - start, PAGE_DELIVERIES) and not PAGE.size(
            self.journal, f"{name}/{start + length}"
        ):
            length += 1
        return [LOST_RECORD] * length

    def count_lost(self, count: int) -> None:
        self._lost += count
        self.journal.touch(self)

    def cache_page(self, page: Page, records: list[DeliveryRecord]) -> None:
        if self._cached_page_bytes > self._cache_limit:
            for cached in self._cached_pages:
                cached.records = None
            self.memory.log -= self._cached_page_bytes
            self._cached_pages, self._cached_page_bytes = [], 0
        page.records = records
        self._cached_pages.append(page)
        size = DELIVERY_BYTES * (1 + len(records))
        self._cached_page_bytes += size
        self.memory.log += size

    def message(self, number: int, index: int) -> Message:
        """One message of a segment, or `LOST`."""
        messages = self._cached_segments.get(number)
        if messages is None:
            if self.memory.log - self._cached_page_bytes > self._cache_limit:
                self._cached_segments.clear()
                self.memory.log = self._cached_page_bytes
            records = SEGMENT.get_expected(self.journal, str(number)) or []
            messages = self._cached_segments[number] = [message_from(record) for record in records]
            self.memory.log += sum([message.size + DELIVERY_BYTES for message in messages])
        return messages[index] if 0 <= index < len(messages) else LOST

    def free(self, name: str, page: Page) -> None:
        self._delete(PAGE, f"{name}/{page.start}")
        for number in page.segments:
            self._release(number)

    def free_later(self, name: str, start: int, end: int) -> None:
        """Frees a range of pages over later turns, since there may be a million of them."""
        self._pending_deletes.setdefault(name, []).extend([start, end])
        PENDING_DELETES.put(self.journal, name, self._pending_deletes[name])
        self._deleter.run_soon()

    def unclaimed(self, prefix: str) -> list[str]:
        """The names of stored queues that `queue` has not been called for since start-up."""
        return sorted(name for name in self._unclaimed if name.startswith(prefix))

    def save(self) -> None:
        queues, self.unsaved = self.unsaved, []
        additions = [queue.additions() for queue in queues]
        locations, segments = self._assign_segments(additions)
        for queue, deliveries in zip(queues, additions, strict=True):
            records: list[DeliveryRecord] = []
            for delivery in deliveries:
                number, index = locations[delivery.message]
                origin = encode_origin(delivery.origin)
                records.append(
                    (number, index, delivery.qos, delivery.retain, delivery.subscription_ids, origin)
                )
            for start in range(0, len(records), PAGE_DELIVERIES):
                for number in queue.add_page(records[start : start + PAGE_DELIVERIES]):
                    segments[number].refcount += 1
            queue.write()
        for segment in segments.values():
            self.size += SEGMENT.put(self.journal, str(segment.number), segment.messages)
            if segment.refcount > 1:
                REFCOUNT.put(self.journal, str(segment.number), segment.refcount)
                self._last_shared = segment.number
        if segments:
            NEXT_SEGMENT.put(self.journal, "", self._next_segment)
        LOG_BYTES.put(self.journal, "", self.size)
        self.journal.messages += len(locations)
        if self._lost:
            lost, self._lost = self._lost, 0
            self._problems.add("lost-messages", "critical", lost, _describe_loss)

    def _assign_segments(
        self, additions: list[list[Delivery]]
    ) -> tuple[dict[Message, tuple[int, int]], dict[int, Segment]]:
        """Returns each message's segment number and index, and the new segments by number.

        Messages share a segment only if they are in the same queues, so that a slow queue does not keep other
        queues' messages on disk. The sets of queues are compared by hash: a collision only delays a deletion.
        """
        queue_set_hashes: dict[Message, int] = {}
        for number, deliveries in enumerate(additions):
            for delivery in deliveries:
                hash_so_far = queue_set_hashes.get(delivery.message, 0)
                queue_set_hashes[delivery.message] = (hash_so_far * 8191 + number + 1) % 131_071
        locations: dict[Message, tuple[int, int]] = {}
        segments: dict[int, Segment] = {}
        filling: dict[int, Segment] = {}
        for message, queue_set_hash in queue_set_hashes.items():
            segment = filling.get(queue_set_hash)
            if segment is None or segment.size >= SEGMENT_BYTES or len(segment.messages) >= SEGMENT_MESSAGES:
                segment = filling[queue_set_hash] = segments[self._next_segment] = Segment(self._next_segment)
                self._next_segment += 1
            locations[message] = (segment.number, len(segment.messages))
            segment.messages.append(message_record(message))
            segment.size += message.size
        return locations, segments

    def _free_pending(self) -> bool:
        """Frees some pages of discarded queues. Returns whether any are left."""
        freed = 0
        while self._pending_deletes and freed < PAGES_FREED_PER_SLICE:
            name, ranges = self._pending_deletes.popitem()
            while ranges and freed < PAGES_FREED_PER_SLICE:
                page = Page(ranges[0], self.page_records(name, ranges[0], ranges[1]))
                self.free(name, page)
                freed += 1 + (page.end - page.start) // 50  # A long page counts as several.
                ranges = ranges[2:] if page.end >= ranges[1] else [page.end, *ranges[1:]]
            if ranges:
                self._pending_deletes[name] = ranges
                PENDING_DELETES.put(self.journal, name, ranges)
            else:
                PENDING_DELETES.delete(self.journal, name)
        return bool(self._pending_deletes)

    def _delete(self, table: Table[Any], key: str) -> None:
        """Deletes a page or a segment. Those of format 1 were never added to `size`."""
        self.size = max(0, self.size - table.size(self.journal, key))
        table.delete(self.journal, key)
        self.journal.touch(self)

    def _release(self, number: int) -> None:
        """Drops one reference to a segment, and deletes it with the last. A count of 1 is not stored."""
        key = str(number)
        refcount = REFCOUNT.get(self.journal, key) if number <= self._last_shared else None
        if refcount is None:
            if not self.journal.was_lost(REFCOUNT.prefix + key):  # The next start counts its pages again.
                self._delete(SEGMENT, key)
        elif refcount > 2:
            REFCOUNT.put(self.journal, key, refcount - 1)
        else:
            REFCOUNT.delete(self.journal, key)


class DurableQueue(Queue):
    """A queue that is saved with each commit. To wait for that commit, call `Journal.require`."""

    def __init__(self, log: Log, name: str, record: QueueRecord | None) -> None:
        super().__init__()
        self._log = log
        self._name = name
        self._pages: list[Page] = []  # The pages that have been read and are not yet fully settled.
        self._page_offset = 0  # After `unload`, how far `taken` is into its page, which has to be read again.
        self._resends = b""  # The states of the positions up to `resend_end`.
        self._unsaved: list[Delivery] = []  # Appended since the last commit.
        self._save_requested = False
        self._discarded = False
        if record is not None:
            self._restore(record)

    @property
    def _stored_end(self) -> int:
        """The first position that is not yet stored in a page."""
        return self.tail - len(self._unsaved)

    @property
    def _first_page(self) -> int:
        """The position at which the oldest stored page starts."""
        return self._pages[0].start if self._pages else self.taken - self._page_offset

    def take(self) -> Delivery:
        delivery = super().take()
        if len(self._resends):
            delivery.released = self._state(delivery.position) == RELEASED
            while self.taken < self.resend_end and self._state(self.taken) == SETTLED:
                if self.taken < self._stored_end:
                    self._page_at(self.taken)  # A page is freed only once it has been read.
                self.taken += 1
                self._settled_ahead -= 1
            if self.taken == self.resend_end:
                self._set_resends(b"")
        return delivery

    def settle(self, delivery: Delivery) -> None:
        super().settle(delivery)
        if delivery.message is LOST:
            self._log.count_lost(1)
        # The sizes of lost messages are unknown, so `size` is corrected as the queue empties.
        length = self.length
        self.size = max(self.size, length * OVERHEAD_BYTES) if length else 0

    def unload(self) -> None:
        """Moves `taken` back to the oldest open delivery, and keeps one byte of state for each position passed."""
        oldest = self.oldest
        if self._pages or self.open:
            self.changed()
        self._free_settled_pages()
        if self._pages:
            self._page_offset, self._pages = oldest - self._pages[0].start, []
        if self.open:
            states = bytearray(self.taken - oldest)
            for position, delivery in self.open.items():
                states[position - oldest] = RELEASED if delivery.released else UNACKNOWLEDGED
            resends = bytes(states) + self._waiting_resends()
            self.taken, self.open, self.open_size = oldest, {}, 0
            self._set_resends(resends)

    def changed(self) -> None:
        if not self._save_requested:
            self._save_requested = True
            self._log.unsaved.append(self)
            self._log.journal.touch(self._log)

    def discard(self) -> None:
        start = self._first_page
        self._set_resends(b"")
        if self.length:
            if start < self._stored_end:
                self._log.free_later(self._name, start, self._stored_end)
        else:
            for page in self._pages:
                self._log.free(self._name, page)
        if self.tail:
            QUEUE.delete(self._log.journal, self._name)
        self._unsaved, self._discarded = [], True

    def additions(self) -> list[Delivery]:
        """The deliveries appended since the last commit, without the leading ones that are already settled."""
        del self._unsaved[: max(0, self.oldest - self._stored_end)]
        return self._unsaved

    def add_page(self, records: list[DeliveryRecord]) -> set[int]:
        """Stores the first of the `additions`, and returns the segments that their page refers to."""
        page = Page(self._stored_end, records)
        self._log.size += PAGE.put(self._log.journal, f"{self._name}/{page.start}", records)
        if self.taken > page.start:
            self._pages.append(page)
            if self.taken < page.end:
                self._log.cache_page(page, records)
        del self._unsaved[: len(records)]
        return page.segments

    def write(self) -> None:
        """Frees the settled pages, and stores the queue's record."""
        self._save_requested = False
        if self._discarded:
            return
        self._free_settled_pages()
        released = [position for position, delivery in self.open.items() if delivery.released]
        record = QueueRecord(
            self._first_page,
            self.taken,
            self.tail,
            self.size,
            list(self.open),
            released,
            self._waiting_resends(),
        )
        QUEUE.put(self._log.journal, self._name, record)

    def _free_settled_pages(self) -> None:
        oldest = self.oldest
        settled = [old for old in self._pages if old.end <= oldest]
        del self._pages[: len(settled)]
        for old in settled:
            self._log.free(self._name, old)

    def _state(self, position: int) -> int:
        return self._resends[position - self.resend_end]

    def _waiting_resends(self) -> bytes:
        """The states of the positions from `taken` to `resend_end`."""
        return self._resends[self.taken - self.resend_end :]

    def _set_resends(self, states: bytes) -> None:
        """`states` starts at the position `taken`."""
        self._log.memory.sessions += len(states) - len(self._resends)
        self._resends = states
        self.resend_end = self.taken + len(states)
        self._settled_ahead = states.count(SETTLED)

    def _push(self, delivery: Delivery) -> None:
        self._unsaved.append(delivery)
        self._log.memory.unsaved += delivery.memory_bytes

    def _pop(self) -> Delivery:
        if self.taken >= self._stored_end:
            return self._unsaved[self.taken - self._stored_end]
        return self._read(self.taken)

    def _page_at(self, position: int) -> Page:
        """The page with a position, which must be in the last page that was read or in the next."""
        if self._pages and position < self._pages[-1].end:
            return self._pages[-1]
        start, self._page_offset = position - self._page_offset, 0
        while start <= position:
            records = self._log.page_records(self._name, start, self._stored_end)
            self._pages.append(Page(start, records))
            self._log.cache_page(self._pages[-1], records)
            start += len(records)
        return self._pages[-1]

    def _read(self, position: int) -> Delivery:
        page = self._page_at(position)
        records = page.records
        if records is None:
            records = self._log.page_records(self._name, page.start, page.end)
            records += [LOST_RECORD] * (page.end - page.start - len(records))
            self._log.cache_page(page, records)
        number, index, qos, retain, subscription_ids, origin = records[position - page.start]
        message = self._log.message(number, index)
        delivery = Delivery(message, qos, retain, subscription_ids, decode_origin(origin))
        delivery.position = position
        return delivery

    def _restore(self, record: QueueRecord) -> None:
        self.taken, self.tail, self.size = record.taken, record.tail, record.size
        self._set_resends(record.resends)
        still_open, released = set(record.open), set(record.released)
        for position in range(record.first_page, self.taken):
            self._page_at(position)
            if position in still_open:
                delivery = self.open[position] = self._read(position)
                delivery.released = position in released
                self.open_size += delivery.message.size
        for delivery in list(self.open.values()):
            if (
                delivery.message is LOST and delivery.qos != 2
            ):  # At QoS 2, the receiver may still need PUBREL.
                self.settle(delivery)


def _describe_loss(count: int) -> str:
    return f"Damage to the database has destroyed {count:,} queued message{'s' * (count != 1)}"
