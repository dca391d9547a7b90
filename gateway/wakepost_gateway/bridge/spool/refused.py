"""Messages that were refused for good. They stay on disk, with the reason, until someone retries or discards them."""

from collections.abc import Callable, Iterator
from itertools import islice

from wakepost_gateway.bridge.records import REFUSED, REFUSED_INDEX, RefusedIndex, RefusedRecord
from wakepost_gateway.bridge.status import RefusedMessage
from wakepost_gateway.delivery.log import message_from
from wakepost_gateway.delivery.queue import OVERHEAD_BYTES
from wakepost_gateway.services import Services

KEY = "bridge/refused"
PREVIEW_BYTES = 200
REPORT_EVERY_S = 10
BYTES_A_TURN = 200_000


class Refused:
    def __init__(self, services: Services, resubmit: Callable[[RefusedRecord], None]) -> None:
        self._services = services
        self._journal = services.journal
        self._resubmit = resubmit
        data = services.journal.get(KEY)
        self._index = REFUSED_INDEX.decode(data) if data else RefusedIndex()
        self._unreported: int | None = None
        self._reporter = services.timers.new(self._report)
        self._jobs: list[tuple[int, bool]] = []  # Up to which number, and whether to retry or to discard.
        self._worker = services.timers.new(self._work)

    @property
    def count(self) -> int:
        return self._index.count

    @property
    def size(self) -> int:
        return self._index.size

    def add(self, record: RefusedRecord) -> None:
        self._journal.put(f"{KEY}/{self._index.next}", REFUSED.encode(record))
        self._index.next += 1
        self._count(record, 1)
        if self._unreported is None:
            text = f"set aside a message to {record.message[0]!r}: {record.text}. See `wakepost refused list`"
            self._services.events.emit("refusal", text, "", record.reason)
            self._reporter.set(self._services.clock.now + REPORT_EVERY_S)
        self._unreported = 0 if self._unreported is None else self._unreported + 1

    def page(self, after: int = 0, limit: int = 100) -> list[RefusedMessage]:
        """Oldest first."""
        listed = []
        for number, data in islice(self._stored(after + 1, self._index.next), limit):
            record = REFUSED.decode(data)
            message = message_from(record.message)
            preview = message.payload[:PREVIEW_BYTES].decode(errors="backslashreplace")
            listed.append(
                RefusedMessage(
                    number,
                    record.type,
                    message.topic,
                    len(message.payload),
                    f"a pack of {record.packed}" if record.packed else preview,
                    record.reason,
                    record.text,
                    self._services.clock.now - record.at,
                )
            )
        return listed

    def retry(self, numbers: list[int] | None) -> int:
        """Puts them at the back of the spool, and returns how many there were. None means all."""
        return self._take(numbers, True)

    def discard(self, numbers: list[int] | None) -> int:
        return self._take(numbers, False)

    def _take(self, numbers: list[int] | None, retry: bool) -> int:
        count = self.count
        if numbers is None:  # There may be a million, so all but the first are done in later turns.
            self._jobs.append((self._index.next, retry))
            self._work()
            return count
        found = [(number, data) for number in sorted(set(numbers)) if (data := self._get(number))]
        for number, data in found:
            self._remove(number, data, retry)
        return len(found)

    def _work(self) -> None:
        (end, retry), size = self._jobs[0], 0
        for number, data in self._stored(0, end):
            self._index.first = number + 1
            self._remove(number, data, retry)
            if (size := size + len(data)) > BYTES_A_TURN:
                break
        else:
            del self._jobs[0]
        if self._jobs:
            self._worker.set(self._services.clock.now + 0.005)

    def _get(self, number: int) -> bytes | None:
        return self._journal.get(f"{KEY}/{number}")

    def _stored(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        for number in range(max(start, self._index.first), end):
            if data := self._get(number):
                yield number, data

    def _remove(self, number: int, data: bytes, retry: bool) -> None:
        self._journal.delete(f"{KEY}/{number}")
        self._count(record := REFUSED.decode(data), -1)
        if retry:
            self._resubmit(record)

    def _count(self, record: RefusedRecord, change: int) -> None:
        """Each takes the room that it took in the spool, so that setting aside never eats into that of alarms."""
        index = self._index
        index.count += change
        index.size += change * (message_from(record.message).size + OVERHEAD_BYTES)
        if not index.count:
            index.first = index.next
        self._journal.put(KEY, REFUSED_INDEX.encode(index))

    def _report(self) -> None:
        if self._unreported:
            self._services.events.emit("refusal", f"set aside {self._unreported} more messages")
        self._unreported = None
