"""Messages that wait for an acknowledgement, oldest first.

They are stored in segments: files of up to one flash block, each named after its first `seq`. New telemetry
waits in RTC memory first (the tail), so a reading that is acknowledged in its own wake never reaches flash.

Each record has its own CRC, so damage loses only the records that it touches. The file `waiting.<type>` and
its copy say how many records the segments should hold, so that such a loss is counted even after a power cut.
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
_MAX_TAIL_BYTES = const(800)  # leaves room for `RtcState.extra`
_MAX_TAIL_AGE_S = const(60)
_CHUNK_BYTES = const(800)  # just over the largest record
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
    """The queue of one message type. Past `capacity` records in flash, it calls `make_room` to drop the oldest."""

    def __init__(
        self,
        kind: str,
        capacity: int,
        files: "Files",
        rtc: "RtcState",
        make_room: "Callable[[Backlog], bool]",
    ) -> None:
        self.kind = kind
        # Its place in the lists of the RTC state.
        self.index = ("alarm", "count", "telemetry").index(kind)
        self._has_tail = kind == "telemetry"
        self._capacity = capacity
        self.files = files
        self._rtc = rtc
        self._make_room = make_room
        self._first_seqs: list[int] | None = None  # the first `seq` of each segment, once needed
        self._cursor: Iterator[Record] | None = None  # the records not yet taken; None when there are none
        self._taken_seq = 0

    def has_records(self) -> bool:
        return bool(self._rtc.in_flash[self.index] or self._tail())

    def count(self) -> int:
        return self._rtc.in_flash[self.index] + sum(1 for _ in _unpack(self._tail(), 0))

    def add(self, seq: int, time_s: int, body: bytes) -> None:
        record = _pack(seq, time_s, body)
        fits = len(self._rtc.tail) + len(record) <= _MAX_TAIL_BYTES
        if self._has_tail and fits and not self.tail_is_old(time_s):
            self._rtc.tail += record
        else:
            self.spill(record)
        self._cursor = self._untaken()

    def tail_is_old(self, time_s: int) -> bool:
        """Whether, at `time_s`, a record will have been in RTC memory for a minute."""
        tail = self._tail()
        return bool(tail) and not 0 <= time_s - struct.unpack_from(">I", tail, 8)[0] < _MAX_TAIL_AGE_S

    def spill(self, more: bytes = b"") -> None:
        """Moves the tail from RTC memory to flash, followed by the records in `more`."""
        block = self._tail() + more
        seqs = [record[0] for record in _unpack(block, 0)]
        if not seqs:
            return
        segments = self.segments()
        # The block fits in the last segment if that has no byte at this offset.
        if segments and not self.files.read(self.name(segments[-1]), _SEGMENT_BYTES - len(block), 1):
            self.files.append(self.name(segments[-1]), block)
        else:
            self.files.append(self.name(seqs[0]), FORMAT + block)
            segments.append(seqs[0])
        self._rtc.in_flash[self.index] += len(seqs)
        if self._has_tail:
            self._rtc.tail = b""
        self.save_waiting()
        while self._rtc.in_flash[self.index] > self._capacity and self._make_room(self):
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
        return None

    def is_damaged(self) -> bool:
        """Whether records should still be waiting, though all that could be read have been released."""
        return not self._cursor and self._taken_seq <= self._rtc.released[self.index] and self.has_records()

    def release(self, seq: int) -> None:
        """Removes the oldest record, whose number is `seq`, unless an overflow has already dropped it."""
        rtc = self._rtc
        if seq <= rtc.released[self.index]:
            return
        rtc.released[self.index] = seq
        tail = self._tail()
        if tail and struct.unpack_from(">I", tail, 4)[0] == seq:
            rtc.tail = tail[_HEADER_BYTES + (tail[12] << 8 | tail[13]) :]
            return
        segments = self.segments()
        rtc.in_flash[self.index] -= 1
        finished = []
        while segments and (not rtc.in_flash[self.index] or (len(segments) > 1 and segments[1] <= seq)):
            finished.append(segments.pop(0))
        if finished:
            self.remove(finished)

    def reset(self, count: int, released_seq: int, last_seq: int = 0) -> None:
        """Corrects what RTC memory says of the segments, whose last record is `last_seq`."""
        rtc = self._rtc
        rtc.in_flash[self.index], rtc.released[self.index] = count, released_seq
        if self._has_tail and last_seq:  # a reset just after a spill leaves the same records in the tail too
            rtc.tail = b"".join([_pack(*record) for record in _unpack(rtc.tail, last_seq)])

    def remove(self, first_seqs: list[int]) -> None:
        """Deletes finished segments. The old count goes first, or a power cut would make them look lost.

        It is replaced rather than removed where there is room, since it may be the only sign of a damaged segment.
        """
        try:
            is_replaced = self.save_waiting(False)
        except OSError:  # flash is full, and these segments will make room
            is_replaced = False
        if not is_replaced:
            for name in reversed(self.waiting_names()):
                self.files.remove(name)
        for first_seq in first_seqs:
            self.files.remove(self.name(first_seq))
        if not is_replaced:
            self.save_waiting()

    def save_waiting(self, may_drop: bool = True) -> bool:
        """Saves how many records wait in flash, and returns whether there are any."""
        saved = 0
        while saved != self._rtc.in_flash[self.index]:  # a write to full flash drops records
            saved = self._rtc.in_flash[self.index]
            # The count stops at this `seq`. A power cut can leave later records in flash that it does not include.
            tail = self._tail()
            last_seq = struct.unpack_from(">I", tail, 4)[0] - 1 if tail else self._rtc.seq
            waiting = (saved, self._rtc.released[self.index], last_seq)
            for name in self.waiting_names():
                self.files.save(name, waiting, may_drop)
        return saved > 0

    def waiting_names(self) -> tuple[str, str]:
        return "waiting." + self.kind, "waiting.%s.copy" % self.kind

    def _untaken(self) -> "Iterator[Record]":
        after_seq = max(self._taken_seq, self._rtc.released[self.index])
        segments = self.segments()
        at = 0
        while at < len(segments):
            first_seq = segments[at]
            if at + 1 == len(segments) or segments[at + 1] > after_seq:
                yield from self.records(first_seq, after_seq)
            # Old segments may have left the front of the list meanwhile, and this one with them.
            at = segments.index(first_seq) + 1 if first_seq in segments else 0
        yield from _unpack(self._tail(), after_seq)

    def records(self, first_seq: int, after_seq: int) -> "Iterator[Record]":
        """Reads a segment in chunks, since a fragmented heap has no block large enough for all of it."""
        start = 0
        while True:
            chunk = self.files.read(self.name(first_seq), start, _CHUNK_BYTES)
            used = yield from _unpack(chunk, after_seq)
            if len(chunk) < _CHUNK_BYTES:
                return
            del chunk  # so that the next chunk can take its place in the heap
            # If damage hid every record, move on only so far that none can be cut in two.
            start += max(used, _CHUNK_BYTES - _HEADER_BYTES - MAX_BODY_BYTES)

    def _tail(self) -> bytes:
        return self._rtc.tail if self._has_tail else b""

    def segments(self) -> list[int]:
        """The first `seq` of each segment that has records waiting."""
        if self._first_seqs is None:
            self._first_seqs = self.list_segments() if self._rtc.in_flash[self.index] else []
        return self._first_seqs

    def list_segments(self) -> list[int]:
        """The first `seq` of each segment in flash. Any other file, such as `telemetry.5.bak`, is left alone."""
        first_seqs = []
        for name in self.files.flash.names():
            digits = name[len(self.kind) + 1 :]
            if digits and not digits.strip("0123456789") and name == self.name(int(digits)):
                first_seqs.append(int(digits))
        first_seqs.sort()
        return first_seqs

    def name(self, first_seq: int) -> str:
        return "%s.%d" % (self.kind, first_seq)
