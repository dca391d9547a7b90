"""A small file beside the database, which notes how far its commits have come.

A log whose end is damaged looks like one that a crash cut short. That goes for the commit log, and for SQLite's own.
Comparing the database with this note shows that. Only synced commits are noted, so the note is never ahead of an
intact database. Syncing the note with each commit would double the wait for an acknowledgement, so a thread syncs it
shortly afterwards.
"""

import os
import struct
import sys
from contextlib import suppress
from pathlib import Path
from threading import Timer
from typing import BinaryIO

from wakepost_gateway.store.checksum import CorruptRecord, seal, unseal
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.files import open_private, sync_data

SYNC_AFTER_S = 0.5
_LAYOUT = struct.Struct(">QQ")


class LastCommit:
    def __init__(self, database: Path) -> None:
        self.path = Path(f"{database}-last")
        self._file: BinaryIO | None = None
        self._sync_timer: Timer | None = None

    def read(self) -> Position:
        """A note that is missing or damaged proves nothing, so it reads as the very start."""
        try:
            return Position(*_LAYOUT.unpack(unseal(self.path.read_bytes()[: _LAYOUT.size + 4])))
        except (OSError, CorruptRecord, struct.error):
            return Position()

    def write(self, position: Position) -> None:
        with suppress(OSError):  # The commit has succeeded, even if the note cannot be written.
            if self._file is None:
                self._file = open_private(self.path)
            note = seal(_LAYOUT.pack(*position))
            if sys.platform == "win32":
                self._file.seek(0)
                self._file.write(note)
            else:
                os.pwrite(self._file.fileno(), note, 0)
            if self._sync_timer is None:
                timer = self._sync_timer = Timer(SYNC_AFTER_S, self._sync)
                timer.daemon = True
                timer.start()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _sync(self) -> None:
        self._sync_timer = None  # First, so that a note written during the sync gets one of its own.
        with suppress(OSError), self.path.open("r+b", buffering=0) as file:
            sync_data(file)
