"""Copies all that is intact in a damaged database to a new one, which takes its place. The damaged file is kept."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

from msgspec import msgpack

from wakepost_gateway.store.checksum import CorruptRecord, checksum
from wakepost_gateway.store.commits import log, rows
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.damage import DAMAGE, NEEDS_REPAIR, DamageRecord
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.disk.migration import decode_batch
from wakepost_gateway.store.disk.pages import PageReader, Row
from wakepost_gateway.store.disk.schema import POSITION_KEY
from wakepost_gateway.store.files import sync_folder
from wakepost_gateway.store.journal import Changes

# The files of a database, in the order in which to move them: no log may be left beside another database.
FILE_SUFFIXES = (*log.SUFFIXES, "-wal", "-shm", "")
MAX_KEPT_FILES = 3
MAX_REPORTED_KEYS = 100_000
STEP_ROWS, STEP_BYTES = 300, 500_000  # A step takes a few milliseconds.
SYNC_BYTES = 1_000_000  # The copy is synced as it grows, so that its last sync is short.


class Salvage(ExitStack):
    """Copies the database at `path`, which must not change meanwhile. Only `finish` changes anything there.

    Closing it drops SQLite's locks on that file, so close every connection to it first.
    """

    def __init__(self, path: Path, on_progress: Callable[[], None]) -> None:
        super().__init__()
        self._path, self._building = path, path.with_suffix(".new")
        with ExitStack() as stack:
            stack.callback(self._building.unlink, missing_ok=True)
            self._connection = stack.enter_context(closing(schema.create(self._building)))
            self._connection.execute("BEGIN")
            self._reader = stack.enter_context(PageReader(path))
            self.push(stack.pop_all())
        self._rows, self._copy = self._reader.rows(on_progress), _Copy(self._connection)
        self._unsynced_bytes = 0

    def step(self) -> bool:
        """Copies a few more rows. Returns False once there are none."""
        records: Changes = {}
        count = size = 0
        for row in islice(self._rows, STEP_ROWS):
            self._copy.add(row, records)
            count, size = count + 1, size + sum(len(each) for each in row.columns if isinstance(each, bytes))
            if size >= STEP_BYTES:
                break
        self._copy.apply(records)
        self._unsynced_bytes += size
        if self._unsynced_bytes >= SYNC_BYTES:
            self._connection.executescript("BEGIN")  # A script commits first.
            self._unsynced_bytes = 0
        return count > 0

    def finish(self, noted: Position, unfolded: Changes | None) -> DamageRecord:
        """Replaces the database, and stores the returned record in it. If this fails, nothing has changed.

        `noted` is how far the database is known to have come. A running gateway still holds its `unfolded` changes.
        """
        stamp, copy = time.time_ns(), self._copy
        with self:
            while self.step():
                pass
            if unfolded is None:
                copy.apply_batches()
                copy.apply_log(log.read_rows(self._path))
            else:
                copy.apply(unfolded)
                copy.position = noted
            unreadable, lost_keys = self._reader.unreadable + copy.unreadable > 0, copy.lost_keys
            position_is_known = copy.position.number > 0 or not (unreadable or POSITION_KEY in lost_keys)
            damage = DamageRecord(
                f"{self._path}.damaged-{stamp}",
                sorted(lost_keys)[:MAX_REPORTED_KEYS],
                unreadable or noted.number > copy.position.number,
                max(0, noted.messages - copy.position.messages) if position_is_known else 0,
            )
            copy.apply(
                {
                    POSITION_KEY: msgpack.encode(max(noted, copy.position)),
                    f"{DAMAGE.prefix}{stamp}": DAMAGE.encode(damage),
                    NEEDS_REPAIR.prefix: NEEDS_REPAIR.encode(True),
                }
            )
            self._connection.execute("COMMIT")
            self._connection.close()
            self._building.replace(f"{self._path}.salvaged-{stamp}")
        finish_salvage(self._path)
        return damage


def finish_salvage(path: Path) -> None:
    """Swaps in a complete copy, if there is one. A power cut may have interrupted an earlier swap."""
    for salvaged in path.parent.glob(f"{path.name}.salvaged-*"):
        sync_folder(path.parent)
        kept = salvaged.with_name(salvaged.name.replace(".salvaged-", ".damaged-"))
        Path(f"{path}-shm").unlink(missing_ok=True)
        for suffix in FILE_SUFFIXES:
            if (part := Path(f"{path}{suffix}")).exists():
                part.replace(f"{kept}{suffix}")
        sync_folder(path.parent)  # The old logs must never be applied to the new file.
        salvaged.replace(path)
        sync_folder(path.parent)
        delete_damaged_files(path, keep=MAX_KEPT_FILES)


def delete_damaged_files(path: Path, keep: int = 0) -> None:
    """Deletes all but the newest `keep` of the damaged databases."""
    kept = sorted(path.parent.glob(f"{path.name}.damaged-*[0-9]"), reverse=True)
    for old in kept[keep:]:
        for suffix in FILE_SUFFIXES:
            Path(f"{old}{suffix}").unlink(missing_ok=True)


class _Copy:
    """Sorts the rows of the damaged file into records, batches and index entries, and works out what is missing."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._batches: list[tuple[int, bytes]] = []  # Only format 1 has them.
        self._names: dict[int, bytes] = {}  # By rowid, the key that the index or a damaged row gives.
        self._copied_rowids: set[int] = set()
        self._settled: set[str] = set()  # The keys whose value, or whose deletion, is known.
        self._damaged_changes: set[str] = set()
        self.position = Position()
        self.unreadable = 0

    @property
    def lost_keys(self) -> set[str]:
        missing = (key for rowid, key in self._names.items() if rowid not in self._copied_rowids)
        return ({key.decode(errors="replace") for key in missing} | self._damaged_changes) - self._settled

    def add(self, row: Row, records: Changes) -> None:
        """An intact record is put in `records`, for the caller to apply."""
        match row:
            case Row(None, [bytes(key), int(rowid)]):
                self._names[rowid] = key
            case Row(int(number), [None, bytes(changes)]):
                self._batches.append((number, changes))
            case Row(int(rowid), [bytes(key), bytes(value), *stored]):
                if stored in ([checksum(key, value)], []):  # A row of format 1 has no checksum.
                    self._copied_rowids.add(rowid)
                    records[key.decode(errors="replace")] = value
                    if key == POSITION_KEY.encode():
                        self.position = msgpack.decode(value, type=Position)
                else:
                    self._names.setdefault(rowid, key)
            case Row(int(), _):
                self.unreadable += 1

    def apply(self, changes: Changes) -> None:
        schema.write_records(self._connection, changes)
        self._settled.update(changes)

    def apply_batches(self) -> None:
        for _, row in sorted(self._batches):
            try:
                self.apply(decode_batch(row))
            except CorruptRecord:
                self.unreadable += 1

    def apply_log(self, found: Iterator[rows.Row]) -> None:
        for row in found:
            if row.position.number <= self.position.number:
                continue
            try:
                changes, damaged_keys = rows.read_changes(row)
            except CorruptRecord:
                self.unreadable += 1
                continue
            self.unreadable += row.position.number > self.position.number + 1
            self.position = row.position
            # An older value must not stand in for one that is damaged.
            self.apply(dict.fromkeys(damaged_keys) | changes)
            self._settled.difference_update(damaged_keys)
            self._damaged_changes.update(damaged_keys)
