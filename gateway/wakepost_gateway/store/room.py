"""How much room the disk has, and how much of it each priority of message must leave."""

from typing import Final

MAX_RESERVE_BYTES: Final = 16_000_000
MAX_WARNING_BYTES: Final = 1_000_000_000

# In reserves. What even the first priority leaves is for deleting, and for the sessions that drain the queues.
FLOORS: Final = {"first": 0.5, "normal": 2.0, "last": 3.0}


class Room:
    def __init__(self, free: int, total: int) -> None:
        self.free = self._usable = free
        self.reserve = min(MAX_RESERVE_BYTES, total // 16)
        self.warning = max(6 * self.reserve, min(total // 10, MAX_WARNING_BYTES))
        self.least_spare = int(self.spare("last"))  # What every priority may take.

    def spare(self, priority: str) -> float:
        """How many more bytes messages of a priority may take."""
        return self._usable - FLOORS[priority] * self.reserve

    def limit_spare(self, size: int) -> None:
        """Lets the last priority take at most that many more bytes, and the others their usual margins beyond."""
        self._usable -= max(0, self.least_spare - size)
        self.least_spare = min(self.least_spare, size)
