"""Listens for HTTP. The web framework loads at the first connection, so an unwatched gateway never pays for it."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wakepost_gateway.app import Gateway


@asynccontextmanager
async def serving(
    gateway: "Gateway", listener: socket.socket, local: bool, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Whoever reaches a `local` listener owns the gateway, and needs no login."""
    listener.setblocking(False)
    task = asyncio.create_task(_serve(gateway, listener, local, tls))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def _serve(
    gateway: "Gateway", listener: socket.socket, local: bool, tls: ssl.SSLContext | None
) -> None:
    loop = asyncio.get_running_loop()
    first, _ = await loop.sock_accept(listener)
    await asyncio.to_thread(import_module, "wakepost_gateway.web.site")  # A second's work on a Pi.
    from wakepost_gateway.web.site import running

    async with running(gateway, local) as handler:
        server = await loop.create_server(handler, sock=listener.dup(), ssl=tls)
        try:
            with suppress(OSError):  # A failed TLS handshake.
                await loop.connect_accepted_socket(handler, first, ssl=tls)
            await loop.create_future()
        finally:
            server.close()
