"""The one connection that writes to SQLite: its folds, its write-ahead log (WAL) and its free pages."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.journal import Changes

# Folds reuse the same pages, so a WAL that spans several folds copies each page only once for them all.
WAL_PAGES = 3500

# With `cache_spill`, a large fold stays in memory until its end, and so writes no page twice.
_SETTINGS = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA wal_autocheckpoint = {WAL_PAGES};
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = OFF;
    PRAGMA cell_size_check = ON;
    PRAGMA cache_spill = 2000;
"""


class Writer:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._syncing = True

    @classmethod
    def open(cls, path: Path, max_idle_wal_bytes: int) -> "Writer":
        connection = schema.connect(path)
        connection.executescript(f"{_SETTINGS} PRAGMA journal_size_limit = {max_idle_wal_bytes};")
        return cls(connection)

    def close(self) -> None:
        """The last connection to close copies the WAL into the file, and deletes it."""
        self.connection.close()

    def fold(self, changes: Changes, end: Position, sync: bool) -> None:
        """With `sync`, this fold and all earlier ones survive a power cut.

        They then also leave the WAL, where damage would cost more, since the commit log is about to drop them.
        """
        if sync != self._syncing:
            self.connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        schema.write_fold(self.connection, changes, end)
        if sync:
            self.empty_wal()

    def empty_wal(self) -> None:
        """Copies the WAL into the file, so that the next write reuses its room."""
        with suppress(sqlite3.OperationalError):
            self.connection.execute("PRAGMA wal_checkpoint").fetchall()

    def truncate_wal(self) -> bool:
        """Returns False if a reader, such as a backup, still needs a part of it."""
        is_busy = schema.pragma(self.connection, "wal_checkpoint(TRUNCATE)")
        return not is_busy

    def shrink(self, spare_pages: int, step_pages: int) -> None:
        """Returns all but `spare_pages` of the free pages to the file system, if there are over twice as many."""
        if (free := schema.pragma(self.connection, "freelist_count")) > 2 * spare_pages:
            free = min(free, schema.pragma(self.connection, "page_count"))  # The count may be damaged.
            for left in range(free - spare_pages, 0, -step_pages):
                self.connection.executescript(f"PRAGMA incremental_vacuum({min(left, step_pages)})")
                self.empty_wal()
