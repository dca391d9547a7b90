"""Reads a client's socket in pieces that the memory budget can afford."""

import asyncio

from wakepost_gateway.runtime.memory import MemoryBudget

READ_BYTES = 256_000

_BUFFER = memoryview(bytearray(READ_BYTES))  # All sockets share it, since each read is copied out at once.


class SocketReader(asyncio.BufferedProtocol):
    """A protocol that gets smaller reads while memory is short. A client that has to wait holds its last read."""

    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory

    def get_buffer(self, sizehint: int) -> memoryview:
        allowance = self._memory.allowance
        return _BUFFER if allowance >= READ_BYTES else _BUFFER[:allowance]

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(_BUFFER[:nbytes].tobytes())

    def data_received(self, data: bytes) -> None:
        raise NotImplementedError
