"""The SQLite database that holds all records, as keys and values.

A commit appends its whole batch as one row of `batches`: one small write, however many records changed. Every
few megabytes the rows are *folded*: applied to `records`, and deleted. By then most messages have been
delivered and most sessions have changed many times over, so the fold has little to write.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from wakepost_gateway.errors import UserError
from wakepost_gateway.store.files import sync_folder
from wakepost_gateway.store.journal import Batch, Changes

FORMAT = 1
FOLD_BYTES = 4_000_000
DELETION_BYTES = 65_536  # The space that deleting a folded record may free. Counting it hastens the fold.
SPARE_PAGES = 2048  # Free pages that are kept for reuse, rather than returned to the file system.
ROWS_PER_STATEMENT = 400  # Many, since each statement must wait to get the GIL back from the event loop.

_SCHEMA = f"""
    PRAGMA auto_vacuum = INCREMENTAL;
    CREATE TABLE batches (number INTEGER PRIMARY KEY, changes BLOB NOT NULL);
    CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    PRAGMA user_version = {FORMAT};
"""
_UPSERT = "INSERT INTO records VALUES {} ON CONFLICT (key) DO UPDATE SET value = excluded.value"
_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = OFF;
    PRAGMA journal_size_limit = 8000000;
"""


class Database:
    """One thread may commit while another reads. With no path it lives in memory, for one thread."""

    def __init__(self, path: Path | None = None) -> None:
        if path is None:
            self._writer = self._reader = _connect(":memory:")
            self._writer.executescript(_SCHEMA)
        else:
            if not path.exists():
                _create(path)
            elif not path.stat().st_size:  # SQLite would treat it as new, and delete its write-ahead log.
                raise sqlite3.DatabaseError("the file is empty")
            self._writer, self._reader = _connect(path), _connect(path)
        self._syncing = True
        self._unfolded: Changes = {}  # The rows of `batches`, merged.
        self._unfolded_bytes = 0
        try:
            self._load(path)
        except Exception:
            self.close()
            raise

    def get(self, key: str) -> bytes | None:
        unfolded = self._unfolded
        if key in unfolded:
            return unfolded[key]
        row = self._reader.execute("SELECT value FROM records WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        unfolded = {key: value for key, value in self._unfolded.items() if key.startswith(prefix)}
        end = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        rows = self._reader.execute(
            "SELECT key, value FROM records WHERE key >= ? AND key < ?", (prefix, end)
        )
        yield from (row for row in rows if row[0] not in unfolded)
        yield from ((key, value) for key, value in unfolded.items() if value is not None)

    def commit(self, batch: Batch) -> None:
        """Writes all of the batch, or raises `sqlite3.Error` and writes none."""
        self._set_sync(batch.sync)
        size = self._estimate_bytes(batch.changes)
        if self._unfolded_bytes + size >= FOLD_BYTES:
            self.fold(batch.changes)
        else:
            self._writer.execute("INSERT INTO batches (changes) VALUES (?)", (msgpack.encode(batch.changes),))
            self._unfolded_bytes += size
            self._unfolded.update(batch.changes)

    def fold(self, latest: Changes | None = None) -> None:
        """Applies all batches, and then `latest`, to `records` in one transaction."""
        changes = (self._unfolded | (latest or {})).items()
        with self._writer:
            self._writer.execute("BEGIN")
            self._writer.execute("DELETE FROM batches")
            deleted = [(key,) for key, value in changes if value is None]
            self._execute_in_chunks("DELETE FROM records WHERE key IN ({})", "?", deleted)
            written = [(key, value) for key, value in changes if value is not None]
            self._execute_in_chunks(_UPSERT, "(?, ?)", written)
        self._unfolded, self._unfolded_bytes = {}, 0
        (free_pages,) = self._writer.execute("PRAGMA freelist_count").fetchone()
        if free_pages > 2 * SPARE_PAGES:
            # The commit has succeeded, even if the disk is too full to shrink the file.
            with suppress(sqlite3.OperationalError):
                self._writer.executescript(f"PRAGMA incremental_vacuum({free_pages - SPARE_PAGES})")

    def check(self) -> None:
        """Reads the whole file, and raises `sqlite3.DatabaseError` if it is damaged."""
        (result,) = self._reader.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok":
            raise sqlite3.DatabaseError(result)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _load(self, path: Path | None) -> None:
        (version,) = self._writer.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise UserError(f"{path} has format {version}, from a later Wakepost. Upgrade to open it.")
        if version < FORMAT:
            raise sqlite3.DatabaseError("the file is not a Wakepost database")
        self._writer.executescript(_SETTINGS)
        for (row,) in self._reader.execute("SELECT CAST(changes AS BLOB) FROM batches ORDER BY number"):
            changes = msgpack.decode(row or b"", type=Changes)
            self._unfolded_bytes += self._estimate_bytes(changes)
            self._unfolded.update(changes)

    def _estimate_bytes(self, changes: Changes) -> int:
        """How much these changes count towards `FOLD_BYTES`."""
        size = sum(map(len, changes)) + sum(map(len, filter(None, changes.values())))
        deleted = [key for key, value in changes.items() if value is None and key not in self._unfolded]
        return size + len(deleted) * DELETION_BYTES

    def _set_sync(self, sync: bool) -> None:
        if sync != self._syncing:
            self._writer.execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
            self._syncing = sync

    def _execute_in_chunks(
        self, statement: str, placeholders: str, rows: Sequence[tuple[str | bytes, ...]]
    ) -> None:
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            chunk = rows[start : start + ROWS_PER_STATEMENT]
            values = [value for row in chunk for value in row]
            self._writer.execute(statement.format(",".join([placeholders] * len(chunk))), values)


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=16)


def _create(path: Path) -> None:
    """Builds the file under another name, so that an empty database file can only mean damage."""
    temporary = path.with_suffix(".new")
    temporary.unlink(missing_ok=True)
    temporary.touch(0o600)
    connection = _connect(temporary)
    connection.executescript(_SCHEMA)
    connection.close()
    temporary.replace(path)
    sync_folder(path.parent)
