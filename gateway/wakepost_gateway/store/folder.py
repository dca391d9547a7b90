"""The data folder: its lock, its databases and its accounts file."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from wakepost_gateway.errors import UserError
from wakepost_gateway.store.accounts import Accounts
from wakepost_gateway.store.accounts_file import AccountsFile
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.disk.space import Space


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "wakepost.db"
        self.history = path / "history.db"
        self.accounts = path / "accounts.json"
        self.accounts_file = AccountsFile(self.accounts)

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

    def open_database(self, on_progress: Callable[[], None] = lambda: None) -> Database:
        """Creates, migrates or salvages it as needed. The caller must hold the lock."""
        try:
            return Database(self.database, Space(self.database, self.path / "reserve"), on_progress)
        except (sqlite3.OperationalError, OSError) as error:
            advice = "Check that the disk has room and works, and check the folder's permissions."
            raise UserError(f"Cannot open {self.database}: {error}. {advice}") from None

    def read_accounts(self) -> Accounts:
        return self.accounts_file.read()

    def load_accounts(self) -> tuple[Accounts, str]:
        """See `AccountsFile.load`."""
        with self._lock("accounts.lock"):
            return self.accounts_file.load()

    @contextmanager
    def edit_accounts(self) -> Iterator[Accounts]:
        """Yields the accounts, and saves the block's changes atomically. A running gateway must then reload them."""
        with self._lock("accounts.lock"):
            edited = self.read_accounts()
            yield edited
            self.accounts_file.write(edited)

    def _lock(self, name: str) -> FileLock:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot create the data folder {self.path}: {error.strerror}.") from None
        return FileLock(self.path / name, mode=0o600)
