"""Serves a listening socket with asyncio's transports, where there is no epoll."""

import asyncio
import socket
from typing import cast

from wakepost_gateway.net.sockets.interfaces import BACKLOG, READ_BUFFER, NewReceiver
from wakepost_gateway.runtime.memory import SMALL_BYTES, MemoryBudget


async def serve(listening: socket.socket, new_receiver: NewReceiver, memory: MemoryBudget) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    return await loop.create_server(lambda: Adapter(new_receiver, memory), sock=listening, backlog=BACKLOG)


class Adapter(asyncio.BufferedProtocol):
    def __init__(self, new_receiver: NewReceiver, memory: MemoryBudget) -> None:
        self._new_receiver = new_receiver
        self._memory = memory

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport = cast(asyncio.Transport, transport)
        transport.set_write_buffer_limits(SMALL_BYTES)
        self._receiver = self._new_receiver(transport, (transport.get_extra_info("peername") or "?")[0])

    def get_buffer(self, sizehint: int) -> memoryview:
        return READ_BUFFER[: self._memory.allowance]

    def buffer_updated(self, nbytes: int) -> None:
        self._receiver.data_received(READ_BUFFER[:nbytes].tobytes())

    def pause_writing(self) -> None:
        self._receiver.pause_writing()

    def resume_writing(self) -> None:
        self._receiver.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._receiver.connection_lost()
        del self._receiver
