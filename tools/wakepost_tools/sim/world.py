"""All that a simulated device needs of time, whether it is virtual or real."""

from collections.abc import Awaitable, Callable
from typing import Protocol


class World(Protocol):
    epoch: float  # The Unix time at which the run began.
    stormy: bool  # Faults strike until this turns false.

    @property
    def now(self) -> float:
        """Seconds since the run began."""

    def sleep(self, seconds: float, /) -> Awaitable[object]: ...

    async def blocking(self, read: Callable[[], bytes], /) -> bytes:
        """Waits for another process, which in virtual time takes none."""
