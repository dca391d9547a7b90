"""The data folder: its lock, its database and its accounts file."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from wakepost_gateway.errors import UserError
from wakepost_gateway.store import accounts
from wakepost_gateway.store.accounts import Accounts
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.files import atomic_write
from wakepost_gateway.store.records import MissingRecordError

T = TypeVar("T")

MAX_CHECKED_BYTES = 32_000_000  # Checking a larger database at each start would be too slow on an SD card.


def is_damage(error: BaseException | None) -> bool:
    """Whether the stored bytes are wrong, as opposed to a disk that is full or failing."""
    return type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError)


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "wakepost.db"
        self.accounts = path / "accounts.json"
        self._damage_mark = path / "damaged"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the lock that lets only one process write the database."""
        lock = self._lock("lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            detail = "Stop it first. A second gateway needs a data_dir of its own."
            raise UserError(f"Another gateway is using the data folder {self.path}. {detail}") from None
        except OSError as error:
            raise UserError(f"Cannot write in the data folder {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def open(self, load: Callable[[Database], T]) -> tuple[Database, T, Path | None]:
        """Opens the database and calls `load` on it. A damaged database is renamed, and an empty one replaces it.

        Returns the database, the result of `load`, and the damaged file's new path if there was one.
        """
        try:
            if not self._damage_mark.exists():
                return *self._load(load), None
        except sqlite3.OperationalError as error:
            raise UserError(
                f"Cannot open {self.database}: {error}. Check the disk and its permissions."
            ) from None
        except (sqlite3.DatabaseError, msgspec.DecodeError, MissingRecordError):
            pass
        damaged_path = self._set_aside()
        return *self._load(load), damaged_path

    def mark_damaged(self) -> None:
        """Leaves a marker file, so that the next `open` treats the database as damaged."""
        self._damage_mark.touch()

    def clear_damage_mark(self) -> None:
        self._damage_mark.unlink(missing_ok=True)

    def read_accounts(self) -> Accounts:
        try:
            stored = msgspec.json.decode(self.accounts.read_bytes(), type=Accounts)
        except FileNotFoundError:
            return Accounts()
        except OSError as error:
            raise UserError(f"Cannot read {self.accounts}: {error.strerror}.") from None
        except msgspec.DecodeError as error:
            raise UserError(
                f"Cannot read {self.accounts}: {error}. Correct it, or restore a backup."
            ) from None
        if stored.format > accounts.FORMAT:
            raise UserError(f"{self.accounts} is from a later Wakepost. Upgrade to read it.")
        return stored

    @contextmanager
    def edit_accounts(self) -> Iterator[Accounts]:
        """Yields the accounts, and saves the block's changes atomically. A running gateway must then reload them."""
        with self._lock("accounts.lock"):
            edited = self.read_accounts()
            yield edited
            with atomic_write(self.accounts) as file:
                file.write(msgspec.json.format(msgspec.json.encode(edited)) + b"\n")

    def _lock(self, name: str) -> FileLock:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot create the data folder {self.path}: {error.strerror}.") from None
        return FileLock(self.path / name, mode=0o600)

    def _load(self, load: Callable[[Database], T]) -> tuple[Database, T]:
        database = Database(self.database)
        try:
            if self.database.stat().st_size < MAX_CHECKED_BYTES:
                database.check()
            return database, load(database)
        except Exception:
            database.close()
            raise

    def _set_aside(self) -> Path:
        damaged_path = self.path / f"wakepost.db.damaged-{time.time_ns()}"
        for suffix in ("-wal", "-shm", ""):
            if (part := Path(f"{self.database}{suffix}")).exists():
                part.rename(f"{damaged_path}{suffix}")
        self.clear_damage_mark()
        return damaged_path
