"""The thread that does all work on the archive, in short steps, so that neither MQTT clients nor charts wait long."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from wakepost_gateway.errors import UserError
from wakepost_gateway.history.archive import Archive
from wakepost_gateway.history.pending import Pending
from wakepost_gateway.history.records import ArchiveState
from wakepost_gateway.net.driver import Driver

T = TypeVar("T")

# Both are less under a small memory budget, or a small `history.size`.
SAVE_BYTES = 2_000_000
PENDING_BYTES = 8_000_000  # An hour's readings from 5,000 devices that report every 5 minutes.
PROBLEM = "history"


class HistoryError(UserError):
    """`history.db` cannot be read or written."""


class Worker:
    """Each async method leaves a turn open. A failure of the disk raises `HistoryError`, and shows as a problem."""

    def __init__(self, driver: Driver, path: Path) -> None:
        self._driver = driver
        self._path = path
        self._services = driver.core.services
        self._thread = ThreadPoolExecutor(1, "history")
        room = min(self._services.memory.cache_limit // 2, driver.core.config.history.size // 10)
        self._save_bytes, self.pending_limit = min(SAVE_BYTES, room // 2), min(PENDING_BYTES, room)
        self._archive: Archive | None = None  # The file is not created until it is needed.
        with suppress(sqlite3.Error, OSError):  # The next use tries again, and reports the cause.
            self._archive = Archive(path) if path.exists() else None

    @property
    def state(self) -> ArchiveState:
        """Ask only while no change is running."""
        return self._archive.state if self._archive else ArchiveState()

    @property
    def pending(self) -> Pending:
        """Change it only on the archive's thread."""
        return self._archive.pending if self._archive else Pending(0)

    @property
    def file_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return self._path.stat().st_size
        return 0

    @property
    def _unsaved_bytes(self) -> int:
        return self._archive.unsaved_bytes if self._archive else 0

    async def run(self, work: Callable[[Archive], T]) -> T:
        def open_and_run() -> T:
            self._archive = self._archive or Archive(self._path)
            return work(self._archive)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, open_and_run)
        except (sqlite3.Error, OSError) as error:
            text = f"The history cannot use {self._path.name}: {error}. New readings wait in the database"
            self._driver.turn()
            self._services.problems.report(PROBLEM, "critical", text)
            raise HistoryError(f"{text}.") from None
        finally:
            self._driver.turn()
            self._services.memory.history = self._unsaved_bytes + self.pending.size_bytes

    async def change(self, work: Callable[[Archive], T]) -> T:
        """If `work` fails halfway, every unsaved change is dropped. The inbox still has what it takes to redo them."""

        def run_or_undo(archive: Archive) -> T:
            try:
                return work(archive)
            except Exception:
                archive.discard_changes()
                raise

        if self._unsaved_bytes >= self._save_bytes:
            await self.save()
        return await self.run(run_or_undo)

    async def change_in_steps(self, work: Callable[[Archive], Iterator[None]]) -> None:
        steps = await self.run(work)
        while await self.change(lambda _: next(steps, True)) is None:
            pass

    async def save(self) -> None:
        await self.run(Archive.save)
        self._services.problems.resolve(PROBLEM)

    def close(self) -> None:
        """Nothing needs saving, since all that the archive has not saved is still in the inbox."""
        self._thread.shutdown(cancel_futures=True)
        if self._archive is not None:
            self._archive.database.close()
