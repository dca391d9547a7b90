"""The state folder of `unpack`: the ids of the packs that it has published, and copies of those that it refused."""

import sqlite3
from hashlib import sha256
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

MAX_SEEN_PACKS = 1_000_000
MAX_REFUSED_BYTES = 100_000_000
BLOCK_BYTES = 4096  # Added to each file's size, for the disk block that it takes up.

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS seen (number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE);
"""


class State:
    """Several processes may share a folder. Each locks the lowest free `slot`, which numbers its client identifier."""

    def __init__(self, folder: Path) -> None:
        self._refused_folder = folder / "refused"
        self._refused_folder.mkdir(parents=True, exist_ok=True)
        self._refused_bytes = sum(
            BLOCK_BYTES + path.stat().st_size for path in self._refused_folder.iterdir()
        )
        with FileLock(folder / "opening.lock"):
            self._database = sqlite3.connect(folder / "seen-1.sqlite", timeout=20, isolation_level=None)
            self._database.executescript(_SCHEMA)
        for slot in count(1):
            self.slot, self._lock = slot, FileLock(folder / f"slot-{slot}.lock")
            try:
                self._lock.acquire(blocking=False)
                break
            except Timeout:
                continue

    def has_seen(self, pack_id: bytes) -> bool:
        return self._database.execute("SELECT 1 FROM seen WHERE id = ?", (pack_id,)).fetchone() is not None

    def mark_seen(self, pack_id: bytes) -> None:
        number = self._database.execute("REPLACE INTO seen (id) VALUES (?)", (pack_id,)).lastrowid or 0
        self._database.execute("DELETE FROM seen WHERE number <= ?", (number - MAX_SEEN_PACKS,))

    def save_refused(self, payload: bytes) -> str:
        path = self._refused_folder / f"{sha256(payload).hexdigest()[:16]}.pack"
        if not path.exists():
            if self._refused_bytes + len(payload) > MAX_REFUSED_BYTES:
                return f"is not kept, since {self._refused_folder} is full"
            path.write_bytes(payload)
            self._refused_bytes += BLOCK_BYTES + len(payload)
        return f"is kept as {path}"

    def close(self) -> None:
        self._database.close()
        self._lock.release()
