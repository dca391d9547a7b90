"""A temporary file for what grows with a backlog: the boards' larger files, and the ledger's older entries."""

import sqlite3
import weakref

# The `seq`, type, two times, acknowledged fields and loss cause of a ledger's `Entry`.
Row = tuple[int, str, float, float, bytes | None, str]

_SET_UP = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -2000;
    CREATE TABLE files (content BLOB);
    CREATE TABLE entries (
        device, seq, kind, at, last_hop_at, acknowledged_fields, loss_cause, PRIMARY KEY (device, seq)
    ) WITHOUT ROWID;
"""
_SELECT = (
    "SELECT seq, kind, at, last_hop_at, acknowledged_fields, loss_cause FROM entries WHERE device = ? AND "
)


class Swap:
    """SQLite makes the file only once its cache is full, and deletes it however the process ends."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._database.executescript(_SET_UP)
        weakref.finalize(self, self._database.close)

    def add_file(self, content: bytes) -> int:
        """Returns the file's number."""
        return self._database.execute("INSERT INTO files VALUES (?)", (content,)).lastrowid or 0

    def file(self, number: int) -> bytes:
        return bytes(
            self._database.execute("SELECT content FROM files WHERE rowid = ?", (number,)).fetchone()[0]
        )

    def remove_file(self, number: int) -> None:
        self._database.execute("DELETE FROM files WHERE rowid = ?", (number,))

    def put_entry(self, device: int, row: Row) -> None:
        self._database.execute("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", (device, *row))

    def entries(self, device: int, first_seq: int, count: int) -> list[Row]:
        """Up to `count` of a device's entries, in order of `seq`."""
        query = _SELECT + "seq >= ? ORDER BY seq LIMIT ?"
        return self._database.execute(query, (device, first_seq, count)).fetchall()

    def entries_made_since(self, device: int, since: float) -> list[Row]:
        return self._database.execute(_SELECT + "at >= ?", (device, since)).fetchall()

    def remove_entry(self, device: int, seq: int) -> None:
        self._database.execute("DELETE FROM entries WHERE device = ? AND seq = ?", (device, seq))
