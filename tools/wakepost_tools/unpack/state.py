"""The state folder of `unpack`: the ids of the packs that it has published, and copies of those that it refused."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from wakepost_gateway.process.logs import log
from wakepost_gateway.store.disk.schema import ERRORS, is_damage

T = TypeVar("T")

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
        self._path, self._opening_lock = folder / "seen-1.sqlite", FileLock(folder / "opening.lock")
        with self._opening_lock:
            self._connect()
            self._run(lambda database: database.executescript(_SCHEMA))
        for slot in count(1):
            self.slot, self._lock = slot, FileLock(folder / f"slot-{slot}.lock")
            try:
                self._lock.acquire(blocking=False)
                break
            except Timeout:
                continue

    def has_seen(self, key: bytes) -> bool:
        """Damage can make this miss a pack, which is then published twice. It cannot make it drop a new one."""
        query = "SELECT id FROM seen WHERE id = ?"
        return self._run(lambda database: database.execute(query, (key,)).fetchall()) == [(key,)]

    def mark_seen(self, keys: list[bytes]) -> None:
        def mark(database: sqlite3.Connection) -> None:
            with database:
                database.execute("BEGIN IMMEDIATE")
                database.executemany("REPLACE INTO seen (id) VALUES (?)", [(key,) for key in keys])
                database.execute(
                    "DELETE FROM seen WHERE number <= last_insert_rowid() - ?", (MAX_SEEN_PACKS,)
                )

        self._run(mark)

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

    def _connect(self) -> None:
        self._database = sqlite3.connect(self._path, timeout=20, isolation_level=None)
        self._inode = self._path.stat().st_ino

    def _run(self, action: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return action(self._database)
        except ERRORS as error:
            # A bad header can say that it is read-only.
            if not is_damage(error) and "readonly" not in str(error):
                raise
        with self._opening_lock:
            self._replace_damaged()
        return action(self._database)

    def _replace_damaged(self) -> None:
        """Starts a new file with the ids that can still be read, unless another process has done so already."""
        ids: dict[int, object] = {}
        for order in ("ASC", "DESC"):  # Each direction reads as far as the damage.
            with suppress(*ERRORS):
                for number, pack_id in self._database.execute(
                    f"SELECT number, id FROM seen ORDER BY 1 {order}"
                ):
                    ids[number] = pack_id
        self._database.close()
        if self._path.stat().st_ino == self._inode:
            kept = self._path.rename(f"{self._path}.damaged-{time.time_ns()}")
            for suffix in ("-wal", "-shm"):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            with closing(sqlite3.connect(self._path)) as new, new:
                new.executescript(_SCHEMA)
                new.executemany("INSERT OR IGNORE INTO seen VALUES (?, ?)", ids.items())
            text = "%s was damaged, so a pack that comes again may be published twice. %d ids were saved from it."
            log.error(text + " It is kept as %s.", self._path, len(ids), kept.name)
        self._connect()
