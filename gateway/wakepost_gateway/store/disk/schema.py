"""Format 2 of `wakepost.db`: its one table, how its rows are written, and how they are checked."""

import sqlite3
from pathlib import Path
from typing import Any, Final

from msgspec import msgpack

from wakepost_gateway.errors import UserError
from wakepost_gateway.store.checksum import CorruptRecord, checksum
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.journal import Changes

FORMAT = 2
MAX_FORMAT = 255  # A higher version number can only be damage.
APPLICATION_ID = 0x57414B45  # "WAKE". It is set once every row has its checksum.
PAGE_BYTES = 4096
# Many, since each statement must wait to get the GIL back from the event loop.
ROWS_PER_STATEMENT: Final = 300
POSITION_KEY = "position"  # The record that holds the `Position` of the last fold.

TABLE = "CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL, checksum INTEGER)"
# Damage can leave a column with any type, or a key that is not UTF-8, so both are read as bytes.
RECORD_COLUMNS = "CAST(key AS BLOB), CAST(value AS BLOB), checksum"

# These result codes blame the disk or the machine. Any other failure means that the file is damaged.
_NOT_DAMAGE = ("FULL", "IOERR", "CANTOPEN", "READONLY", "BUSY", "LOCKED", "PERM", "NOMEM", "TOOBIG")
_UNREADABLE = ("IOERR_READ", "IOERR_SHORT_READ", "IOERR_CORRUPTFS", "IOERR_DATA")
# SQLite quotes a damaged schema in its error message, which then may not be UTF-8.
ERRORS = (sqlite3.DatabaseError, CorruptRecord, UnicodeDecodeError)


# Without an adapter, binding `bytes` looks for one by raising and catching two exceptions.
sqlite3.register_adapter(bytes, bytes)


def is_damage(error: Exception) -> bool:
    if isinstance(error, sqlite3.ProgrammingError | OSError):  # The first is a read after closing, say.
        return False
    name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
    return name in _UNREADABLE or not name.startswith(_NOT_DAMAGE)


def connect(path: Path | None, mode: str = "rw") -> sqlite3.Connection:
    """Closing a connection of mode "ro" leaves the write-ahead log as it is, which a salvage may need."""
    # With no name, SQLite makes a temporary file, and only once the database outgrows its cache.
    uri = "" if path is None else f"{path.absolute().as_uri()}?mode={mode}"
    connection = sqlite3.connect(
        uri, uri=True, isolation_level=None, check_same_thread=False, cached_statements=32
    )
    # Or SQLite copies each page that a statement changes to a temporary file, in case it must undo the statement.
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def create(path: Path | None) -> sqlite3.Connection:
    """Makes an empty database, in place of any file at `path`. It has no journal, so rename it when it is whole."""
    if path is not None:
        path.unlink(missing_ok=True)
        path.touch(0o600)
    connection = connect(path)
    connection.executescript(f"""
        PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = MEMORY;
        BEGIN; {TABLE};
        PRAGMA user_version = {FORMAT}; PRAGMA application_id = {APPLICATION_ID}; COMMIT;
    """)
    return connection


def pragma(connection: sqlite3.Connection, name: str) -> Any:
    return connection.execute(f"PRAGMA {name}").fetchall()[0][0]


def is_current(connection: sqlite3.Connection, path: Path) -> bool:
    """Returns False if the database needs migrating, and raises `UserError` if its format is a later one."""
    version = pragma(connection, "user_version")
    if not 1 <= version <= MAX_FORMAT:
        raise CorruptRecord("the file is not a Wakepost database")
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, from a later Wakepost. Upgrade to open it.")
    return version == FORMAT and bool(pragma(connection, "application_id") == APPLICATION_ID)


def check_header(header: bytes) -> None:
    """Checks the fixed fields of the file's first 100 bytes. SQLite would take an empty file for a new one."""
    fixed = header[:18] + header[20:24]
    if fixed != b"SQLite format 3\0\x10\0\0\x40\x20\x20" or header[18:20] not in (b"\1\1", b"\2\2"):
        raise CorruptRecord("its header is wrong")


def check_tables(connection: sqlite3.Connection) -> None:
    stored = connection.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")
    if [sql for (sql,) in stored] != [TABLE]:
        raise CorruptRecord("its tables are not Wakepost's")


def check_structure(connection: sqlite3.Connection) -> None:
    """Has SQLite check every page of the file, and that the index agrees with the records."""
    if (result := pragma(connection, "integrity_check(1)")) != "ok":
        raise CorruptRecord(result.splitlines()[-1])


def checked(row: tuple[bytes | None, bytes | None, object]) -> tuple[str, bytes]:
    """The key and value in a row of `RECORD_COLUMNS`, or `CorruptRecord`."""
    key, value, stored = row
    if not key or value is None or checksum(key, value) != stored:
        raise CorruptRecord("a record's checksum is wrong")
    return key.decode(), value


def check_records(connection: sqlite3.Connection, after: bytes, max_bytes: int) -> bytes | None:
    """Reads about `max_bytes` of the records past a key. Returns the last key read, or None at the end."""
    records = read_records(connection, after + b"\0", b"\xff", max_bytes)
    return records[-1][0].encode() if records else None


def read_records(
    connection: sqlite3.Connection, start: bytes, end: bytes, max_bytes: int
) -> list[tuple[str, bytes]]:
    """The first records whose keys are from `start` to below `end`, in order."""
    query = f"SELECT {RECORD_COLUMNS} FROM records WHERE key >= CAST(? AS TEXT) AND key < CAST(? AS TEXT)"
    cursor, records = connection.execute(f"{query} ORDER BY key", (start, end)), []
    try:
        for row in cursor:
            records.append(checked(row))
            if row[0] < start:
                raise CorruptRecord("the index is out of order")
            start = row[0] + b"\0"
            if (max_bytes := max_bytes - len(row[1]) - 200) <= 0:
                break
    finally:
        cursor.close()
    return records


def read_record(connection: sqlite3.Connection, key: str) -> bytes | None:
    rows = connection.execute(f"SELECT {RECORD_COLUMNS} FROM records WHERE key = ?", (key,)).fetchall()
    return checked(rows[0])[1] if rows else None


def write_records(connection: sqlite3.Connection, changes: Changes) -> None:
    """The caller must have begun a transaction, and must roll it back if this fails.

    SQLite keeps a copy of each page that an upsert changes, so a large record is deleted and inserted instead.
    """
    deleted: list[object] = []
    inserted: list[object] = []
    upserted: list[object] = []
    for key, value in changes.items():
        if value is None or len(value) > PAGE_BYTES:
            deleted.append(key)
        if value is not None:
            values = inserted if len(value) > PAGE_BYTES else upserted
            values.append(key)
            values.append(value)
            values.append(checksum(key.encode(), value))
    _execute_in_chunks(connection, "DELETE FROM records WHERE key IN ({})", "?", deleted)
    _execute_in_chunks(connection, "INSERT OR FAIL INTO records VALUES {}", "(?, ?, ?)", inserted)
    upsert = "ON CONFLICT (key) DO UPDATE SET value = excluded.value, checksum = excluded.checksum"
    _execute_in_chunks(connection, f"INSERT INTO records VALUES {{}} {upsert}", "(?, ?, ?)", upserted)


def write_fold(connection: sqlite3.Connection, changes: Changes, end: Position) -> None:
    """Applies the changes of the commits up to `end`, in one transaction."""
    with connection:
        connection.execute("BEGIN")
        write_records(connection, changes | {POSITION_KEY: msgpack.encode(end)})


def folded_position(connection: sqlite3.Connection) -> Position:
    folded = read_record(connection, POSITION_KEY)
    return Position() if folded is None else msgpack.decode(folded, type=Position)


def _execute_in_chunks(
    connection: sqlite3.Connection, statement: str, placeholders: str, values: list[object]
) -> None:
    """`placeholders` stands for one row, and `values` holds those of all rows, one row after another."""
    columns = placeholders.count("?")
    for start in range(0, len(values), columns * ROWS_PER_STATEMENT):
        chunk = values[start : start + columns * ROWS_PER_STATEMENT]
        connection.execute(statement.format(",".join([placeholders] * (len(chunk) // columns))), chunk)
