"""Listens for HTTP connections.

aiohttp and the endpoints are imported at the first connection, which saves memory on a gateway that gets none.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module

from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.gateway import Gateway

TLS_HANDSHAKE_TIMEOUT_S = 10


@asynccontextmanager
async def serving(
    gateway: Gateway,
    listener: socket.socket,
    settings: WebSettings | None = None,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[None]:
    """Serves HTTP on `listener` until the block ends. `settings` is None for the Unix socket, which needs no login."""
    listener.setblocking(False)
    task = asyncio.create_task(_serve(gateway, listener, settings, tls))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def _serve(
    gateway: Gateway, listener: socket.socket, settings: WebSettings | None, tls: ssl.SSLContext | None
) -> None:
    loop, timeout_s = asyncio.get_running_loop(), TLS_HANDSHAKE_TIMEOUT_S if tls else None
    first_client = await _accept(listener)
    await asyncio.to_thread(import_module, "wakepost_gateway.web.site")  # It would stall the event loop.
    from wakepost_gateway.web.site import protocol_factory

    async with protocol_factory(gateway, settings) as new_protocol:
        server = await loop.create_server(
            new_protocol, sock=listener, ssl=tls, ssl_handshake_timeout=timeout_s
        )
        try:
            with suppress(OSError):  # A failed TLS handshake.
                await loop.connect_accepted_socket(
                    new_protocol, first_client, ssl=tls, ssl_handshake_timeout=timeout_s
                )
            await loop.create_future()  # Waits until the task is cancelled.
        finally:
            server.close()


async def _accept(listener: socket.socket) -> socket.socket:
    while True:
        try:
            return (await asyncio.get_running_loop().sock_accept(listener))[0]
        except OSError:  # The client has already disconnected, or the process is out of file descriptors.
            await asyncio.sleep(0.1)
