"""Messages that wait for an acknowledgement, oldest first.

They are stored in segments: files of up to one flash block, each named after its first `seq`. Telemetry
collects in RTC memory first (the tail), so that flash is written once for about thirty readings, and not at
all while the link is good. Each record has its own CRC, so damage loses only the records that it touches.
"""

import struct
from binascii import crc32

from wakepost_node import const
from wakepost_node.storage.files import FORMAT

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    from wakepost_node.storage.files import Files
    from wakepost_node.storage.rtc_state import RtcState

    Record = tuple[int, int, bytes]  # seq, the board's clock in seconds, and the rest of the JSON

MAX_BODY_BYTES = const(750)

_HEADER_BYTES = const(14)  # CRC, seq, time, length
_MAX_TAIL_BYTES = const(1700)  # what the other fields leave of RTC memory's 2,048
_CHUNK_BYTES = const(1024)
_SEGMENT_BYTES = const(4096)


def _pack(seq: int, time_s: int, body: bytes) -> bytes:
    record = struct.pack(">IIH", seq, time_s, len(body)) + body
    return struct.pack(">I", crc32(record)) + record


def _unpack(data: bytes, after_seq: int) -> "Generator[Record, None, int]":
    """Yields the records after `after_seq`, and returns the offset at which the last whole record ends.

    It skips any byte that does not start a valid record, such as damage or a segment's format byte.
    """
    at = used = 0
    while at + _HEADER_BYTES < len(data):
        crc, seq, time_s, size = struct.unpack_from(">IIIH", data, at)
        end = at + _HEADER_BYTES + size
        if size and end <= len(data) and crc == crc32(data[at + 4 : end]):
            if seq > after_seq:
                yield seq, time_s, data[at + _HEADER_BYTES : end]
            at = used = end
        else:
            at += 1
    return used


class Backlog:
    """The queue of one message type. Past `capacity` records in flash it drops the oldest, and calls `on_drop`."""

    def __init__(
        self,
        kind: str,
        capacity: int,
        files: "Files",
        rtc: "RtcState",
        on_drop: "Callable[[str, list[int]], None]",
    ) -> None:
        self.kind = kind
        # Its place in the lists of the RTC state.
        self._index = ("alarm", "count", "telemetry").index(kind)
        self._has_tail = kind == "telemetry"
        self._capacity = capacity
        self._files = files
        self._rtc = rtc
        self._on_drop = on_drop
        self._first_seqs: list[int] | None = None  # the first `seq` of each segment, once needed
        self._cursor: Iterator[Record] | None = None  # the records not yet taken; None when there are none
        self._taken_seq = 0

    def has_records(self) -> bool:
        return bool(self._rtc.in_flash[self._index] or self._tail())

    def count(self) -> int:
        return self._rtc.in_flash[self._index] + sum(1 for _ in _unpack(self._tail(), 0))

    def add(self, seq: int, time_s: int, body: bytes) -> None:
        record = _pack(seq, time_s, body)
        if self._has_tail and len(self._rtc.tail) + len(record) <= _MAX_TAIL_BYTES:
            self._rtc.tail += record
        else:
            self.spill(record)
        self._cursor = self._untaken()

    def spill(self, more: bytes = b"") -> None:
        """Moves the tail from RTC memory to flash, followed by the records in `more`."""
        block = self._tail() + more
        seqs = [record[0] for record in _unpack(block, 0)]
        if not seqs:
            return
        segments = self._segments()
        # The block fits in the last segment if that has no byte at this offset.
        if segments and not self._files.flash.read(self._name(segments[-1]), _SEGMENT_BYTES - len(block), 1):
            self._files.append(self._name(segments[-1]), block)
        else:
            self._files.append(self._name(seqs[0]), FORMAT + block)
            segments.append(seqs[0])
        self._rtc.in_flash[self._index] += len(seqs)
        if self._has_tail:
            self._rtc.tail = b""
        while self._rtc.in_flash[self._index] > self._capacity and self.drop_oldest():
            pass

    def rewind(self) -> None:
        """For a new connection: `take` starts again from the oldest."""
        self._taken_seq = 0
        self._cursor = self._untaken()

    def take(self) -> "Record | None":
        """The next record to send. It stays here until it is released."""
        for record in self._cursor or ():
            self._taken_seq = record[0]
            return record
        self._cursor = None
        if self._taken_seq <= self._rtc.released[self._index] and self.has_records():
            self.recover(0)  # some records in flash were damaged, so count them again
        return None

    def release(self, seq: int) -> None:
        """Removes the oldest record, whose number is `seq`, unless an overflow has already dropped it."""
        rtc = self._rtc
        if seq <= rtc.released[self._index]:
            return
        rtc.released[self._index] = seq
        if not rtc.in_flash[self._index]:
            rtc.tail = rtc.tail[_HEADER_BYTES + (rtc.tail[12] << 8 | rtc.tail[13]) :]
            return
        segments = self._segments()
        rtc.in_flash[self._index] -= 1
        while segments and (not rtc.in_flash[self._index] or (len(segments) > 1 and segments[1] <= seq)):
            self._files.flash.remove(self._name(segments.pop(0)))

    def drop_oldest(self) -> bool:
        """Deletes the oldest segment, but never the one being written. Returns whether it deleted one."""
        segments = self._segments()
        if len(segments) < 2:
            return False
        seqs = self._seqs(segments[0])
        self._files.flash.remove(self._name(segments.pop(0)))
        if seqs:
            self._rtc.in_flash[self._index] -= len(seqs)
            self._rtc.released[self._index] = seqs[-1]
            self._on_drop(self.kind, seqs)
        return True

    def recover(self, released_seq: int) -> int:
        """Counts the records in flash again, as after a reset. Returns the last `seq` there."""
        rtc = self._rtc
        last_seq = rtc.released[self._index] = max(rtc.released[self._index], released_seq)
        rtc.in_flash[self._index] = 0
        self._first_seqs = []
        for first_seq in self._list():
            if seqs := self._seqs(first_seq):
                self._first_seqs.append(first_seq)
                rtc.in_flash[self._index] += len(seqs)
                last_seq = seqs[-1]
            else:
                self._files.flash.remove(self._name(first_seq))
        if self._has_tail:  # a reset just after a spill leaves the same records in both flash and the tail
            rtc.tail = b"".join([_pack(*record) for record in _unpack(rtc.tail, last_seq)])
        return last_seq

    def _untaken(self) -> "Iterator[Record]":
        after_seq = max(self._taken_seq, self._rtc.released[self._index])
        segments = self._segments()
        index = 0
        while index < len(segments):
            first_seq = segments[index]
            if index + 1 == len(segments) or segments[index + 1] > after_seq:
                yield from self._records(first_seq, after_seq)
            # Old segments may have left the front of the list meanwhile, and this one with them.
            index = segments.index(first_seq) + 1 if first_seq in segments else 0
        yield from _unpack(self._tail(), after_seq)

    def _records(self, first_seq: int, after_seq: int) -> "Iterator[Record]":
        """Reads a segment in chunks, since a fragmented heap has no block large enough for all of it."""
        start = 0
        while True:
            chunk = self._files.flash.read(self._name(first_seq), start, _CHUNK_BYTES)
            used = yield from _unpack(chunk, after_seq)
            if len(chunk) < _CHUNK_BYTES:
                return
            del chunk  # so that the next chunk can take its place in the heap
            # If damage hid every record, move on only so far that none can be cut in two.
            start += max(used, _CHUNK_BYTES - _HEADER_BYTES - MAX_BODY_BYTES)

    def _seqs(self, first_seq: int) -> list[int]:
        """The `seq` of each unreleased record in a segment."""
        return [record[0] for record in self._records(first_seq, self._rtc.released[self._index])]

    def _tail(self) -> bytes:
        return self._rtc.tail if self._has_tail else b""

    def _segments(self) -> list[int]:
        if self._first_seqs is None:
            self._first_seqs = self._list() if self._rtc.in_flash[self._index] else []
        return self._first_seqs

    def _list(self) -> list[int]:
        prefix = self.kind + "."
        return sorted(
            int(name[len(prefix) :]) for name in self._files.flash.names() if name.startswith(prefix)
        )

    def _name(self, first_seq: int) -> str:
        return "%s.%d" % (self.kind, first_seq)
