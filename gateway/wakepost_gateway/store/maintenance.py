"""The thread that folds and checks a database, so that no commit waits for that work."""

import time
from collections.abc import Callable
from threading import Event, Thread

from wakepost_gateway.store.database import Database
from wakepost_gateway.store.disk.database_file import SHORT_PAUSE_S

FIRST_MAINTENANCE_S = 1.0


class Maintenance:
    def __init__(
        self, database: Database, on_maintained: Callable[[], object], on_bug: Callable[[Exception], object]
    ) -> None:
        """Both callbacks are called on the new thread."""
        self._database = database
        self._on_maintained = on_maintained
        self._on_bug = on_bug
        self._woken = Event()
        self._stopping = False
        self._thread = Thread(target=self._run, name="maintenance", daemon=True)
        self._thread.start()

    def after_commit(self) -> None:
        if self._database.is_fold_due:
            self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self._woken.set()
        self._thread.join()

    def _run(self) -> None:
        maintain_at, pause_s = time.monotonic() + FIRST_MAINTENANCE_S, FIRST_MAINTENANCE_S
        try:
            while True:
                self._woken.wait(pause_s)
                self._woken.clear()
                if self._stopping:
                    return
                more_is_due = self._database.fold_oldest()
                if time.monotonic() >= maintain_at:
                    maintain_at = self._database.maintain() + time.monotonic()
                    self._on_maintained()
                pause_s = SHORT_PAUSE_S if more_is_due else maintain_at - time.monotonic()
        except Exception as error:
            self._on_bug(error)
