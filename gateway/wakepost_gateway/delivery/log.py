"""Queues on disk, over one log in which each message is written once.

At each commit the new messages become segments of the log, and each queue that grew adds a page that points into
them. A queue holds one page in memory however long it is. A segment goes when the last page that names it does.
"""

from typing import Final

from wakepost_gateway.delivery.origins import decode_origin, encode_origin
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.timers import Timers
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import (
    NUMBER,
    NUMBERS,
    PAGE,
    QUEUE,
    SEGMENT,
    DeliveryRecord,
    MessageRecord,
    QueueRecord,
)

SEGMENT_BYTES: Final = 65_536
PAGES_FREED_AT_ONCE: Final = 500
FREE_AGAIN_S: Final = 0.1


def message_record(message: Message) -> MessageRecord:
    expires_at = None if message.expires_at == NEVER else message.expires_at
    return message.topic, message.payload, message.qos, message.retain, message.properties, expires_at


def message_from(record: MessageRecord) -> Message:
    topic, payload, qos, retain, properties, expires_at = record
    return Message(topic, payload, qos, retain, properties, NEVER if expires_at is None else expires_at)


class Page:
    """The positions from `start` up to `end` of one queue."""

    def __init__(self, start: int, records: list[DeliveryRecord]) -> None:
        self.start = start
        self.end = start + len(records)
        self.segments = {record[0] for record in records}


class Segment:
    def __init__(self, number: int) -> None:
        self.number = number
        self.messages: list[MessageRecord] = []
        self.size = 0
        self.pages = 0


class Log:
    def __init__(self, journal: Journal, clock: Clock, timers: Timers) -> None:
        self.journal = journal
        self._clock = clock
        self.unsaved: list[DurableQueue] = []
        self.unsaved_bytes = 0
        self._unclaimed = {key[len("queue/") :]: QUEUE.decode(data) for key, data in journal.scan("queue/")}
        self._next_segment = NUMBER.decode(journal.get("segments") or NUMBER.encode(0))
        # By name, the first and last positions of each run of pages that discarded queues have yet to free.
        self._ruins = {key[len("ruins/") :]: NUMBERS.decode(data) for key, data in journal.scan("ruins/")}
        self._clearing = timers.new(self._clear_ruins)
        if self._ruins:
            self._clearing.set(clock.now)

    def queue(self, name: str) -> "DurableQueue":
        """The stored queue of that name, or a new one. Ask once for each, or again after it is discarded."""
        queue = DurableQueue(self, name, self._unclaimed.pop(name, None))
        if name in self._ruins and not queue.tail:
            queue.taken = queue.tail = self._ruins[name][-1]
        return queue

    def records(self, name: str, start: int) -> list[DeliveryRecord]:
        return PAGE.decode(self.journal.get(f"page/{name}/{start}"))

    def free(self, name: str, page: Page) -> None:
        self.journal.delete(f"page/{name}/{page.start}")
        for number in page.segments:
            self._release(number)

    def ruin(self, name: str, start: int, end: int) -> None:
        """Frees a run of pages bit by bit, since it may be a million long."""
        self._ruins.setdefault(name, []).extend([start, end])
        self.journal.put(f"ruins/{name}", NUMBERS.encode(self._ruins[name]))
        self._clearing.set(min(self._clearing.due_at, self._clock.now))

    def unclaimed(self, prefix: str) -> list[str]:
        """The names of stored queues that nobody has asked for."""
        return sorted(name for name in self._unclaimed if name.startswith(prefix))

    def save(self) -> None:
        queues, self.unsaved, self.unsaved_bytes = self.unsaved, [], 0
        additions = [queue.additions() for queue in queues]
        places, segments = self._place(additions)
        for queue, deliveries in zip(queues, additions, strict=True):
            records: list[DeliveryRecord] = []
            for delivery in deliveries:
                number, index = places[delivery.message]
                origin = encode_origin(delivery.origin)
                records.append(
                    (number, index, delivery.qos, delivery.retain, delivery.subscription_ids, origin)
                )
            for number in queue.write(records):
                segments[number].pages += 1
        for segment in segments.values():
            self.journal.put(f"segment/{segment.number}", SEGMENT.encode(segment.messages))
            if segment.pages > 1:
                self.journal.put(f"holders/{segment.number}", NUMBER.encode(segment.pages))
        if segments:
            self.journal.put("segments", NUMBER.encode(self._next_segment))

    def _place(
        self, additions: list[list[Delivery]]
    ) -> tuple[dict[Message, tuple[int, int]], dict[int, Segment]]:
        """Messages share a segment only if the same queues want them, so that a slow queue pins only its own."""
        audiences: dict[Message, int] = {}
        for number, deliveries in enumerate(additions):
            for delivery in deliveries:
                audiences[delivery.message] = (
                    audiences.get(delivery.message, 0) * 8191 + number + 1
                ) % 131_071
        places: dict[Message, tuple[int, int]] = {}
        segments: dict[int, Segment] = {}
        filling: dict[int, Segment] = {}
        for message, audience in audiences.items():
            segment = filling.get(audience)
            if segment is None or segment.size >= SEGMENT_BYTES:
                segment = filling[audience] = segments[self._next_segment] = Segment(self._next_segment)
                self._next_segment += 1
            places[message] = (segment.number, len(segment.messages))
            segment.messages.append(message_record(message))
            segment.size += message.size
        return places, segments

    def _clear_ruins(self) -> None:
        freed = 0
        while self._ruins and freed < PAGES_FREED_AT_ONCE:
            name, runs = self._ruins.popitem()
            while runs and freed < PAGES_FREED_AT_ONCE:
                page = Page(runs[0], self.records(name, runs[0]))
                self.free(name, page)
                freed += 1 + (page.end - page.start) // 50
                runs = runs[2:] if page.end == runs[1] else [page.end, *runs[1:]]
            if runs:
                self._ruins[name] = runs
                self.journal.put(f"ruins/{name}", NUMBERS.encode(runs))
            else:
                self.journal.delete(f"ruins/{name}")
        if self._ruins:
            self._clearing.set(self._clock.now + FREE_AGAIN_S)

    def _release(self, number: int) -> None:
        """One page fewer names this segment. `holders/NUMBER` counts them where there is more than one."""
        key = f"holders/{number}"
        refcounts = self.journal.get(key)
        if refcounts is None:
            self.journal.delete(f"segment/{number}")
        elif (left := NUMBER.decode(refcounts) - 1) > 1:
            self.journal.put(key, NUMBER.encode(left))
        else:
            self.journal.delete(key)


class DurableQueue(Queue):
    """Its changes join the journal's open batch. It is for the caller to `require` that batch."""

    def __init__(self, log: Log, name: str, record: QueueRecord | None) -> None:
        super().__init__()
        self._log = log
        self._name = name
        self._pages: list[Page] = []  # Those that have been taken from, and are not yet all settled.
        self._reading: list[Delivery] = []  # What is left of the last of them, last first.
        self._fresh: list[Delivery] = []  # What has come since the last commit.
        self._listed = False
        self._discarded = False
        if record is not None:
            self._restore(record)

    @property
    def _stored(self) -> int:
        """Positions before this are in pages."""
        return self.tail - len(self._fresh)

    def changed(self) -> None:
        if not self._listed:
            self._listed = True
            self._log.unsaved.append(self)
            self._log.journal.touch(self._log)

    def discard(self) -> None:
        start = self._pages[0].start if self._pages else self.taken
        if self.length:
            if start < self._stored:
                self._log.ruin(self._name, start, self._stored)
        else:
            for page in self._pages:
                self._log.free(self._name, page)
        if self.tail:
            self._log.journal.delete(f"queue/{self._name}")
        self._fresh, self._discarded = [], True

    def additions(self) -> list[Delivery]:
        """What this commit must store. Whatever came and was settled since the last one is left out."""
        del self._fresh[: max(0, self.oldest - self._stored)]
        return self._fresh

    def write(self, additions: list[DeliveryRecord]) -> set[int]:
        """Adds a page, frees those that are settled, and returns the segments that the new page names."""
        self._listed = False
        if self._discarded:
            return set()
        page = Page(self._stored, additions)
        if additions:
            self._log.journal.put(f"page/{self._name}/{page.start}", PAGE.encode(additions))
            if self.taken > page.start:
                self._pages.append(page)
                self._reading = self._fresh[self.taken - page.start :][::-1]
            self._fresh = []
        oldest = self.oldest
        settled = [old for old in self._pages if old.end <= oldest]
        del self._pages[: len(settled)]
        for old in settled:
            self._log.free(self._name, old)
        first_page = self._pages[0].start if self._pages else self.taken
        released = [position for position, delivery in self.open.items() if delivery.released]
        record = QueueRecord(first_page, self.taken, self.tail, self.size, list(self.open), released)
        self._log.journal.put(f"queue/{self._name}", QUEUE.encode(record))
        return page.segments

    def _keep(self, delivery: Delivery) -> None:
        self._fresh.append(delivery)
        self._log.unsaved_bytes += delivery.message.size

    def _next(self) -> Delivery:
        if self.taken >= self._stored:
            return self._fresh[self.taken - self._stored]
        if not self._reading:
            self._reading = self._read(self.taken)[::-1]
        return self._reading.pop()

    def _read(self, start: int) -> list[Delivery]:
        records = self._log.records(self._name, start)
        page = Page(start, records)
        self._pages.append(page)
        segments = {
            number: SEGMENT.decode(self._log.journal.get(f"segment/{number}")) for number in page.segments
        }
        deliveries: list[Delivery] = []
        for number, index, qos, retain, subscription_ids, origin in records:
            message = message_from(segments[number][index])
            delivery = Delivery(message, qos, retain, subscription_ids, decode_origin(origin))
            delivery.position = start + len(deliveries)
            deliveries.append(delivery)
        return deliveries

    def _restore(self, record: QueueRecord) -> None:
        self.taken, self.tail, self.size = record.taken, record.tail, record.size
        still_open, released = set(record.open), set(record.released)
        start: int = record.first_page
        while start < self.taken:
            deliveries = self._read(start)
            for delivery in deliveries:
                if delivery.position in still_open:
                    delivery.released = delivery.position in released
                    self.open[delivery.position] = delivery
                    self.open_size += delivery.message.size
            self._reading = deliveries[self.taken - start :][::-1]
            start += len(deliveries)
