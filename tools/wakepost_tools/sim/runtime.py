"""The interface to time that a simulated device uses. Virtual time and real time both implement it."""

from collections.abc import Awaitable, Callable
from typing import Protocol


class Runtime(Protocol):
    epoch: float  # The Unix time at which the run began.
    faults_enabled: bool  # False once the run is over and the queues are draining.

    @property
    def now(self) -> float:
        """Seconds since the run began."""

    def sleep(self, seconds: float, /) -> Awaitable[object]: ...

    async def blocking(self, read: Callable[[], bytes], /) -> bytes:
        """Calls `read`, which blocks on another process. No virtual time passes meanwhile."""
