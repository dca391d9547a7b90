"""`history.db`, which has the store's file format, and so its checksums and its salvage."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress

from wakepost_gateway.store.database import Database
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.journal import Batch, Changes

READ_BYTES = 100_000


class OrderedDatabase(Database):
    """A database that folds every commit at once, so that its records can be read in the order of their keys."""

    def write(self, changes: Changes) -> None:
        """Writes all of the changes, or raises `sqlite3.Error` and writes none."""
        with self._writing:
            self._write(lambda: self._fold(Batch(0, changes, True)))
            with suppress(*schema.ERRORS):  # The commit has succeeded, even if the files cannot shrink.
                self._writer.connection.executescript("PRAGMA incremental_vacuum")
                self._writer.truncate_wal()

    def range(self, start: str, end: str, read_bytes: int = READ_BYTES) -> Iterator[tuple[str, bytes]]:
        """The records whose keys are from `start` to below `end`, in order."""
        first = start.encode()

        def read_next(reader: sqlite3.Connection) -> list[tuple[str, bytes]]:
            return schema.read_records(reader, first, end.encode(), read_bytes)

        while records := self._read(read_next):
            yield from records
            first = records[-1][0].encode() + b"\0"
        if records is None:
            raise sqlite3.OperationalError(f"it is damaged, and cannot be salvaged yet: {self.unsalvaged}")

    def size_of_range(self, start: str, end: str) -> int:
        query = "SELECT total(length(key) + length(value)) FROM records WHERE key >= ? AND key < ?"
        return int(self._read(lambda reader: reader.execute(query, (start, end)).fetchall()[0][0]) or 0)
