"""Bytes that many records share, such as an update for a whole fleet. They are stored once, under their hash."""

from collections import Counter
from collections.abc import Collection
from hashlib import sha256

from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.table import BytesTable


def blob_id(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


class Blobs:
    """References are counted only in memory. At start-up their owners declare them, and then call `delete_unused`."""

    def __init__(self, journal: Journal, table: BytesTable) -> None:
        self._journal = journal
        self._table = table
        self._references = Counter[str]()
        self._cached = ("", b"")  # The last blob that was read, with its id.

    def add(self, data: bytes) -> str:
        """Returns the id, to which the caller must add a reference in the same turn."""
        key = blob_id(data)
        if key not in self._references or not self.get(key):
            self._table.put(self._journal, key, data)
        return key

    def get(self, key: str) -> bytes:
        """A blob that has been lost reads as empty."""
        if self._cached[0] != key or not self._cached[1]:
            self._cached = key, self._table.get(self._journal, key) or b""
        return self._cached[1]

    def size(self, key: str) -> int:
        return self._table.size(self._journal, key)

    def replace_references(self, old: Collection[str], new: Collection[str]) -> None:
        """A blob is deleted with its last reference. An empty id refers to nothing."""
        for key in filter(None, new):
            self._references[key] += 1
        for key in filter(None, old):
            self._references[key] -= 1
            if not self._references[key]:
                del self._references[key]
                self._table.delete(self._journal, key)

    def delete_unused(self) -> None:
        for key in [key for key, _ in self._table.scan(self._journal) if key not in self._references]:
            self._table.delete(self._journal, key)
