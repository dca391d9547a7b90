"""The disk of a simulated server: the gateway's real store, with the faults that a card can have."""

import json
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Final

from wakepost_gateway.store.database import Database
from wakepost_gateway.store.journal import Batch, Changes
from wakepost_gateway.store.records import SEGMENT, MessageRecord

BUFFER_BYTES: Final = 8_000_000
CHANGE_BYTES: Final = 30  # What a change counts for, besides its value.
# What deleting a flushed record counts for. Until a commit ends, SQLite keeps a copy of each page that it changes.
DELETION_BYTES: Final = 1000


class BufferedDatabase:
    """The real database, which gets many commits merged into one. A commit to SQLite would cost a tenth of a wake.

    While all the records fit in the buffer, as a small site's do, the database stays empty and is not even read.
    """

    def __init__(self) -> None:
        self._database = database = Database()
        self._changes: Changes = {}
        self._changed_bytes = 0
        self._has_flushed = False
        # The rest of `StoreReader`. It never changes, since this database is neither short of room nor damaged.
        self.room, self.salvages = database.room, database.salvages
        self.lost_keys, self.unsalvaged = database.lost_keys, database.unsalvaged

    def get(self, key: str) -> bytes | None:
        return self._changes.get(key) if self._is_buffered(key) else self._database.get(key)

    def size(self, key: str) -> int:
        return len(self._changes.get(key) or b"") if self._is_buffered(key) else self._database.size(key)

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        if not self._has_flushed:
            found = [key for key in self._changes if key.startswith(prefix)]
            return iter([(key, self._changes[key] or b"") for key in found])
        self._flush()
        return self._database.scan(prefix)

    def verify(self) -> None:
        self._database.verify()

    def commit(self, batch: Batch) -> None:
        changes = self._changes
        for key, value in batch.changes.items():
            if key in changes:
                self._changed_bytes -= CHANGE_BYTES + len(changes[key] or b"")
            elif value is None and self._has_flushed:
                self._changed_bytes += DELETION_BYTES
            if value is None and not self._has_flushed:
                changes.pop(key, None)
            else:
                changes[key] = value
                self._changed_bytes += CHANGE_BYTES + len(value or b"")
        if self._changed_bytes > BUFFER_BYTES:
            self._flush()

    def close(self) -> None:
        self._database.close()

    def _is_buffered(self, key: str) -> bool:
        """Whether the buffer alone can tell what is stored under this key."""
        return not self._has_flushed or key in self._changes

    def _flush(self) -> None:
        if self._changes:
            self._database.commit(Batch(0, self._changes, True))
            self._changes, self._changed_bytes, self._has_flushed = {}, 0, True


class Disk:
    """A database on a disk that can be full, and whose unsynced commits can be rolled back."""

    def __init__(self, max_unsynced: int | None = 0, database: Database | None = None) -> None:
        """Keeps undo records for up to `max_unsynced` commits, or for all with None. They cost time at each commit."""
        self.database: Database | BufferedDatabase = database or BufferedDatabase()
        self.full_faults = 0  # The disk is full while any such fault lasts.
        self._undo: deque[Changes] = deque(maxlen=max_unsynced)

    @property
    def unsynced(self) -> int:
        """How many commits a power cut could lose now."""
        return len(self._undo)

    def write(self, batch: Batch) -> bool:
        """Returns whether the commit succeeded."""
        if self.full_faults:
            return False
        if batch.sync:
            self._undo.clear()
        elif self._undo.maxlen != 0:
            self._undo.append({key: self.database.get(key) for key in batch.changes})
        self.database.commit(batch)
        return True

    def replace(self, records: Changes) -> None:
        """Puts these records in place of all that is stored."""
        self._undo.clear()
        self.database.close()
        self.database = BufferedDatabase()
        self.database.commit(Batch(0, records, True))

    def lose_power(self, lost_commits: int) -> None:
        """Rolls back that many of the unsynced commits, newest first. The others survive."""
        for _ in range(lost_commits):
            self.database.commit(Batch(0, self._undo.pop(), True))
        self._undo.clear()


def damage_card(disk: Disk, random: Random) -> set[tuple[str, int]] | None:
    """Flips one bit among the queued messages of a stopped gateway. Returns None if nothing is queued.

    Otherwise it returns the device and `seq` of each message that the flip has destroyed.
    The gateway's real store finds the damage in a real file, and salvages it.
    """
    records = dict(sorted(disk.database.scan("")))
    segments = {
        key: SEGMENT.decode(value) for key, value in records.items() if key.startswith(SEGMENT.prefix)
    }
    if not segments:
        return None
    value = bytearray(records[key := random.choice(list(segments))])
    value[random.randrange(len(value))] ^= 1 << random.randrange(8)
    with TemporaryDirectory() as folder:
        path = Path(folder, "wakepost.db")
        with closing(Database(path)) as database:
            database.commit(Batch(0, dict(records), True))
        with closing(sqlite3.connect(path)) as file, file:
            file.execute("UPDATE records SET value = ? WHERE key = ?", (value, key))
        with closing(Database(path)) as database:
            disk.replace(dict(database.scan("")))
    return {identity for message in segments[key] if (identity := _identify(message))}


def _identify(message: MessageRecord) -> tuple[str, int] | None:
    with suppress(ValueError, LookupError, TypeError):
        return message[0].split("/")[-2], json.loads(message[1])["seq"]
    return None
