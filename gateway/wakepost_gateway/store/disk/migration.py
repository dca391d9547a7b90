"""Migrates a database from format 1 to format 2.

Every record gets its checksum. Format 1 kept its latest commits in a table, `batches`, which is applied and dropped.
It works in place and in small transactions, so it needs little room. After a power cut it carries on.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing

from msgspec import DecodeError, msgpack

from wakepost_gateway.store.checksum import CorruptRecord, checksum
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.journal import Changes

STEP_BYTES = 250_000


def migrate(connection: sqlite3.Connection, on_progress: Callable[[], None]) -> None:
    if schema.pragma(connection, "user_version") == 1:
        with connection:
            connection.execute("BEGIN")
            connection.execute("ALTER TABLE records ADD COLUMN checksum INTEGER")
            connection.execute("PRAGMA user_version = 2")
    for step in (_migrate_records, _migrate_batches):
        last: int | None = 0
        while last is not None:
            with connection:
                connection.execute("BEGIN")
                last = step(connection, last)
            connection.execute("PRAGMA wal_checkpoint")  # So that the next step reuses the log's room.
            on_progress()
    with connection:
        connection.execute("BEGIN")
        connection.execute("DROP TABLE batches")
        connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")


def decode_batch(row: bytes) -> Changes:
    try:
        return msgpack.decode(row, type=Changes)
    except (DecodeError, UnicodeDecodeError):
        raise CorruptRecord("a recent commit cannot be read") from None


def _migrate_records(connection: sqlite3.Connection, after: int) -> int | None:
    """Migrates some of the rows past `after`. Returns the last of them, or None if there were none."""
    query = "SELECT rowid, CAST(value AS BLOB), CAST(key AS BLOB) FROM records WHERE rowid > ? AND checksum IS NULL"
    rows = _next_rows(connection, query, after)
    updates = [(checksum(key or b"", value), rowid) for rowid, value, key in rows]
    connection.executemany("UPDATE records SET checksum = ? WHERE rowid = ?", updates)
    return rows[-1][0] if rows else None


def _migrate_batches(connection: sqlite3.Connection, after: int) -> int | None:
    rows = _next_rows(
        connection, "SELECT number, CAST(changes AS BLOB), 0 FROM batches WHERE number > ?", after
    )
    for number, row, _ in rows:
        schema.write_records(connection, decode_batch(row))
        connection.execute("DELETE FROM batches WHERE number = ?", (number,))
    return rows[-1][0] if rows else None


def _next_rows(connection: sqlite3.Connection, query: str, after: int) -> list[tuple[int, bytes, bytes]]:
    rows, size = [], 0
    with closing(connection.execute(f"{query} ORDER BY 1", (after,))) as cursor:
        for row in cursor:
            if row[0] <= after or row[1] is None:
                raise CorruptRecord("a row is empty or out of order")
            rows.append(row)
            if (size := size + len(row[1]) + 100) >= STEP_BYTES:
                break
    return rows
