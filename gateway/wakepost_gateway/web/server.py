"""Listens for HTTP. The web framework loads at the first connection, so an unwatched gateway never pays for it."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module

from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.net import handshakes

HANDSHAKE_S = 10


@asynccontextmanager
async def serving(
    gateway: Gateway,
    listener: socket.socket,
    settings: WebSettings | None = None,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[None]:
    """With no settings the listener is the Unix socket, and whoever reaches it needs no login."""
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
    loop, handshake_s = asyncio.get_running_loop(), HANDSHAKE_S if tls else None
    first, _ = await handshakes.accept(listener)
    await asyncio.to_thread(import_module, "wakepost_gateway.web.site")  # Too slow to do on the loop.
    from wakepost_gateway.web.site import running

    async with running(gateway, settings) as accept:
        server = await loop.create_server(accept, sock=listener, ssl=tls, ssl_handshake_timeout=handshake_s)
        try:
            with suppress(OSError):  # A failed TLS handshake.
                await loop.connect_accepted_socket(accept, first, ssl=tls, ssl_handshake_timeout=handshake_s)
            await loop.create_future()
        finally:
            server.close()
