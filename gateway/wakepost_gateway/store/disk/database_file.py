"""An open database with its commit log, kept in working order through damage and a full disk.

Everything is verified as it is read. Whichever read or write meets damage, the file is salvaged there and then, and
the operation is repeated on the new file. So callers never see damage: they find a record intact, or missing.
Damage that the background check finds first holds nobody up: the records are then copied in steps, between commits.
"""

import math
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from threading import RLock
from typing import TypeVar

from wakepost_gateway.config.units import format_size
from wakepost_gateway.store.commits.last_commit import LastCommit
from wakepost_gateway.store.commits.log import CommitLog
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.commits.unfolded import Unfolded
from wakepost_gateway.store.damage import DamageRecord
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.disk.check import STEP_BYTES, STEP_S, BackgroundCheck, check
from wakepost_gateway.store.disk.migration import migrate
from wakepost_gateway.store.disk.salvage import Salvage, delete_damaged_files, finish_salvage
from wakepost_gateway.store.disk.space import Space
from wakepost_gateway.store.disk.writer import Writer
from wakepost_gateway.store.files import sync_folder
from wakepost_gateway.store.room import Room

T = TypeVar("T")

TIGHT_BYTES = 64_000_000  # With less room, all work is done in small steps, and nothing is kept spare.
MAX_CHECKED_BYTES = 32_000_000  # Checking a larger database at each start would be too slow on an SD card.
VERIFIED_FOR_S = 3600
RETRY_SALVAGE_S = 30.0
# Until a damaged file can be salvaged, commits stay in memory. Past this much, the disk counts as full.
MAX_UNSALVAGED_BYTES = 16_000_000
SHORT_PAUSE_S = 0.001  # Between the steps of a salvage, and between folds.


class DatabaseFile:
    """With no path it is temporary, and has no commit log."""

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
        # Whoever needs several of these locks takes them in this order.
        self._writing = RLock()  # For writes to SQLite.
        self._appending = RLock()  # For the commit log, the unfolded changes and the reserve.
        self._reading = RLock()  # For reads from SQLite.
        self._opened = ExitStack()
        self._log: CommitLog | None = None
        self._unfolded = Unfolded()
        self._verified_at = self._measured_at = -math.inf
        self._check = BackgroundCheck()
        # While it copies in steps, only the commit log may be written.
        self._salvaging: Salvage | None = None
        self.room = Room(sys.maxsize, sys.maxsize)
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

    def verify(self) -> None:
        """Checks the whole file, unless that was done lately, and salvages it if it is damaged."""
        if time.monotonic() > self._verified_at + VERIFIED_FOR_S:
            self._read(lambda reader: check(reader, self._on_progress))
            self._verified_at = time.monotonic()

    def close(self) -> None:
        self._unfolded = Unfolded()
        self._opened.close()
        if self._log is not None:
            self._log.close()

    @property
    def _position(self) -> Position:
        return Position() if self._log is None else self._log.position

    @property
    def _tight(self) -> bool:
        return self.room.free < TIGHT_BYTES

    def _open(self, load: bool = True) -> None:
        """Opens the connections, and loads the commit log. Nothing is written until that has been verified."""
        assert self._path is not None
        self._opened.close()
        with ExitStack() as stack:
            # Closing any descriptor of the file would drop SQLite's locks, so this one outlasts the connections.
            self._file = stack.enter_context(self._path.open("rb", buffering=0))
            # The writer closes last, and so deletes the write-ahead log.
            writer_stack = stack.enter_context(ExitStack())
            if load:
                schema.check_header(self._file.read(100))
            self._reader = stack.enter_context(closing(schema.connect(self._path, "ro")))
            if load:
                self._load(self._path)
            self._writer = writer_stack.enter_context(closing(Writer.open(self._path, self.room.reserve)))
            self._opened = stack.pop_all()

    def _load(self, path: Path) -> None:
        if not schema.is_current(self._reader, path):
            with closing(Writer.open(path, self.room.reserve)) as writer:
                migrate(writer.connection, self._on_progress)
        schema.check_tables(self._reader)
        if self._log is not None:
            self._log.close()
        self._log, unfolded = CommitLog(path), Unfolded()
        self._log.load(schema.folded_position(self._reader), unfolded.add)
        self._unfolded = unfolded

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
            except (sqlite3.OperationalError, OSError) as error:
                with self._appending:
                    if schema.is_damage(error) or self._space is None or not self._space.release():
                        raise

    def _measure(self) -> None:
        self._measured_at = time.monotonic()
        if self._space is not None:
            with self._appending, suppress(OSError):
                room = self._space.measure()
                if self.unsalvaged:
                    room.limit_spare(MAX_UNSALVAGED_BYTES - self._unfolded.memory_bytes)
                self.room = room
                self._space.refill(room)

    def _check_step(self) -> None:
        connection = self._writer.connection
        try:
            if self._log is not None:
                if not self._check.in_pass:
                    self._check.begin_pass(connection, self._file)
                self._log.check(STEP_BYTES)
            self._check.check_records(connection)
        except schema.ERRORS as error:
            if not (schema.is_damage(error) and self._begin_salvage()):
                raise

    def _begin_salvage(self) -> bool:
        """Empties the write-ahead log into the file, which then stays as it is. Returns False if it cannot."""
        assert self._path is not None
        if self.room.free < self._path.stat().st_size + TIGHT_BYTES + self.room.reserve:
            return False
        if not self._writer.truncate_wal():
            return False
        self._salvaging = Salvage(self._path, self._on_progress)
        return True

    def _continue_salvage(self, salvaging: Salvage) -> float:
        """Returns how soon to call it again."""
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
        while self._salvaging is not None:
            self._continue_salvage(self._salvaging)

    def _salvage_now(self) -> None:
        if self._salvaging is None:
            self._salvage(running=True)
        else:
            self._finish_any_salvage()

    def _salvage(self, running: bool) -> None:
        """If the copy cannot be written, a running gateway goes on with the damaged file and tries again later."""
        path = self._path
        assert path is not None
        with self._writing, self._appending, self._reading:
            noted = self._position if running else LastCommit(path).read()
            unfolded = self._unfolded.changes() if running else None
            self._check.rest(RETRY_SALVAGE_S)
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
