"""Messages that wait for an acknowledgement, oldest first.

They wait in segments, files of up to one flash block that are named after their first `seq`. Telemetry
gathers in RTC memory first, so that flash is written once for some thirty readings, and not at all while
the link is good. Each record has a CRC of its own, so damage costs only the records that it touches.
"""

import struct
from binascii import crc32

from wakepost_node import const
from wakepost_node.storage.files import FORMAT
from wakepost_node.storage.rtc_state import TAIL_SIZE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    from wakepost_node.storage.files import Files
    from wakepost_node.storage.rtc_state import Memory

    Record = tuple[int, int, bytes]  # seq, the board's clock in seconds, and the rest of the JSON

MAX_BODY = const(750)

_HEAD_SIZE = const(14)  # CRC, seq, time, length
_CHUNK_SIZE = const(1024)
_SEGMENT_SIZE = const(4096)


def _pack(seq: int, time_s: int, body: bytes) -> bytes:
    record = struct.pack(">IIH", seq, time_s, len(body)) + body
    return struct.pack(">I", crc32(record)) + record


def _unpack(data: bytes, after_seq: int) -> "Generator[Record, None, int]":
    """Steps over whatever is not a record, such as a segment's format byte. Returns where the last ended."""
    at = used = 0
    while at + _HEAD_SIZE < len(data):
        crc, seq, time_s, size = struct.unpack_from(">IIIH", data, at)
        end = at + _HEAD_SIZE + size
        if size and end <= len(data) and crc == crc32(data[at + 4 : end]):
            if seq > after_seq:
                yield seq, time_s, data[at + _HEAD_SIZE : end]
            at = used = end
        else:
            at += 1
    return used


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
        self._index = ("alarm", "count", "telemetry").index(kind)
        self._has_tail = kind == "telemetry"
        self._capacity = capacity
        self._files = files
        self._memory = memory
        self._on_drop = on_drop
        self._listed: list[int] | None = None  # the first `seq` of each segment, once needed
        self._reading: Iterator[Record] | None = None  # None when all has been taken
        self._taken_seq = 0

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
        self._reading = self._untaken()

    def spill(self, more: bytes = b"") -> None:
        """Moves what waits in RTC memory to flash."""
        block = self._tail() + more
        seqs = [record[0] for record in _unpack(block, 0)]
        if not seqs:
            return
        segments = self._segments()
        if segments and not self._files.flash.read(self._name(segments[-1]), _SEGMENT_SIZE - len(block), 1):
            self._files.append(self._name(segments[-1]), block)
        else:
            self._files.append(self._name(seqs[0]), FORMAT + block)
            segments.append(seqs[0])
        self._memory.stored[self._index] += len(seqs)
        if self._has_tail:
            self._memory.tail = b""
        while self._memory.stored[self._index] > self._capacity and self.drop_oldest():
            pass

    def rewind(self) -> None:
        """For a new connection: `take` starts again from the oldest."""
        self._taken_seq = 0
        self._reading = self._untaken()

    def take(self) -> "Record | None":
        """The next record to send. It stays here until it is released."""
        for record in self._reading or ():
            self._taken_seq = record[0]
            return record
        self._reading = None
        if self._taken_seq <= self._memory.released[self._index] and self.waiting():
            self.recover(0)  # flash holds fewer than were put there
        return None

    def release(self, seq: int) -> None:
        """Forgets the oldest record, unless overflow already has."""
        memory = self._memory
        if seq <= memory.released[self._index]:
            return
        memory.released[self._index] = seq
        if not memory.stored[self._index]:
            memory.tail = memory.tail[_HEAD_SIZE + (memory.tail[12] << 8 | memory.tail[13]) :]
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
        if seqs:
            self._memory.stored[self._index] -= len(seqs)
            self._memory.released[self._index] = seqs[-1]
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
        return last_seq

    def _untaken(self) -> "Iterator[Record]":
        after_seq = max(self._taken_seq, self._memory.released[self._index])
        segments = self._segments()[:]
        for index, first_seq in enumerate(segments):
            if index + 1 == len(segments) or segments[index + 1] > after_seq:
                yield from self._records(first_seq, after_seq)
        yield from _unpack(self._tail(), after_seq)

    def _records(self, first_seq: int, after_seq: int) -> "Iterator[Record]":
        """Read in chunks, since a heap that has run for a while has no room for a whole segment."""
        start = 0
        while True:
            chunk = self._files.flash.read(self._name(first_seq), start, _CHUNK_SIZE)
            used = yield from _unpack(chunk, after_seq)
            if len(chunk) < _CHUNK_SIZE:
                return
            start += max(used, _CHUNK_SIZE - _HEAD_SIZE - MAX_BODY)

    def _seqs(self, first_seq: int) -> list[int]:
        return [record[0] for record in self._records(first_seq, self._memory.released[self._index])]

    def _tail(self) -> bytes:
        return self._memory.tail if self._has_tail else b""

    def _segments(self) -> list[int]:
        if self._listed is None:
            self._listed = self._list() if self._memory.stored[self._index] else []
        return self._listed

    def _list(self) -> list[int]:
        prefix = self.kind + "."
        return sorted(
            int(name[len(prefix) :]) for name in self._files.flash.names() if name.startswith(prefix)
        )

    def _name(self, first_seq: int) -> str:
        return "%s.%d" % (self.kind, first_seq)
