"""Messages that wait for an acknowledgement, oldest first.

They wait in segments, files of up to one flash block that are named after their first `seq`. Telemetry
gathers in RTC memory first, so that flash is written once for some thirty readings, and not at all while
the link is good. Each record has a CRC of its own, so damage costs only the records that it touches.
"""

import struct
from binascii import crc32

from wakepost_node.files import FORMAT
from wakepost_node.memory import TAIL_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from wakepost_node.files import Files
    from wakepost_node.memory import Memory

    Record = tuple[int, int, bytes]  # seq, the board's clock in seconds, and the rest of the JSON

KINDS = ("alarm", "count", "telemetry")

_SEGMENT_SIZE = 4096
_HEAD_SIZE = 14  # CRC, seq, time, length


def _pack(seq: int, time_s: int, body: bytes) -> bytes:
    record = struct.pack(">IIH", seq, time_s, len(body)) + body
    return struct.pack(">I", crc32(record)) + record


def _unpack(data: bytes, after_seq: int) -> "Iterator[Record]":
    """Steps over whatever is not a record, such as the format byte that opens a segment."""
    at = 0
    while at + _HEAD_SIZE <= len(data):
        crc, seq, time_s, size = struct.unpack_from(">IIIH", data, at)
        end = at + _HEAD_SIZE + size
        if not size or end > len(data) or crc != crc32(data[at + 4 : end]):
            at += 1
            continue
        if seq > after_seq:
            yield seq, time_s, data[at + _HEAD_SIZE : end]
        at = end


class Backlog:
    def __init__(
        self,
        kind: str,
        capacity: int,
        files: "Files",
        memory: "Memory",
        on_drop: "Callable[[str, list[int]], None]",
    ) -> None:
        self.kind = kind
        self._index = KINDS.index(kind)
        self._has_tail = kind == "telemetry"
        self._capacity = capacity
        self._files = files
        self._memory = memory
        self._on_drop = on_drop
        self._listed: list[int] | None = None  # the first `seq` of each segment, once needed
        self._front: list[Record] = []  # the oldest records, read ahead
        self._all_read = False

    def waiting(self) -> bool:
        return bool(self._memory.stored[self._index] or self._tail())

    def count(self) -> int:
        return self._memory.stored[self._index] + sum(1 for _ in _unpack(self._tail(), 0))

    def add(self, seq: int, time_s: int, body: bytes) -> None:
        record = _pack(seq, time_s, body)
        if self._has_tail and len(self._memory.tail) + len(record) <= TAIL_SIZE:
            self._memory.tail += record
        else:
            self.spill(record)
        self._all_read = False

    def spill(self, more: bytes = b"") -> None:
        """Moves what waits in RTC memory to flash."""
        block = self._tail() + more
        seqs = [record[0] for record in _unpack(block, 0)]
        if not seqs:
            return
        segments = self._segments()
        if segments and len(self._read(segments[-1])) + len(block) <= _SEGMENT_SIZE:
            self._files.append(self._name(segments[-1]), block)
        else:
            self._files.append(self._name(seqs[0]), FORMAT + block)
            segments.append(seqs[0])
        self._memory.stored[self._index] += len(seqs)
        if self._has_tail:
            self._memory.tail = b""
        while self._memory.stored[self._index] > self._capacity and self.drop_oldest():
            pass

    def oldest(self, limit: int) -> "list[Record]":
        """The first records, which stay until they are released."""
        front = self._front
        while len(front) < limit and not self._all_read:
            after_seq = front[-1][0] if front else self._memory.released[self._index]
            self._all_read = not self._read_ahead(after_seq, limit)
        return front[:limit]

    def release(self) -> None:
        """Forgets the first record."""
        memory = self._memory
        seq, _, body = self._front.pop(0)
        memory.released[self._index] = seq
        if not memory.stored[self._index]:
            memory.tail = memory.tail[_HEAD_SIZE + len(body) :]
            return
        segments = self._segments()
        memory.stored[self._index] -= 1
        while segments and (not memory.stored[self._index] or (len(segments) > 1 and segments[1] <= seq)):
            self._files.flash.remove(self._name(segments.pop(0)))

    def drop_oldest(self) -> bool:
        """Gives up a segment, but never the one being written. Returns whether there was one."""
        segments = self._segments()
        if len(segments) < 2:
            return False
        seqs = self._seqs(segments[0])
        self._files.flash.remove(self._name(segments.pop(0)))
        self._rewind()
        if seqs:
            self._memory.stored[self._index] -= len(seqs)
            self._on_drop(self.kind, seqs)
        return True

    def recover(self, released_seq: int) -> int:
        """Takes stock of flash after a reset. Returns the last `seq` there."""
        memory = self._memory
        last_seq = memory.released[self._index] = max(memory.released[self._index], released_seq)
        memory.stored[self._index] = 0
        self._listed = []
        for first_seq in self._list():
            if seqs := self._seqs(first_seq):
                self._listed.append(first_seq)
                memory.stored[self._index] += len(seqs)
                last_seq = seqs[-1]
            else:
                self._files.flash.remove(self._name(first_seq))
        if self._has_tail:  # the reset may have come between a spill and its note in RTC memory
            memory.tail = b"".join([_pack(*record) for record in _unpack(memory.tail, last_seq)])
        self._rewind()
        return last_seq

    def _read_ahead(self, after_seq: int, limit: int) -> bool:
        """Adds to the front from the first segment, or else the tail, that has records after `after_seq`."""
        front = self._front
        before = len(front)
        segments = self._segments()
        for index, first_seq in enumerate(segments):
            passed = index + 1 < len(segments) and segments[index + 1] <= after_seq
            if not passed and self._take(self._read(first_seq), after_seq, limit):
                return True
        if before < self._memory.stored[self._index]:  # flash holds fewer than were put there
            self.recover(0)
            self._front = front
        return self._take(self._tail(), after_seq, limit)

    def _take(self, data: bytes, after_seq: int, limit: int) -> bool:
        found = False
        for record in _unpack(data, after_seq):
            found = True
            self._front.append(record)
            if len(self._front) >= 2 * limit:  # ahead of need, so that a segment is not read for each record
                break
        return found

    def _rewind(self) -> None:
        self._front = []
        self._all_read = False

    def _tail(self) -> bytes:
        return self._memory.tail if self._has_tail else b""

    def _segments(self) -> list[int]:
        if self._listed is None:
            self._listed = self._list() if self._memory.stored[self._index] else []
        return self._listed

    def _list(self) -> list[int]:
        prefix = self.kind + "."
        return sorted(
            [int(name[len(prefix) :]) for name in self._files.flash.names() if name.startswith(prefix)]
        )

    def _name(self, first_seq: int) -> str:
        return "%s.%d" % (self.kind, first_seq)

    def _read(self, first_seq: int) -> bytes:
        return self._files.flash.read(self._name(first_seq))

    def _seqs(self, first_seq: int) -> list[int]:
        return [record[0] for record in _unpack(self._read(first_seq), self._memory.released[self._index])]
