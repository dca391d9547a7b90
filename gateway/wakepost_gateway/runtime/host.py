"""All that the cores ask of the machine, besides a disk and sockets. The simulator supplies its own."""

from collections.abc import Callable
from random import Random
from typing import Protocol


class Host(Protocol):
    boot_id: str  # While this stays the same, so does the origin of `monotonic`.
    random: Random

    def monotonic(self) -> float: ...

    def unix_time(self) -> float | None:
        """None while the wall clock cannot be trusted."""

    def check_password(self, hashed: str, password: bytes, done: Callable[[bool], None]) -> None:
        """Calls `done` in a later turn, since a password hash is slow on purpose."""
