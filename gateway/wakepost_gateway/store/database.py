"""The SQLite database that holds all records, as keys and values.

A commit appends its batch to `batches`: one small write, however many records changed. That table keeps the last few
megabytes, and its oldest rows are *folded*: applied to `records`, and deleted. A fold skips every key that has changed
again since. By then most messages have been delivered and most sessions have changed, so it has little to write.
A batch of large values is folded at once, so that they are written only once.

Everything is verified as it is read. Whichever read or write meets damage, the file is salvaged there and then, and
the operation is repeated on the new file. So callers never see damage: they find a record intact, or missing.
Damage that the background check finds first holds nobody up: the records are then copied in steps, between commits.
"""

import math
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from threading import RLock
from typing import TypeVar

from wakepost_gateway.config.units import format_size
from wakepost_gateway.store.checksum import CorruptRecord
from wakepost_gateway.store.damage import DamageRecord
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.disk.check import STEP_S, BackgroundCheck, check
from wakepost_gateway.store.disk.last_commit import LastCommit
from wakepost_gateway.store.disk.migration import migrate
from wakepost_gateway.store.disk.salvage import Salvage, delete_damaged_files, finish_salvage
from wakepost_gateway.store.disk.schema import FORMAT as FORMAT
from wakepost_gateway.store.disk.schema import Position
from wakepost_gateway.store.disk.space import Space
from wakepost_gateway.store.disk.writer import Writer
from wakepost_gateway.store.files import sync_folder
from wakepost_gateway.store.journal import Batch, Changes, size_of
from wakepost_gateway.store.room import Room
from wakepost_gateway.store.unfolded import DELETION_BYTES, Unfolded

T = TypeVar("T")

FOLD_DISK_BYTES = 8_000_000  # The oldest batches are folded while all of them take more than this on disk,
FOLD_MEMORY_BYTES = 6_000_000  # or their latest values take more than this in memory.
LARGE_BATCH_BYTES = 100_000
RECORD_WRITE_BYTES = 2 * schema.PAGE_BYTES  # What writing even a small record may cost.
SPARE_PAGES = 2048  # Free pages that are kept for reuse, rather than returned to the file system.
TIGHT_BYTES = 64_000_000  # With less room, all work is done in small steps, and nothing is kept spare.
TIGHT_STEP_BYTES = 128_000
MEASURE_EVERY_S = 0.1  # And after each fold, and after each commit when room is tight.

MAX_CHECKED_BYTES = 32_000_000  # Checking a larger database at each start would be too slow on an SD card.
READ_BYTES = 500_000  # How much a scan reads at once.
# How often `maintain` empties the write-ahead log, and how often it runs when it has no other work.
IDLE_S = 30.0
VERIFIED_FOR_S = 3600
SHORT_PAUSE_S = 0.001  # Between the steps of a salvage, and between folds.
# Folds wait for a salvage, until the batches take this many times their usual memory.
SALVAGE_MEMORY_FACTOR = 3


class Database:
    """One thread may call `commit` and `maintain` while another reads. With no path it is temporary."""

    def __init__(
        self,
        path: Path | None = None,
        space: Space | None = None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_progress` is called often during a migration, a check or a salvage, any of which can take minutes."""
        self._path = path
        self._space = space
        self._on_progress = on_progress
        self._last_commit = None if path is None else LastCommit(path)
        self._writing, self._reading = RLock(), RLock()  # Whoever needs both takes them in this order.
        self._opened = ExitStack()
        self._unfolded = Unfolded()
        self._just_folded: Changes = {}  # The last batch that was folded at once. Its messages are read next.
        self._position = Position()
        self._verified_at = self._measured_at = -math.inf
        self._check = BackgroundCheck()
        self._salvaging: Salvage | None = None  # While it copies in steps, only the log may be written.
        self.room = Room(sys.maxsize, sys.maxsize)
        self.unfolded_limit = 0  # Its owner may set this, to raise `FOLD_DISK_BYTES` and `FOLD_MEMORY_BYTES`.
        self.salvages = 0  # How often it has been salvaged since it was opened.
        self.lost_keys: set[str] = set()  # What those salvages could not save.
        self.unsalvaged = ""  # Why a damaged file could not be salvaged, until it has been.
        if path is None:
            self._reader = self._opened.enter_context(closing(schema.create(None)))
            self._writer = Writer(self._reader)
            return
        finish_salvage(path)
        if not path.exists():
            self._with_room(lambda: _create(path))
        self._measure()
        try:
            self._with_room(self._open)
        except schema.ERRORS as error:
            if not schema.is_damage(error):
                raise
            self._salvage(running=False)
        if path.stat().st_size < MAX_CHECKED_BYTES:
            self.verify()

    def get(self, key: str) -> bytes | None:
        if (change := self._unfolded.get(key)) is not None:
            return change.value
        if (value := self._just_folded.get(key)) is not None:
            return value
        return self._read(lambda reader: schema.read_record(reader, key))

    def size(self, key: str) -> int:
        """The length of a record, or 0 if there is none. It is not read, and so not verified."""
        if (change := self._unfolded.get(key)) is not None:
            return change.value_bytes
        if (value := self._just_folded.get(key)) is not None:
            return len(value)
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

    def verify(self) -> None:
        """Checks the whole file, unless that was done lately, and salvages it if it is damaged."""
        if time.monotonic() > self._verified_at + VERIFIED_FOR_S:
            self._read(lambda reader: check(reader, self._on_progress))
            self._verified_at = time.monotonic()

    def commit(self, batch: Batch) -> None:
        """Writes all of the batch, or raises `sqlite3.Error` and writes none."""
        size = size_of(batch.changes)
        with self._writing:
            self.fold_oldest()
            if folded := self._may_fold_at_once(batch, size):
                try:
                    self._write(lambda: self._fold(batch))
                    self._just_folded = batch.changes if size < FOLD_MEMORY_BYTES else {}
                except sqlite3.Error:  # Appending may still fit, and a later fold can then free room.
                    folded = False
            if not folded:
                self._write(lambda: self._append(batch))
            if batch.sync and self._last_commit is not None:
                self._last_commit.write(self._position)
            self._tidy(folded)

    def fold_oldest(self) -> None:
        """Folds the oldest batches if that is due. `commit` begins with this, so an earlier call saves time there.

        Many deletions make all batches due at once. So that no commit waits long, they then go one group at a time.
        """
        with self._writing, suppress(sqlite3.Error, OSError):  # The next commit reports a disk that fails.
            disk_bytes = self._unfolded.disk_bytes
            while self._is_fold_due(disk_bytes):
                self._write(self._fold_group)
                self._tidy(folded=True)
                disk_bytes = self._unfolded.disk_bytes if self._tight else self._unfolded.written_bytes

    def fold(self) -> None:
        """Applies all batches to `records` now."""
        with self._writing:
            self._write(lambda: self._fold(Batch(0, {}, True)))
            self._tidy(folded=True)

    def maintain(self) -> float:
        """Measures the room, frees what it can, and checks a little more. Returns how soon to call it again."""
        with self._writing, suppress(sqlite3.Error, OSError):  # The next commit reports a disk that fails.
            self._just_folded = {}
            self._measure()
            if self._salvaging is not None:
                return self._continue_salvage(self._salvaging)
            if self._tight and self._unfolded.disk_bytes >= DELETION_BYTES:
                self.fold()
            if self._is_fold_due(self._unfolded.disk_bytes):
                self._write(self._fold_group)
                self._tidy(folded=True)
                return SHORT_PAUSE_S
            self._writer.empty_log(unless_within_s=IDLE_S)  # Damage costs more there than in the file.
            if self._check.is_due:
                if self.unsalvaged:
                    self._salvage(running=True)
                else:
                    self._write(self._check_step)
        return STEP_S if self._tight or self._check.in_pass or self._salvaging else IDLE_S

    def close(self) -> None:
        """Folds first, since damage to a record costs less than damage to a batch."""
        with self._writing:
            self._finish_any_salvage()
            if self._unfolded.groups and self._path is not None:
                with suppress(sqlite3.Error):
                    self.fold()
            self._unfolded = Unfolded()
            self._opened.close()

    @property
    def _tight(self) -> bool:
        return self.room.free < TIGHT_BYTES

    def _is_fold_due(self, disk_bytes: int) -> bool:
        if self.unsalvaged:
            return False
        memory_limit = max(FOLD_MEMORY_BYTES, self.unfolded_limit)
        if self._salvaging is not None:
            return self._tight or self._unfolded.memory_bytes > SALVAGE_MEMORY_FACTOR * memory_limit
        disk_limit = TIGHT_STEP_BYTES if self._tight else max(FOLD_DISK_BYTES, self.unfolded_limit)
        return disk_bytes > disk_limit or self._unfolded.memory_bytes > memory_limit

    def _may_fold_at_once(self, batch: Batch, size: int) -> bool:
        """Whether to skip `batches`: on a tight disk, and for a batch that is nearly all that a fold would write."""
        if self.unsalvaged or self._salvaging is not None:
            return False
        if self._tight and self._unfolded.disk_bytes + size > TIGHT_STEP_BYTES:
            return True
        if size > max(FOLD_MEMORY_BYTES, self.unfolded_limit):
            return True
        return size > max(LARGE_BATCH_BYTES, RECORD_WRITE_BYTES * (len(batch.changes) + self._unfolded.count))

    def _open(self, load: bool = True) -> None:
        """Opens the connections, and loads the batches. Nothing is written until those have been verified."""
        assert self._path is not None and self._last_commit is not None
        self._opened.close()
        self._just_folded = {}
        with ExitStack() as stack:
            stack.callback(self._last_commit.close)
            # Closing any descriptor of the file would drop SQLite's locks, so this one outlasts the connections.
            self._file = stack.enter_context(self._path.open("rb", buffering=0))
            writer_stack = stack.enter_context(ExitStack())  # The writer closes last, and so deletes the log.
            if load:
                schema.check_header(self._file.read(100))
            self._reader = stack.enter_context(closing(schema.connect(self._path, "ro")))
            if load:
                self._load(self._path, self._last_commit.read())
            self._writer = writer_stack.enter_context(closing(Writer.open(self._path, self.room.reserve)))
            self._opened = stack.pop_all()

    def _load(self, path: Path, noted: Position) -> None:
        if not schema.is_current(self._reader, path):
            with closing(Writer.open(path, self.room.reserve)) as writer:
                migrate(writer.connection, self._on_progress)
        schema.check_tables(self._reader)
        unfolded = Unfolded()
        position = schema.read_batches(self._reader, unfolded.add)
        if position.number < noted.number:
            raise CorruptRecord("its last commits are missing")
        self._unfolded, self._position = unfolded, position

    def _read(self, read: Callable[[sqlite3.Connection], T]) -> T | None:
        """Returns None if the file is damaged there and cannot be salvaged."""
        for _ in range(2):
            salvages = self.salvages
            try:
                with self._reading:
                    return read(self._reader)
            except schema.ERRORS as error:
                if not schema.is_damage(error):
                    raise
            with self._writing:
                if salvages == self.salvages and not self.unsalvaged:
                    self._salvage_now()
        return None

    def _write(self, write: Callable[[], None]) -> None:
        for _ in range(2):
            try:
                return self._with_room(write)
            except schema.ERRORS as error:
                if not schema.is_damage(error):
                    raise
            if not self.unsalvaged:
                self._salvage_now()
        raise sqlite3.OperationalError("the database is damaged, and could not be salvaged")

    def _with_room(self, write: Callable[[], T]) -> T:
        """Repeats a write that the disk refuses, for as long as more of the reserve can be given up."""
        while True:
            try:
                return write()
            except sqlite3.OperationalError as error:
                if schema.is_damage(error) or self._space is None or not self._space.release():
                    raise

    def _append(self, batch: Batch) -> None:
        self._prepare(batch.sync)
        self._position = self._writer.append(batch.changes, self._position, batch.messages)
        self._unfolded.add(batch.changes, self._position)

    def _fold(self, batch: Batch) -> None:
        """Applies all earlier batches and this one to `records`, in one transaction."""
        self._finish_any_salvage()
        self._prepare(batch.sync)
        position = Position(self._position.number + 1, self._position.messages + batch.messages)
        self._writer.fold(self._unfolded.changes() | batch.changes, position)
        self._just_folded = {}
        self._unfolded, self._position = Unfolded(), position

    def _fold_group(self) -> None:
        """It needs no sync: if a power cut undoes it, the batches are still there."""
        self._finish_any_salvage()
        if self._unfolded.groups:  # A salvage leaves none.
            self._prepare(sync=False)
            oldest = self._unfolded.groups[0]
            self._writer.fold(oldest.lasting_changes(), oldest.end)
            self._just_folded = {}
            self._unfolded.remove_oldest()

    def _prepare(self, sync: bool) -> None:
        self._writer.set_sync(sync)
        if self._tight:
            self._writer.empty_log()

    def _tidy(self, folded: bool) -> None:
        """Returns free pages to the file system after a fold, and keeps `room` up to date."""
        with suppress(*schema.ERRORS):  # The commit has succeeded, even if the file cannot shrink.
            if self._tight:
                if folded:
                    self._writer.shrink(spare_pages=0, step_pages=TIGHT_STEP_BYTES // schema.PAGE_BYTES)
                self._writer.empty_log()
            elif folded:
                self._writer.shrink(SPARE_PAGES, step_pages=SPARE_PAGES)
        if self._tight or folded or time.monotonic() > self._measured_at + MEASURE_EVERY_S:
            self._measure()

    def _measure(self) -> None:
        self._measured_at = time.monotonic()
        if self._space is not None:
            with suppress(OSError):
                self.room = self._space.measure()
                self._space.refill(self.room)

    def _check_step(self) -> None:
        connection = self._writer.connection
        if not self._check.in_pass and self._path is not None:
            self._check.begin_pass(connection, self._file)
        self._check.check_batches(connection, self._position)
        try:
            self._check.check_records(connection)
        except schema.ERRORS as error:
            # Commits can go on past a damaged record, but not past a damaged batch.
            if not (schema.is_damage(error) and self._begin_salvage()):
                raise

    def _begin_salvage(self) -> bool:
        """Moves all of the log into the file, which then stays as it is. Returns False if that cannot be done."""
        assert self._path is not None
        if self.room.free < self._path.stat().st_size + TIGHT_BYTES + self.room.reserve:
            return False
        if not self._writer.truncate_log():
            return False
        self._salvaging = Salvage(self._path, self._on_progress)
        self._writer.freeze_file()
        return True

    def _continue_salvage(self, salvaging: Salvage) -> float:
        try:
            if salvaging.step():
                return SHORT_PAUSE_S
        except (sqlite3.Error, OSError):
            with self._reading:  # The copy may lack rows, so it is given up.
                self._opened.close()
                salvaging.close()
                self._salvaging = None
                self._open(load=False)
        self._salvage(running=True)
        return STEP_S

    def _finish_any_salvage(self) -> None:
        """Takes the remaining steps first, since `_salvage` closes the writer, and that changes the file."""
        while self._salvaging is not None:
            self._continue_salvage(self._salvaging)

    def _salvage_now(self) -> None:
        if self._salvaging is None:
            self._salvage(running=True)
        else:
            self._finish_any_salvage()

    def _salvage(self, running: bool) -> None:
        """If the copy cannot be written, a running gateway goes on with the damaged file and tries again later."""
        path, last_commit = self._path, self._last_commit
        assert path is not None and last_commit is not None
        with self._writing, self._reading:
            noted, unfolded = (
                (self._position, self._unfolded.changes()) if running else (last_commit.read(), None)
            )
            self._check.rest(IDLE_S)
            begun, self._salvaging = self._salvaging, None
            if begun is None and not self._make_room_to_salvage(path) and running:
                self.unsalvaged = f"a copy needs {format_size(path.stat().st_size)} of room on the disk"
                return
            self._opened.close()

            def copy() -> DamageRecord:
                nonlocal begun
                salvage, begun = begun or Salvage(path, self._on_progress), None
                return salvage.finish(noted, unfolded)

            try:
                damage = self._with_room(copy)
            except (sqlite3.OperationalError, OSError) as error:
                if not running:
                    raise
                self.unsalvaged = str(error)
                self._open(load=False)
                return
            self._with_room(self._open)
            self.lost_keys.update(damage.lost_keys)
            self.unsalvaged, self._verified_at = "", time.monotonic()
            self.salvages += 1

    def _make_room_to_salvage(self, path: Path) -> bool:
        needed = path.stat().st_size + self._unfolded.memory_bytes
        if self.room.free < needed + self.room.reserve:
            delete_damaged_files(path)
            self._measure()
        return self.room.free >= needed


def _create(path: Path) -> None:
    """Builds the file under another name, so that an empty database file can only mean damage."""
    temporary = path.with_suffix(".new")
    schema.create(temporary).close()
    temporary.replace(path)
    sync_folder(path.parent)
