"""The one connection that writes a database: its rows, its syncs, its write-ahead log and its free pages.

A commit that fits in the last page of `batches` writes that one page. One that needs a new page writes five or six.
So a small batch takes over the changes in the row before it, without those that it replaces, and leaves that row empty.
Most changes are replaced at once, so a page then holds about three times as many commits.
"""

import math
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.disk.schema import Position
from wakepost_gateway.store.journal import Changes, size_of

MAX_MERGED_BYTES = schema.PAGE_BYTES - 100  # A row of this size still fits in one page.
ENTRY_BYTES = 11  # What a row adds to each key and value.

# Folds reuse the same pages, so a write-ahead log that spans several folds copies each page only once for them all.
LOG_PAGES = 3500

# With `cache_spill`, a large commit stays in memory until its end, and so writes no page twice.
_SETTINGS = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA wal_autocheckpoint = {LOG_PAGES};
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = OFF;
    PRAGMA cell_size_check = ON;
    PRAGMA cache_spill = 2000;
"""


class Writer:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._syncing = True
        self._frozen = False
        self._emptied_at = -math.inf
        self._last_row: Changes = {}  # Its changes, if the next batch may take them over.
        self._messages_before = 0  # The position's count of messages before those changes.

    @classmethod
    def open(cls, path: Path, max_idle_log_bytes: int) -> "Writer":
        connection = schema.connect(path)
        connection.executescript(f"{_SETTINGS} PRAGMA journal_size_limit = {max_idle_log_bytes};")
        return cls(connection)

    def close(self) -> None:
        """The last connection to close copies the log into the file, and deletes it."""
        self.connection.close()

    def set_sync(self, sync: bool) -> None:
        """Sets whether the next transactions must survive a power cut."""
        if sync != self._syncing:
            self.connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync

    def append(self, changes: Changes, last: Position, messages: int) -> Position:
        """Adds a batch, with that many messages, after the row at `last`. Returns the new position."""
        is_small, messages = _fits_in_page(changes), last.messages + messages
        if is_small and self._last_row and _fits_in_page(merged := self._last_row | changes):
            emptied, end = Position(last.number, self._messages_before), Position(last.number + 1, messages)
            schema.append_merged_batch(self.connection, merged, emptied, end)
            self._last_row = merged
        else:
            end = schema.append_batch(self.connection, changes, last.number, messages)
            self._last_row, self._messages_before = dict(changes) if is_small else {}, last.messages
        return end

    def fold(self, changes: Changes, end: Position) -> None:
        """Replaces the batches up to `end` with changes to `records`."""
        self._last_row = {}  # It may be among them.
        schema.write_fold(self.connection, changes, end)

    def empty_log(self, unless_within_s: float = 0) -> None:
        """Copies the log into the file, so that the next write reuses the log's room."""
        if not self._frozen and time.monotonic() >= self._emptied_at + unless_within_s:
            self._emptied_at = time.monotonic()
            with suppress(sqlite3.OperationalError):
                self.connection.execute("PRAGMA wal_checkpoint").fetchall()

    def truncate_log(self) -> bool:
        """Returns False if a reader, such as a backup, still needs a part of it."""
        is_busy = schema.pragma(self.connection, "wal_checkpoint(TRUNCATE)")
        return not is_busy

    def freeze_file(self) -> None:
        """From now until `close`, only the log is written."""
        self.connection.execute("PRAGMA wal_autocheckpoint = 0")
        self._frozen = True

    def shrink(self, spare_pages: int, step_pages: int) -> None:
        """Returns all but `spare_pages` of the free pages to the file system, if there are over twice as many."""
        if (free := schema.pragma(self.connection, "freelist_count")) > 2 * spare_pages:
            free = min(free, schema.pragma(self.connection, "page_count"))  # The count may be damaged.
            for left in range(free - spare_pages, 0, -step_pages):
                self.connection.executescript(f"PRAGMA incremental_vacuum({min(left, step_pages)})")
                self.empty_log()


def _fits_in_page(changes: Changes) -> bool:
    room = MAX_MERGED_BYTES - ENTRY_BYTES * len(changes)
    return room > 0 and size_of(changes) <= room
