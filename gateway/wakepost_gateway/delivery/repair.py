"""Makes the log's bookkeeping agree with the pages and segments that a salvage has kept.

Missing pages and segments are left missing: a queue steps over them, and counts their messages as lost.
"""

from collections import Counter

from wakepost_gateway.delivery.queue import OVERHEAD_BYTES
from wakepost_gateway.delivery.records import message_from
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
    QueueRecord,
)


def repair_log(journal: Journal) -> list[str]:
    """Returns the names of the queues whose records it has rebuilt or extended."""
    queues, pending_deletes = dict(QUEUE.scan(journal)), dict(PENDING_DELETES.scan(journal))
    refcounts: Counter[int] = Counter()
    repaired: dict[str, QueueRecord] = {}
    log_bytes = 0
    for key, records in PAGE.scan(journal):
        name, _, position = key.rpartition("/")
        start, stored, ranges = int(position), queues.get(name), pending_deletes.get(name, [])
        if not any(first <= start < end for first, end in zip(ranges[::2], ranges[1::2], strict=False)):
            if stored is not None and start < stored.first_page:  # Its deletion was lost.
                PAGE.delete(journal, key)
                continue
            if stored is None or start >= stored.tail:  # The queue's record is lost, or is an older one.
                if name not in repaired:
                    repaired[name] = QUEUE.get(journal, name) or QueueRecord(start, start, start, 0, [], [])
                _add_page(journal, repaired[name], start, records)
        refcounts.update({record[0] for record in records})
        log_bytes += len(PAGE.encode(records))
    for name, queue in repaired.items():
        QUEUE.put(journal, name, queue)

    # A segment's number must never be used again, or a page that refers to it would get another's messages.
    next_segment = max(NEXT_SEGMENT.get(journal) or 0, max(refcounts, default=-1) + 1)
    for key, messages in SEGMENT.scan(journal):
        if int(key) in refcounts:
            log_bytes += len(SEGMENT.encode(messages))
        else:
            SEGMENT.delete(journal, key)
    stored_counts = {int(key): count for key, count in REFCOUNT.scan(journal)}
    for number in stored_counts.keys() | refcounts.keys():
        if refcounts[number] > 1 and refcounts[number] != stored_counts.get(number):
            REFCOUNT.put(journal, str(number), refcounts[number])
        elif refcounts[number] <= 1 and number in stored_counts:
            REFCOUNT.delete(journal, str(number))
    NEXT_SEGMENT.put(journal, "", next_segment)
    LOG_BYTES.put(journal, "", log_bytes)
    return list(repaired)


def _add_page(journal: Journal, queue: QueueRecord, start: int, records: list[DeliveryRecord]) -> None:
    segments = {
        number: SEGMENT.get(journal, str(number)) or [] for number in {record[0] for record in records}
    }
    for number, index, _, _, _, _ in records:
        queue.size += OVERHEAD_BYTES
        if 0 <= index < len(segments[number]):
            queue.size += message_from(segments[number][index]).size
    queue.first_page = min(queue.first_page, start)
    queue.taken = min(queue.taken, start)
    queue.tail = max(queue.tail, start + len(records))
