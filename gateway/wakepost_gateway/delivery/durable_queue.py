"""A queue on disk, as a chain of pages. It holds only its open deliveries in memory."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.delivery.origins import FromUplink, decode_origin
from wakepost_gateway.delivery.pages import LOST_RECORD, Page, PageStore
from wakepost_gateway.delivery.queue import LOST, OVERHEAD_BYTES, Delivery, Queue
from wakepost_gateway.store.records import (
    QUEUE,
    DeliveryRecord,
    QueueRecord,
)

# The state of a position that was sent before its queue was unloaded. The numbers are part of the stored format.
SETTLED: Final = 0
UNACKNOWLEDGED: Final = 1
RELEASED: Final = 2


class DurableQueue(Queue):
    """A queue that is saved with each commit. To wait for that commit, call `Journal.require`."""

    def __init__(
        self,
        store: PageStore,
        name: str,
        record: QueueRecord | None,
        request_save: Callable[["DurableQueue"], None],
    ) -> None:
        super().__init__()
        self._store = store
        self._request_save = request_save
        self._name = name
        self._pages: list[Page] = []  # The pages that have been read and are not yet fully settled.
        self._page_offset = 0  # After `unload`, how far `taken` is into its page, which has to be read again.
        self._resends = b""  # The states of the positions up to `resend_end`.
        self._unsaved: list[Delivery] = []  # Appended since the last commit.
        self._save_requested = False
        self._discarded = False
        if record is not None:
            self._restore(record)
        if not self.tail:  # Start past any discarded queue's pages, whose keys have the same name.
            self.taken = self.tail = store.discarded_end(name)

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
        if delivery.message is LOST and _is_counted_here(delivery):
            self._store.count_lost(1)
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
            self._request_save(self)

    def discard(self) -> None:
        start = self._first_page
        self._set_resends(b"")
        if self.length:
            if start < self._stored_end:
                self._store.free_later(self._name, start, self._stored_end)
        else:
            for page in self._pages:
                self._store.free(self._name, page)
        if self.tail:
            QUEUE.delete(self._store.journal, self._name)
        self._unsaved, self._discarded, self.size = [], True, 0

    def additions(self) -> list[Delivery]:
        """The deliveries appended since the last commit, without the leading ones that are already settled."""
        del self._unsaved[: max(0, self.oldest - self._stored_end)]
        return self._unsaved

    def add_page(self, records: list[DeliveryRecord]) -> set[int]:
        """Stores the first of the `additions`, and returns the segments that their page refers to."""
        page = Page(self._stored_end, records)
        self._store.add_page(self._name, page, records)
        if self.taken > page.start:
            self._pages.append(page)
            if self.taken < page.end:
                self._store.cache_page(page, records)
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
        QUEUE.put(self._store.journal, self._name, record)

    def _free_settled_pages(self) -> None:
        oldest = self.oldest
        settled = [old for old in self._pages if old.end <= oldest]
        del self._pages[: len(settled)]
        for old in settled:
            self._store.free(self._name, old)

    def _state(self, position: int) -> int:
        return self._resends[position - self.resend_end]

    def _waiting_resends(self) -> bytes:
        """The states of the positions from `taken` to `resend_end`."""
        return self._resends[self.taken - self.resend_end :]

    def _set_resends(self, states: bytes) -> None:
        """`states` starts at the position `taken`."""
        self._store.memory.sessions += len(states) - len(self._resends)
        self._resends = states
        self.resend_end = self.taken + len(states)
        self._settled_ahead = states.count(SETTLED)

    def _push(self, delivery: Delivery) -> None:
        self._unsaved.append(delivery)
        self._store.memory.unsaved += delivery.memory_bytes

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
            records = self._store.page_records(self._name, start, self._stored_end)
            self._pages.append(Page(start, records))
            self._store.cache_page(self._pages[-1], records)
            start += len(records)
        return self._pages[-1]

    def _read(self, position: int) -> Delivery:
        page = self._page_at(position)
        records = page.records
        if records is None:
            records = self._store.page_records(self._name, page.start, page.end)
            records += [LOST_RECORD] * (page.end - page.start - len(records))
            self._store.cache_page(page, records)
        number, index, qos, retain, subscription_ids, origin = records[position - page.start]
        message = self._store.message(number, index)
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
            # At QoS 2, the receiver may still need PUBREL.
            if delivery.message is LOST and delivery.qos != 2 and _is_counted_here(delivery):
                self.settle(delivery)


def _is_counted_here(lost: Delivery) -> bool:
    """The bridge counts what it had prepared for the cloud, which may be a pack of many messages or a spare copy."""
    return not isinstance(lost.origin, FromUplink)
