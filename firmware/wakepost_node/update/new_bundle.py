"""Writes the new bundle, from the files that an update brings and those that the board's own bundle has."""

import struct
from array import array
from hashlib import sha256

from wakepost_node import const
from wakepost_node.update.mpy import NAME_HIGH, NAME_LOW, NAMES, NEW_NAME, TEXT, MpyWalker

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# In a package, for each file of the bundle: its key, size and digest, and whether it is split as a .mpy file.
# A size of -1 keeps the board's own copy. `NEXT_KEY` stands for the key that follows the last one in the old index.
ENTRY = ">6si6sB"
_ENTRY_BYTES = const(17)
NEXT_KEY = b"\0\0\0\0\0\0"

_HEADER_BYTES = const(38)  # this and the next two are the bundle's own
_INDEX_ENTRY = ">6sII6s"
_INDEX_ENTRY_BYTES = const(20)

_BLOCK_BYTES = const(256)
_ALL = const(1 << 29)


def copy(source: "Any", target: "Any", size: int = _ALL) -> bytes:
    """Copies up to `size` bytes, or with no target only reads them. Returns their SHA-256."""
    digest = sha256()
    while size and (block := source.read(min(size, _BLOCK_BYTES))):
        size -= len(block)
        digest.update(block)
        if target:
            target.write(block)
    return bytes(digest.digest())


def write_bundle(package: "Any", streams: "list[Any]", old: "Any", new: "Any") -> None:
    """`package` is at the new bundle's header, which an `ENTRY` for each file follows. All are open files."""
    header = package.read(_HEADER_BYTES)
    entries = package.read(_count(header) * _ENTRY_BYTES)
    old_index = old.read(_count(old.read(_HEADER_BYTES)) * _INDEX_ENTRY_BYTES)

    def files() -> "Iterator[Any]":
        """The key, size and digest of each, its offset in the old bundle or else 0, and whether it is split."""
        old_at = -_INDEX_ENTRY_BYTES
        for at in range(0, len(entries), _ENTRY_BYTES):
            key, size, digest, is_mpy = struct.unpack_from(ENTRY, entries, at)
            old_at = old_at + _INDEX_ENTRY_BYTES if key == NEXT_KEY else old_index.find(key)
            offset = 0
            if 0 <= old_at < len(old_index):  # any other gives a wrong index, unless the file is new
                key, old_offset, old_size, old_digest = struct.unpack_from(_INDEX_ENTRY, old_index, old_at)
                if size < 0:
                    offset, size, digest = old_offset, old_size, old_digest
            yield key, max(size, 0), digest, offset, is_mpy

    new.write(header)
    index_digest, offset = sha256(), _HEADER_BYTES + _count(header) * _INDEX_ENTRY_BYTES
    for key, size, digest, _, _ in files():
        entry = struct.pack(_INDEX_ENTRY, key, offset, size, digest)
        new.write(entry)
        index_digest.update(entry)
        offset += size
    if index_digest.digest() != header[4:36]:
        raise ValueError("it was built for other code than the board runs; send it again")

    joiner = _Joiner(streams, new)
    for _, size, digest, offset, is_mpy in files():
        if offset:
            old.seek(offset)
            if copy(old, new, size)[:6] != digest:
                raise ValueError("a file in the board's bundle is damaged")
        elif joiner.write_file(size, is_mpy)[:6] != digest:
            raise ValueError("a file of the update was damaged in the board's flash")


def _count(header: bytes) -> int:
    return header[-2] << 8 | header[-1]


class _Joiner(MpyWalker):
    """Puts each file together from the package's streams."""

    def __init__(self, streams: "list[Any]", target: "Any") -> None:
        self._streams = streams
        self._target = target
        self._name_offsets = array("I")  # by number, where each name is in its stream

    def write_file(self, size: int, is_mpy: bool) -> bytes:
        """Returns its SHA-256."""
        self.at, self._digest = 0, sha256()
        if is_mpy:
            self.walk()
        while self.at < size and self.move(TEXT, min(size - self.at, _BLOCK_BYTES)):
            pass
        return bytes(self._digest.digest())

    def move(self, stream: int, size: int) -> bytes:
        data: bytes = self._streams[stream].read(size)
        self.at += size
        self._digest.update(data)
        self._target.write(data)
        return data

    def move_name(self) -> None:
        names, high = self._streams[NAMES], self._streams[NAME_HIGH].read(1)[0]
        next_new = names.tell()
        if high == NEW_NAME:
            self._name_offsets.append(next_new)
            self.move_spelling(NAMES)
        else:
            names.seek(self._name_offsets[high << 8 | self._streams[NAME_LOW].read(1)[0]])
            self.move_spelling(NAMES)
            names.seek(next_new)
