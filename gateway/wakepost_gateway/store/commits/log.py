"""The commit log: the latest commits, in two files beside the database.

A commit is one write and one sync, and a small one touches a single block of the disk. SQLite would write about six.

The files take turns. One is written while the commits in the other are folded into the database, and then that one
is written again from its start. Writing over a file is quicker than growing it, which also changes its metadata.
"""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from mmap import PAGESIZE
from pathlib import Path
from typing import BinaryIO, Final

from wakepost_gateway.store.checksum import CorruptRecord
from wakepost_gateway.store.commits.last_commit import LastCommit
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.commits.rows import (
    Row,
    encode_row,
    intact_changes,
    new_marker,
    row_at,
    rows_in,
    split,
)
from wakepost_gateway.store.files import drop_cache, open_private, sync_data, sync_folder
from wakepost_gateway.store.journal import Changes

SUFFIXES: Final = ("-commits-a", "-commits-b")
WRITE_BYTES: Final = 500_000  # A large commit is written in parts, so that it is not in memory twice.
GROWTH_PAGES: Final = 16  # A small commit that grows its file adds this many zeroed pages, for those to come.


def read_rows(database: Path) -> Iterator[Row]:
    """Every row that can be found in the log of a database, oldest first."""
    with ExitStack() as stack:
        by_first_number: dict[int, Iterator[Row]] = {}
        for suffix in SUFFIXES:
            with suppress(FileNotFoundError, StopIteration):
                rows = rows_in(stack.enter_context(Path(f"{database}{suffix}").open("rb")))
                first = next(rows)
                by_first_number[first.position.number] = chain([first], rows)
        for number in sorted(by_first_number):
            yield from by_first_number[number]


def replay(rows: Iterator[Row], folded: Position, on_commit: Callable[[Changes, Position], None]) -> Position:
    """Passes on each whole commit after `folded`, until a row is missing or damaged. Returns how far it has come."""
    position, number = folded, folded.number
    commit: Changes = {}
    for row in rows:
        if row.position.number > folded.number:
            changes = intact_changes(row)
            if changes is None or row.position.number != (number := number + 1):
                break
            commit |= changes
            if row.ends_commit:
                on_commit(commit, position := row.position)
                commit = {}
    return position


class LogFile:
    """One of the two files. It is created when it is first written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None
        self._size = 0
        self.marker = new_marker()
        self.end = 0  # The offset after its last commit.
        self.last_number = 0
        self._check_from = self._checked_to = 0

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def resume(self, row: Row, is_folded: bool) -> None:
        """Call with each row that the file is to keep, in order, and then call `trim`."""
        self.marker, self.end, self.last_number = row.marker, row.end, row.position.number
        if is_folded:  # Such a row may have been left half overwritten, so it is not checked.
            self._check_from = self._checked_to = row.end

    def restart(self) -> None:
        self.marker = new_marker()
        self.end = self.last_number = self._check_from = self._checked_to = 0

    def write(self, data: bytes, offset: int) -> int:
        """Returns the offset after the data."""
        file, end = self._open(), offset + len(data)
        if end > self._size and len(data) < PAGESIZE:
            self._grow(file)
        file.seek(offset)
        if file.write(data) != len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._size = max(self._size, end)
        return end

    def sync(self) -> None:
        sync_data(self._open())

    def trim(self) -> None:
        """Cuts off all that follows the last commit, for good."""
        if self.is_open or self.path.exists():
            self._size = self._open().truncate(self.end)
            self.sync()

    def check(self, max_bytes: int) -> None:
        """Reads the next rows from the disk itself, and raises `CorruptRecord` if one is damaged."""
        if self._checked_to == self.end:
            self._checked_to = self._check_from
        if (stop := min(self.end, self._checked_to + max_bytes)) == self._checked_to:
            return
        try:
            with self.path.open("rb") as file:
                drop_cache(file, self._checked_to, stop - self._checked_to)
                while self._checked_to < stop:
                    row = row_at(file, self._checked_to, self.marker)
                    if row is None or intact_changes(row) is None:
                        raise CorruptRecord("a recent commit is damaged")
                    self._checked_to = row.end
        except FileNotFoundError:
            raise CorruptRecord("its last commits are missing") from None

    def delete(self) -> None:
        if self.is_open:
            self.close()
            self.restart()
            self.path.unlink(missing_ok=True)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _open(self) -> BinaryIO:
        if self._file is None:
            with ExitStack() as stack:
                file = stack.enter_context(open_private(self.path))
                sync_folder(self.path.parent)
                stack.pop_all()
            self._file, self._size = file, file.seek(0, os.SEEK_END)
        return self._file

    def _grow(self, file: BinaryIO) -> None:
        """A page at a time, or Linux would cache them as one unit, and later count all of it as written."""
        with suppress(OSError):  # The commit itself may still fit.
            file.seek(self._size)
            for _ in range(GROWTH_PAGES):
                self._size += file.write(bytes(PAGESIZE - self._size % PAGESIZE))


class CommitLog:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._current, self._other = [LogFile(Path(f"{database}{suffix}")) for suffix in SUFFIXES]
        self._last_commit = LastCommit(database)
        self.position = self._synced = Position()
        self._must_trim = False  # Whether a failed commit may have left rows, which a restart would replay.

    @property
    def has_files(self) -> bool:
        return self._current.is_open or self._other.is_open

    def load(self, folded: Position, on_commit: Callable[[Changes, Position], None]) -> None:
        """Replays the commits after `folded`. If one that was synced is lost, it raises `CorruptRecord`.

        Otherwise it cuts off the rest, which a crash has left half written.
        """
        position = replay(read_rows(self._database), folded, on_commit)
        files = {str(file.path): file for file in (self._current, self._other)}
        synced = self._last_commit.read().number
        for row in read_rows(self._database):
            synced = max(synced, row.synced)
            if row.position.number <= position.number:
                files[row.file.name].resume(row, row.position.number <= folded.number)
        if position.number < synced:
            raise CorruptRecord("a recent commit is damaged or missing")
        if self._other.last_number > self._current.last_number:
            self._current, self._other = self._other, self._current
        self.trim()
        self.position = position
        self._note_synced(position)

    def append(self, changes: Changes, messages: int, sync: bool) -> None:
        """Writes a commit that has that many messages, or raises `OSError`."""
        self._trim_failed_commit()
        file, rows = self._current, split(changes)
        position, offset = self.position, file.end
        last = Position(position.number + len(rows), position.messages + messages)
        parts: list[bytes] = []
        size = 0
        self._must_trim = True
        for entries in rows:
            position = Position(position.number + 1, last.messages)
            ends_commit = position.number == last.number
            parts += encode_row(file.marker, position, self._synced.number, ends_commit, entries)
            size += len(parts[-1])
            if ends_commit or size >= WRITE_BYTES:
                offset = file.write(b"".join(parts), offset)
                parts, size = [], 0
        if sync:
            file.sync()
            self._note_synced(last)
        self._must_trim = False
        self.position, file.end, file.last_number = last, offset, last.number

    def sync(self) -> None:
        """Call before any fold, since a fold leaves out what later commits have replaced."""
        self._trim_failed_commit()
        if self._synced != self.position:
            self._current.sync()
            self._note_synced(self.position)

    def can_switch(self, folded: Position) -> bool:
        return folded.number >= self._other.last_number

    def switch(self) -> None:
        """Starts writing over the other file. The folds of all its commits must have been synced."""
        self.sync()
        self._current, self._other = self._other, self._current
        self._current.restart()

    def clear(self, folded: Position) -> None:
        """Deletes the files, once a synced fold has brought the database to `folded`."""
        self.position = folded
        self._note_synced(folded)
        for file in self._current, self._other:
            with suppress(OSError):
                file.delete()

    def trim(self) -> None:
        """Returns to the file system all the room that no commit takes."""
        self._current.trim()
        self._other.trim()

    def check(self, max_bytes: int) -> None:
        self._current.check(max_bytes // 2)
        self._other.check(max_bytes // 2)

    def close(self) -> None:
        self._current.close()
        self._other.close()
        self._last_commit.close()

    def _trim_failed_commit(self) -> None:
        if self._must_trim:
            self._current.trim()
            self._must_trim = False

    def _note_synced(self, position: Position) -> None:
        self._synced = position
        self._last_commit.write(position)
