"""The rows of the commit log. Each is a header, and then some of one commit's changes, in MessagePack.

A header starts with a marker, by which a reader finds the next row after a damaged one. Part of the marker is random,
and new whenever a file is written from its start. So neither what the file held before, nor a client's payload, can
pass for a row.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, Final, NamedTuple

from msgspec import DecodeError, msgpack

from wakepost_gateway.store.checksum import CorruptRecord, checksum, seal, unseal
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.files import read_at
from wakepost_gateway.store.journal import Changes

MAGIC: Final = b"WPL2"  # The digit is the database's format.
ROW_BYTES: Final = 16_000  # A larger commit takes several rows, so that a bad sector costs only a part of it.
SEARCH_BYTES: Final = 16_384

# The marker, the position, `synced`, `ends_commit` and the length of the changes. A checksum follows.
_HEADER: Final = struct.Struct(">12sQQQ?I")
_HEADER_BYTES: Final = _HEADER.size + 4

Entry = tuple[str, bytes | None, int]  # A key, its new value, and their checksum.
_ENTRIES: Final = msgpack.Decoder(list[Entry])


class Row(NamedTuple):
    """A row whose header is intact."""

    file: BinaryIO
    marker: bytes
    position: Position
    synced: int  # The number of the last row that had been synced when this one was written.
    ends_commit: bool
    start: int  # Its offsets in the file.
    end: int


def new_marker() -> bytes:
    return MAGIC + os.urandom(8)


def split(changes: Changes) -> list[list[Entry]]:
    """The entries for each row of a commit."""
    entries: list[Entry] = []
    rows, size = [entries], 0
    for key, value in changes.items():
        if size >= ROW_BYTES:
            entries, size = [], 0
            rows.append(entries)
        entries.append((key, value, checksum(key.encode(), value)))
        size += len(key) + (0 if value is None else len(value))
    return rows


def encode_row(
    marker: bytes, position: Position, synced: int, ends_commit: bool, entries: list[Entry]
) -> list[bytes]:
    """Returns the header and the changes apart, to save a copy."""
    body = msgpack.encode(entries)
    return [seal(_HEADER.pack(marker, *position, synced, ends_commit, len(body))), body]


def row_at(file: BinaryIO, offset: int, marker: bytes) -> Row | None:
    try:
        header = unseal(read_at(file, offset, _HEADER_BYTES))
    except CorruptRecord:
        return None
    if not header.startswith(marker):
        return None
    marker, number, messages, synced, ends_commit, length = _HEADER.unpack(header)
    end = offset + _HEADER_BYTES + length
    return Row(file, marker, Position(number, messages), synced, ends_commit, offset, end)


def rows_in(file: BinaryIO) -> Iterator[Row]:
    """The first row that can be found, and all the others with its marker."""
    marker, offset, size = MAGIC, 0, file.seek(0, os.SEEK_END)
    while offset < size:
        if (row := row_at(file, offset, marker)) is not None:
            yield row
            marker, offset = row.marker, row.end
        else:
            found = read_at(file, offset, SEARCH_BYTES + len(marker)).find(marker, 1)
            offset += SEARCH_BYTES if found < 0 else found


def read_changes(row: Row) -> tuple[Changes, list[str]]:
    """Returns a row's intact changes, and the keys of its damaged ones."""
    start = row.start + _HEADER_BYTES
    try:
        entries = _ENTRIES.decode(read_at(row.file, start, row.end - start))
    except (DecodeError, UnicodeDecodeError):
        raise CorruptRecord("a recent commit cannot be read") from None
    changes = {key: value for key, value, stored in entries if checksum(key.encode(), value) == stored}
    return changes, [key for key, _, _ in entries if key not in changes]


def intact_changes(row: Row) -> Changes | None:
    """Returns None unless all of them are intact."""
    try:
        changes, damaged_keys = read_changes(row)
    except CorruptRecord:
        return None
    return None if damaged_keys else changes
