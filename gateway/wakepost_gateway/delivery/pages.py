"""The log's records on disk: how they are written, read through one cache, and freed.

Messages are stored in *segments*. A *page* is a list of references to messages, for a run of one queue's positions. A
segment is deleted with the last page that refers to it. Queues that read the same message get the same object.

Pages and segments are small, since damage to one costs all its messages. Each of those then reads as `LOST`.
"""

from typing import Any, Final

from wakepost_gateway.config.units import plural
from wakepost_gateway.delivery.queue import DELIVERY_BYTES, LOST
from wakepost_gateway.delivery.records import message_from
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.memory import MemoryBudget
from wakepost_gateway.runtime.problems import Problems
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.runtime.timers import Timers
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import (
    LOG_BYTES,
    NEXT_SEGMENT,
    PAGE,
    PENDING_DELETES,
    REFCOUNT,
    SEGMENT,
    DeliveryRecord,
    MessageRecord,
)
from wakepost_gateway.store.table import Table

PAGE_DELIVERIES: Final = 128
PAGES_FREED_PER_SLICE: Final = 500
FREE_PAUSE_S: Final = 0.1
CACHE_BYTES: Final = 8_000_000  # Or less, under a small memory budget.
LOST_RECORD: Final[DeliveryRecord] = (-1, 0, 1, False, b"", "")  # What a lost page reads as.


class Page:
    """One queue's positions from `start` up to `end`, and the segments that hold their messages."""

    def __init__(self, start: int, records: list[DeliveryRecord]) -> None:
        self.start = start
        self.end = start + len(records)
        self.segments = {record[0] for record in records}
        self.records: list[DeliveryRecord] | None = None  # Set while the page is in the cache.


class PageStore:
    """The pages of all queues, and their segments."""

    def __init__(
        self, journal: Journal, clock: Clock, timers: Timers, memory: MemoryBudget, problems: Problems
    ) -> None:
        self.journal = journal
        self.memory = memory
        self._problems = problems
        self._lost = 0  # How many lost messages have been settled since the last commit.
        self.size = LOG_BYTES.get(journal) or 0  # Of all pages and segments on disk.
        self._cached_pages: list[Page] = []
        self._cached_segments: dict[int, list[Message]] = {}
        self._cached_page_bytes = 0
        self._cache_limit = min(memory.cache_limit, CACHE_BYTES) // 2  # For pages, and again for segments.
        self._next_segment = NEXT_SEGMENT.get(journal) or 0
        self._last_shared = self._next_segment - 1  # No later segment has a stored count, which saves a read.
        # By queue name, the ranges of positions to free, as a flat list: start, end, start, end and so on.
        self._pending_deletes = dict(PENDING_DELETES.scan(journal))
        self._deleter = SlicedJob(timers, clock, self._free_pending, FREE_PAUSE_S)
        if self._pending_deletes:
            self._deleter.run_soon()

    def add_page(self, name: str, page: Page, records: list[DeliveryRecord]) -> None:
        self.size += PAGE.put(self.journal, f"{name}/{page.start}", records)

    def new_segment_number(self) -> int:
        self._next_segment += 1
        return self._next_segment - 1

    def add_segment(self, number: int, messages: list[MessageRecord], refcount: int) -> None:
        """`refcount` is how many pages refer to it."""
        self.size += SEGMENT.put(self.journal, str(number), messages)
        if refcount > 1:
            REFCOUNT.put(self.journal, str(number), refcount)
            self._last_shared = max(self._last_shared, number)
        self.journal.touch(self)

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

    def discarded_end(self, name: str) -> int:
        """The position after the pages of that name that wait to be freed, or 0 if none do."""
        return self._pending_deletes[name][-1] if name in self._pending_deletes else 0

    def save(self) -> None:
        NEXT_SEGMENT.put(self.journal, "", self._next_segment)
        LOG_BYTES.put(self.journal, "", self.size)
        if self._lost:
            lost, self._lost = self._lost, 0
            self._problems.add("lost-messages", "critical", lost, _describe_loss)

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


def _describe_loss(count: int) -> str:
    return f"Damage to the database has destroyed {plural(count, 'queued message')}"
