"""Reads a database to find damage: all at once, or a little at a time. Damage raises one of `schema.ERRORS`."""

import sqlite3
import time
from collections.abc import Callable
from typing import BinaryIO

from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.files import drop_cache

STEP_BYTES = 500_000
STEP_S = 1.0
MAX_STEP_S = 0.01  # Commits wait for a step, so it ends early after this long.
QUERY_BYTES = 5000
REST_FACTOR = 20  # After a pass, the background check rests this many times as long as the pass took.


def check(connection: sqlite3.Connection, on_progress: Callable[[], None] = lambda: None) -> None:
    """Reads a whole database. Another connection may write meanwhile."""
    connection.set_progress_handler(on_progress, 100_000)
    try:
        schema.check_structure(connection)
    finally:
        connection.set_progress_handler(None, 0)
    key: bytes | None = b""
    while key is not None:
        key = schema.check_records(connection, key, STEP_BYTES)
        on_progress()


class BackgroundCheck:
    """How far the slow check has come. A pass reads all the records."""

    def __init__(self) -> None:
        self._key = b""
        self._steps = 0
        self._rest_until = 0.0

    @property
    def in_pass(self) -> bool:
        return bool(self._key)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._rest_until

    def rest(self, seconds: float) -> None:
        """Ends the pass, and puts off the next."""
        self._key, self._steps, self._rest_until = b"", 0, time.monotonic() + seconds

    def begin_pass(self, connection: sqlite3.Connection, file: BinaryIO) -> None:
        """Drops the caches, so that the disk itself is read, and checks the header."""
        connection.execute("PRAGMA shrink_memory")
        drop_cache(file)
        file.seek(0)
        schema.check_header(file.read(100))

    def check_records(self, connection: sqlite3.Connection) -> None:
        """It watches the time, since each row needs the GIL anew, which takes long while other threads are busy."""
        stop_at = time.monotonic() + MAX_STEP_S
        for _ in range(STEP_BYTES // QUERY_BYTES):
            self._key = schema.check_records(connection, self._key, QUERY_BYTES) or b""
            if not self._key or time.monotonic() > stop_at:
                break
        self._steps += 1
        if not self._key:
            self.rest(REST_FACTOR * self._steps * STEP_S)
