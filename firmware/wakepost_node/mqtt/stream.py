"""What the client needs from a connection. Only type checkers and CPython import this module."""

from typing import Protocol


class Stream(Protocol):
    """An open connection, which is all that the MQTT client needs. Failure is `OSError`."""

    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None:
        """Sends all of `data`. The caller reuses its buffer afterwards."""

    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int:
        """Waits for some bytes, and returns how many came: 0 if the time ran out. A closed stream raises."""
