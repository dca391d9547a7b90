"""The store's records, as keys and values: in SQLite, and the latest changes in a commit log.

A commit appends its batch to the log: one small write, however many records changed. The log keeps the last few
megabytes, and its oldest commits are *folded*: applied to SQLite, and dropped. A fold skips every key that has changed
again since. By then most messages have been delivered and most sessions have changed, so it has little to write.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.commits.unfolded import DELETION_BYTES, Unfolded
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.disk.check import STEP_S
from wakepost_gateway.store.disk.database_file import DatabaseFile
from wakepost_gateway.store.journal import Batch, size_of

# The limits on the unfolded commits: on their size in the log, and on their latest values in memory.
MAX_LOG_BYTES = 9_000_000
MAX_MEMORY_BYTES = 5_000_000
# From this share of a limit, folds are due. At the limit itself, a commit waits for them.
DUE_FRACTION = 0.75
SALVAGE_FACTOR = 3  # Folds wait for a salvage in steps, which raises the limits by this factor.
SPARE_PAGES = 2048  # Free pages that are kept for reuse, rather than returned to the file system.
TIGHT_STEP_BYTES = 128_000
MEASURE_EVERY_S = 0.1  # And after each fold, and after each commit when room is tight.
READ_BYTES = 500_000  # How much a scan reads at once.
IDLE_S = 30.0  # How often `maintain` runs when it has no other work.


class Database(DatabaseFile):
    """One thread may call `commit`, while a second calls `fold_oldest` and `maintain`, and a third reads."""

    unfolded_limit = 0  # Its owner may set this, to raise `MAX_LOG_BYTES` and `MAX_MEMORY_BYTES`.

    @property
    def is_fold_due(self) -> bool:
        """Deletions count for the room that they will free, so that it is freed soon."""
        return self._exceeds(DUE_FRACTION, self._unfolded.disk_bytes)

    def get(self, key: str) -> bytes | None:
        if (change := self._unfolded.get(key)) is not None:
            return change.value
        return self._read(lambda reader: schema.read_record(reader, key))

    def size(self, key: str) -> int:
        """The length of a record, or 0 if there is none. It is not read, and so not verified."""
        if (change := self._unfolded.get(key)) is not None:
            return change.value_bytes
        query = "SELECT length(value) FROM records WHERE key = ?"
        rows = self._read(lambda reader: reader.execute(query, (key,)).fetchall())
        return rows[0][0] or 0 if rows else 0

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        unfolded = self._unfolded.changes(prefix)
        start, end = prefix.encode(), prefix.encode() + b"\xff"

        def read_next(reader: sqlite3.Connection) -> list[tuple[str, bytes]]:
            return schema.read_records(reader, start, end, READ_BYTES)

        while records := self._read(read_next):
            yield from (record for record in records if record[0] not in unfolded)
            start = records[-1][0].encode() + b"\0"
        yield from ((key, value) for key, value in unfolded.items() if value is not None)

    def commit(self, batch: Batch) -> None:
        """Writes all of the batch, or raises `sqlite3.Error` or `OSError` and writes none."""
        while self._is_full() and self._fold_oldest_if(self._is_full):
            pass
        if not (self._skips_log(batch) and self._try_to_fold(batch)):
            with self._appending:
                self._with_room(lambda: self._append(batch))
            if self._tight or time.monotonic() > self._measured_at + MEASURE_EVERY_S:
                self._measure()

    def fold_oldest(self) -> bool:
        """Folds the oldest group of commits, if that is due. Returns whether it did, and another is due."""
        return self._fold_oldest_if(lambda: self.is_fold_due) and self.is_fold_due

    def fold(self) -> None:
        """Folds all commits now."""
        self._fold_all(Batch(0, {}, True))

    def maintain(self) -> float:
        """Measures the room, frees what it can, and checks a little more. Returns how soon to call it again."""
        with self._writing, suppress(sqlite3.Error, OSError):  # The next commit reports a disk that fails.
            self._measure()
            if self._salvaging is not None:
                return self._continue_salvage(self._salvaging)
            if self._tight and self._unfolded.disk_bytes >= DELETION_BYTES:
                self.fold()
            if self._check.is_due:
                if self.unsalvaged:
                    self._salvage(running=True)
                else:
                    self._write(self._check_step)
        return STEP_S if self._tight or self._check.in_pass or self._salvaging else IDLE_S

    def close(self) -> None:
        """Folds first, so that the database is one file, and since damage costs less there than in the log."""
        with self._writing:
            self._finish_any_salvage()
            if self._log is not None and self._log.has_files:
                with suppress(sqlite3.Error, OSError):
                    self.fold()
            super().close()

    def _is_full(self) -> bool:
        return self._exceeds(1, self._unfolded.disk_bytes if self._tight else self._unfolded.written_bytes)

    def _exceeds(self, fraction: float, log_bytes: int) -> bool:
        if self.unsalvaged:
            return False
        if self._salvaging is not None:
            fraction *= SALVAGE_FACTOR
        log_limit = TIGHT_STEP_BYTES if self._tight else max(MAX_LOG_BYTES, self.unfolded_limit)
        memory_limit = max(MAX_MEMORY_BYTES, self.unfolded_limit)
        return log_bytes > fraction * log_limit or self._unfolded.memory_bytes > fraction * memory_limit

    def _skips_log(self, batch: Batch) -> bool:
        """Whether to fold the batch at once, because the disk has little room for a second copy."""
        if not self._tight or self.unsalvaged or self._salvaging is not None:
            return False
        return self._unfolded.disk_bytes + size_of(batch.changes) > TIGHT_STEP_BYTES

    def _append(self, batch: Batch) -> None:
        if self._log is not None:
            self._log.append(batch.changes, batch.messages, batch.sync)
        self._unfolded.add(batch.changes, self._position)

    def _try_to_fold(self, batch: Batch) -> bool:
        """If it fails, appending may still fit, and a later fold can then free room."""
        with suppress(sqlite3.Error, OSError):
            self._fold_all(batch)
            return True
        return False

    def _fold_all(self, batch: Batch) -> None:
        with self._writing:
            self._write(lambda: self._fold(batch))
            self._tidy()

    def _fold_oldest_if(self, is_needed: Callable[[], bool]) -> bool:
        """Returns whether it has folded. It ignores a disk that fails, since the next commit reports that."""
        with self._writing, suppress(sqlite3.Error, OSError):
            if is_needed():
                self._write(self._fold_group)
                self._tidy()
                return True
        return False

    def _fold(self, batch: Batch) -> None:
        """Applies all earlier commits and this batch to SQLite, in one transaction."""
        with self._appending:
            self._prepare_fold()
            position = Position(self._position.number + 1, self._position.messages + batch.messages)
            self._writer.fold(self._unfolded.changes() | batch.changes, position, sync=True)
            self._unfolded = Unfolded()
            if self._log is not None:
                self._log.clear(position)

    def _fold_group(self) -> None:
        """Commits go on meanwhile. It needs no sync while the log still holds the group, to make up for a power cut."""
        with self._appending:
            self._prepare_fold()
            if not self._unfolded.groups:  # A salvage leaves none.
                return
            oldest, log = self._unfolded.groups[0], self._log
            oldest.is_closed, changes = True, oldest.lasting_changes()
        frees_a_file = log is not None and log.can_switch(oldest.end)
        self._writer.fold(changes, oldest.end, sync=frees_a_file)
        with self._appending:
            self._unfolded.remove_oldest()
            if log is not None and frees_a_file:
                log.switch()

    def _prepare_fold(self) -> None:
        self._finish_any_salvage()
        if self._log is not None:
            self._log.sync()
        if self._tight:
            self._writer.empty_wal()

    def _tidy(self) -> None:
        """Returns free room to the file system after a fold, and measures what there is."""
        with suppress(*schema.ERRORS, OSError):  # The fold has succeeded, even if the files cannot shrink.
            self._shrink()
        self._measure()

    def _shrink(self) -> None:
        if not self._tight:
            self._writer.shrink(SPARE_PAGES, step_pages=SPARE_PAGES)
            return
        if self._log is not None:
            with self._appending:
                self._log.trim()
        self._writer.shrink(spare_pages=0, step_pages=TIGHT_STEP_BYTES // schema.PAGE_BYTES)
        self._writer.empty_wal()
