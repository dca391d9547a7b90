"""Messages that were refused and set aside. They stay on disk until an operator retries or discards them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from wakepost_gateway.bridge.records import REFUSED, REFUSED_INDEX, RefusedIndex, RefusedRecord
from wakepost_gateway.bridge.status import RefusedMessage
from wakepost_gateway.delivery.queue import OVERHEAD_BYTES
from wakepost_gateway.delivery.records import message_from
from wakepost_gateway.runtime.report_limiter import ReportLimiter
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

PREVIEW_BYTES = 200
REPORT_EVERY_S = 10
BYTES_PER_SLICE = 200_000


Outcome = Literal["queued", "expired", "superseded", "refused", "discarded"]
Selects = Callable[[RefusedRecord], bool]


@dataclass
class Removal:
    """A request to retry or discard. There may be a million messages, so the work is spread over many turns."""

    numbers: Iterator[int]
    selects: Selects | None
    retry: bool
    count: int = 0  # The records that it has removed.
    outcomes: Counter[Outcome] = field(default_factory=Counter)  # What became of the messages in them.
    is_done: bool = False


class RefusedStore:
    def __init__(self, services: Services, resubmit: Callable[[RefusedRecord], Iterable[Outcome]]) -> None:
        self._services = services
        self._journal = services.journal
        self._resubmit = resubmit
        self._index = REFUSED_INDEX.get(services.journal) or RefusedIndex()
        self._reports: ReportLimiter[None] = ReportLimiter(
            services.timers, services.clock, REPORT_EVERY_S, self._report_sum
        )
        self._removals: list[Removal] = []
        self._removal_job = SlicedJob(services.timers, services.clock, self._remove_slice)
        # A repair may have lost the index or some of its messages, and version 1's index has no counts by type.
        if services.log.repaired or self.count != sum(self._index.type_counts.values()):
            expected = sum(self.type_messages.values())
            self._index = RefusedIndex(next=self._index.next)
            for number, record in REFUSED.scan(services.journal):
                self._index.next = max(self._index.next, int(number) + 1)
                self._update_index(record, 1)
            services.log.count_lost(max(0, expected - sum(self.type_messages.values())))
            services.journal.touch(self)

    @property
    def count(self) -> int:
        return self._index.count

    @property
    def type_counts(self) -> dict[str, int]:
        return self._index.type_counts

    @property
    def type_messages(self) -> dict[str, int]:
        """Like `type_counts`, with each pack counted as the messages that it holds."""
        return self._index.type_messages

    @property
    def numbers(self) -> range:
        """Every message's number is in this range. A later message always gets a higher one."""
        return range(self._index.first, self._index.next)

    @property
    def size(self) -> int:
        return self._index.size

    @property
    def removing(self) -> bool:
        """Whether a removal of many messages has yet to finish."""
        return bool(self._removals)

    def size_of(self, device: str) -> int:
        return self._index.device_sizes.get(device, 0)

    def add(self, record: RefusedRecord) -> None:
        REFUSED.put(self._journal, str(self._index.next), record)
        self._index.next += 1
        self._update_index(record, 1)
        if self._reports.allow(None):
            text = f"set aside a message to {record.message[0]!r}: {record.text}. See `wakepost refused list`"
            self._services.events.emit("refusal", text, "", record.reason)

    def get(self, number: int) -> RefusedRecord | None:
        return REFUSED.get(self._journal, str(number))

    def retry(self, numbers: Iterable[int] | None, selects: Selects | None = None) -> Removal:
        """Moves messages to the back of the spool. None means all."""
        return self._start_removal(numbers, selects, retry=True)

    def discard(self, numbers: Iterable[int] | None, selects: Selects | None = None) -> Removal:
        """Deletes messages. None means all."""
        return self._start_removal(numbers, selects, retry=False)

    def purge(self, device: str) -> None:
        if self.size_of(device):
            self.discard(None, lambda record: record.device == device)

    def save(self) -> None:
        REFUSED_INDEX.put(self._journal, "", self._index)

    def describe(self, number: int) -> RefusedMessage | None:
        if (record := self.get(number)) is None:
            return None
        message = message_from(record.message)
        preview = message.payload[:PREVIEW_BYTES].decode(errors="backslashreplace")
        return RefusedMessage(
            number,
            record.type,
            message.topic,
            len(message.payload),
            f"a pack of {record.pack_count}" if record.pack_count else preview,
            record.reason,
            record.text,
            self._services.clock.now - record.refused_at,
            record.message_count,
        )

    def _start_removal(self, numbers: Iterable[int] | None, selects: Selects | None, retry: bool) -> Removal:
        removal = Removal(iter(self.numbers if numbers is None else numbers), selects, retry)
        self._removals.append(removal)
        self._removal_job.run_now()
        return removal

    def _remove_slice(self) -> bool:
        if not self._removals:
            return False
        if self._services.memory.must_commit:
            return True  # Retried messages stay in memory until they are committed.
        removal, size = self._removals[0], 0
        for number in removal.numbers:
            record = self.get(number)
            is_selected = record is not None and (removal.selects is None or removal.selects(record))
            if number == self._index.first < self._index.next and (is_selected or record is None):
                self._index.first += 1
            if record is not None and is_selected:
                self._remove(number, record, removal)
            size += OVERHEAD_BYTES + (0 if record is None else message_from(record.message).size)
            if size > BYTES_PER_SLICE:
                return True
        self._removals.pop(0).is_done = True
        return bool(self._removals)

    def _remove(self, number: int, record: RefusedRecord, removal: Removal) -> None:
        REFUSED.delete(self._journal, str(number))
        self._update_index(record, -1)
        removal.count += 1
        if removal.retry:
            removal.outcomes.update(self._resubmit(record))
        else:
            removal.outcomes["discarded"] += record.message_count

    def _update_index(self, record: RefusedRecord, change: int) -> None:
        """A message counts at the size that it had in the spool, so setting it aside takes no room from alarms."""
        index = self._index
        index.count += change
        size = change * (message_from(record.message).size + OVERHEAD_BYTES)
        index.size += size
        if record.device:
            _add_to(index.device_sizes, record.device, size)
        _add_to(index.type_counts, record.type, change)
        _add_to(index.type_messages, record.type, change * record.message_count)
        if not index.count:
            index.first = index.next
        self._journal.touch(self)

    def _report_sum(self, _: None, count: int) -> None:
        self._services.events.emit("refusal", f"set aside {count} more messages")


def _add_to(totals: dict[str, int], key: str, amount: int) -> None:
    if (total := totals.pop(key, 0) + amount) > 0:
        totals[key] = total
