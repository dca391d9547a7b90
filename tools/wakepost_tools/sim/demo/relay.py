"""The demo's uplink: a slow TCP relay on loopback, which can be cut."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from wakepost_gateway.config.urls import Address

BYTES_A_SECOND = 2000  # Slow enough to watch a backlog drain.
PIECE = 200


class Relay:
    def __init__(self, cloud: Address) -> None:
        self._cloud = cloud
        self._writers: set[asyncio.StreamWriter] = set()
        self.is_cut = False

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[Address]:
        server = await asyncio.start_server(self._serve, self._cloud.host, 0)
        try:
            yield self._cloud._replace(port=server.sockets[0].getsockname()[1])
        finally:
            server.close()
            self.cut()

    def cut(self) -> None:
        self.is_cut = True
        for writer in self._writers:
            writer.transport.abort()

    def mend(self) -> None:
        self.is_cut = False

    async def _serve(self, from_gateway: asyncio.StreamReader, to_gateway: asyncio.StreamWriter) -> None:
        writers = {to_gateway}
        with suppress(OSError, asyncio.CancelledError):
            from_cloud, to_cloud = await asyncio.open_connection(self._cloud.host, self._cloud.port)
            writers.add(to_cloud)
            self._writers |= writers
            if not self.is_cut:
                await asyncio.gather(_carry(from_gateway, to_cloud), _carry(from_cloud, to_gateway))
        self._writers -= writers
        for writer in writers:
            writer.close()


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (data := await reader.read(PIECE)) and not writer.is_closing():
            writer.write(data)
            await asyncio.sleep(len(data) / BYTES_A_SECOND)
    writer.close()
