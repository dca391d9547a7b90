"""What the gateway's core needs from the machine, besides a disk and sockets. The simulator has its own version."""

from collections.abc import Callable
from random import Random
from typing import Protocol


class Host(Protocol):
    boot_id: str  # Changes at each reboot. Values of `monotonic` are comparable only within one boot.
    random: Random
    memory_bytes: int  # The most that this process may use.

    def monotonic(self) -> float: ...

    def unix_time(self) -> float | None:
        """None while the wall clock cannot be trusted."""

    def check_password(self, hashed: str, password: bytes, done: Callable[[bool], None]) -> None:
        """Calls `done` in a later turn, since a password hash is slow on purpose."""
