"""Measures the room on the database's disk, and holds some in reserve, since deleting from SQLite takes room too."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from wakepost_gateway.store.room import Room

MIN_UNRESERVED_BYTES = 100_000
RELEASE_STEPS = 4  # The reserve is given up in parts, in case another program takes whatever becomes free.


class Space:
    def __init__(self, database: Path, reserve: Path) -> None:
        self._database = database
        self._reserve = reserve
        self._reserved = reserve.stat().st_size if reserve.exists() else 0

    def measure(self) -> Room:
        """The reserve counts as free. A limit on the size of files (`ulimit -f`) counts as a smaller disk."""
        total, _, free = shutil.disk_usage(self._reserve.parent)
        free += self._reserved
        if sys.platform != "win32":
            import resource

            if 0 <= (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) < total:
                total, free = limit, min(free, max(0, limit - self._database.stat().st_size))
        return Room(free, total)

    def refill(self, room: Room) -> None:
        """Makes the reserve whole, if the disk can spare that. On a full disk, it leaves a little for other files."""
        if self._reserved >= room.reserve > room.free - MIN_UNRESERVED_BYTES:
            self.release()
        elif self._reserved < room.reserve <= room.free // 2:
            with suppress(OSError), self._reserve.open("ab", buffering=0) as file:
                if sys.platform == "linux":
                    os.posix_fallocate(file.fileno(), 0, room.reserve)
                else:
                    file.write(bytes(room.reserve - self._reserved))
                self._reserved = room.reserve

    def release(self) -> bool:
        """Gives a part of the reserve back to the disk. Returns False if there is none to give."""
        try:
            size = self._reserve.stat().st_size
            self._reserved = max(0, size - max(4096, self.measure().reserve // RELEASE_STEPS))
            os.truncate(self._reserve, self._reserved)
        except OSError:
            self._reserved = size = 0
        return size > 0
