"""Messages that were refused and set aside. They stay on disk until an operator retries or discards them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from wakepost_gateway.bridge.records import REFUSED, REFUSED_INDEX, RefusedIndex, RefusedRecord
from wakepost_gateway.bridge.status import RefusedMessage
from wakepost_gateway.delivery.log import message_from
from wakepost_gateway.delivery.queue import OVERHEAD_BYTES
from wakepost_gateway.runtime.report_limiter import ReportLimiter
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

PREVIEW_BYTES = 200
REPORT_EVERY_S = 10
BYTES_PER_SLICE = 200_000


@dataclass
class BulkRemoval:
    """An unfinished request to remove all messages, or all of one device's."""

    next: int
    end: int
    retry: bool
    device: str | None = None


class RefusedStore:
    def __init__(self, services: Services, resubmit: Callable[[RefusedRecord], None]) -> None:
        self._services = services
        self._journal = services.journal
        self._resubmit = resubmit
        self._index = REFUSED_INDEX.get(services.journal) or RefusedIndex()
        self._reports: ReportLimiter[None] = ReportLimiter(
            services.timers, services.clock, REPORT_EVERY_S, self._report_sum
        )
        self._bulk_removals: list[BulkRemoval] = []
        self._bulk_job = SlicedJob(services.timers, services.clock, self._remove_slice)
        if services.log.repaired:  # The index, or some of the messages that it counts, may have been lost.
            self._index = RefusedIndex(next=self._index.next)
            for number, record in REFUSED.scan(services.journal):
                self._index.next = max(self._index.next, int(number) + 1)
                self._update_index(record, 1)
            services.journal.touch(self)

    @property
    def count(self) -> int:
        return self._index.count

    @property
    def size(self) -> int:
        return self._index.size

    @property
    def removing(self) -> bool:
        """Whether a removal of many messages has yet to finish."""
        return bool(self._bulk_removals)

    def size_of(self, device: str) -> int:
        return self._index.device_sizes.get(device, 0)

    def add(self, record: RefusedRecord) -> None:
        REFUSED.put(self._journal, str(self._index.next), record)
        self._index.next += 1
        self._update_index(record, 1)
        if self._reports.allow(None):
            text = f"set aside a message to {record.message[0]!r}: {record.text}. See `wakepost refused list`"
            self._services.events.emit("refusal", text, "", record.reason)

    def page(self, after: int = 0, limit: int = 100) -> list[RefusedMessage]:
        """Lists the messages with numbers above `after`, oldest first."""
        listed = []
        for number, record in islice(self._scan(after + 1, self._index.next), limit):
            message = message_from(record.message)
            preview = message.payload[:PREVIEW_BYTES].decode(errors="backslashreplace")
            listed.append(
                RefusedMessage(
                    number,
                    record.type,
                    message.topic,
                    len(message.payload),
                    f"a pack of {record.pack_count}" if record.pack_count else preview,
                    record.reason,
                    record.text,
                    self._services.clock.now - record.refused_at,
                )
            )
        return listed

    def retry(self, numbers: list[int] | None) -> int:
        """Moves messages to the back of the spool, and returns how many were found. None means all."""
        return self._remove_many(numbers, retry=True)

    def discard(self, numbers: list[int] | None) -> int:
        """Deletes messages, and returns how many were found. None means all."""
        return self._remove_many(numbers, retry=False)

    def purge(self, device: str) -> None:
        if self.size_of(device):
            self._bulk_removals.append(BulkRemoval(0, self._index.next, False, device))
            self._bulk_job.run_now()

    def save(self) -> None:
        REFUSED_INDEX.put(self._journal, "", self._index)

    def _remove_many(self, numbers: list[int] | None, retry: bool) -> int:
        count = self.count
        if numbers is None:  # There may be a million, so the work is spread over many turns.
            self._bulk_removals.append(BulkRemoval(0, self._index.next, retry))
            self._bulk_job.run_now()
            return count
        found = [(number, record) for number in sorted(set(numbers)) if (record := self._get(number))]
        for number, record in found:
            self._remove(number, record, retry)
        return len(found)

    def _remove_slice(self) -> bool:
        if not self._bulk_removals:
            return False
        if self._services.memory.must_commit:
            return True  # Retried messages stay in memory until they are committed.
        removal, size = self._bulk_removals[0], 0
        for number, record in self._scan(removal.next, removal.end):
            removal.next = number + 1
            if removal.device is None:
                self._index.first = removal.next
            if removal.device in (None, record.device):
                self._remove(number, record, removal.retry)
            if (size := size + message_from(record.message).size + OVERHEAD_BYTES) > BYTES_PER_SLICE:
                return True
        del self._bulk_removals[0]
        return bool(self._bulk_removals)

    def _get(self, number: int) -> RefusedRecord | None:
        return REFUSED.get(self._journal, str(number))

    def _scan(self, start: int, end: int) -> Iterator[tuple[int, RefusedRecord]]:
        for number in range(max(start, self._index.first), end):
            if record := self._get(number):
                yield number, record

    def _remove(self, number: int, record: RefusedRecord, retry: bool) -> None:
        REFUSED.delete(self._journal, str(number))
        self._update_index(record, -1)
        if retry:
            self._resubmit(record)

    def _update_index(self, record: RefusedRecord, change: int) -> None:
        """A message counts at the size that it had in the spool, so setting it aside takes no room from alarms."""
        index = self._index
        index.count += change
        size = change * (message_from(record.message).size + OVERHEAD_BYTES)
        index.size += size
        if record.device and (left := index.device_sizes.pop(record.device, 0) + size) > 0:
            index.device_sizes[record.device] = left
        if not index.count:
            index.first = index.next
        self._journal.touch(self)

    def _report_sum(self, _: None, count: int) -> None:
        self._services.events.emit("refusal", f"set aside {count} more messages")
