"""A TLS server that says why a handshake failed, which asyncio's own keeps to itself."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from wakepost_gateway.net.driver import Driver

MAX_HANDSHAKES = 2000  # At once. Further clients wait in the listen queue.

_HINTS = {
    "HTTP_REQUEST": "it spoke plain HTTP to a TLS port",
    "WRONG_VERSION_NUMBER": "it spoke without TLS to a TLS port",
    "TLSV1_ALERT_UNKNOWN_CA": "it does not trust this gateway's authority; give it the right ca.pem",
    "SSLV3_ALERT_BAD_CERTIFICATE": "it refused this gateway's certificate; check the host name that it uses",
    "CERTIFICATE_VERIFY_FAILED": "its own certificate is not from client_ca, or has expired",
}


async def accept(listening: socket.socket) -> tuple[socket.socket, str]:
    """Returns a client, and its address."""
    while True:
        try:
            client, address = await asyncio.get_running_loop().sock_accept(listening)
            return client, address[0] if address else ""
        except OSError:  # The client has gone, or there is no file descriptor to spare.
            await asyncio.sleep(0.1)


class TlsServer:
    def __init__(
        self,
        driver: Driver,
        listening: socket.socket,
        tls: ssl.SSLContext,
        stream: Callable[[], asyncio.Protocol],
    ) -> None:
        self.sockets = [listening]
        self._driver = driver
        self._tls = tls
        self._stream = stream
        self._limits = driver.core.config.limits
        self._handshakes: set[asyncio.Task[None]] = set()
        self._accepting = asyncio.create_task(self._accept(listening))
        self._accepting.add_done_callback(lambda _: listening.close())

    def close(self) -> None:
        for task in [self._accepting, *self._handshakes]:
            task.cancel()

    async def _accept(self, listening: socket.socket) -> None:
        listening.setblocking(False)
        room = asyncio.Semaphore(MAX_HANDSHAKES)
        while True:
            await room.acquire()
            handshake = asyncio.create_task(self._shake_hands(*await accept(listening)))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)
            handshake.add_done_callback(lambda _: room.release())

    async def _shake_hands(self, client: socket.socket, address: str) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                self._stream, client, ssl=self._tls, ssl_handshake_timeout=self._limits.connect_timeout
            )
        except OSError as error:
            if isinstance(error, ssl.SSLError) and error.reason:
                cause = _HINTS.get(error.reason) or error.reason.lower().replace("_", " ")
            elif isinstance(error, ConnectionAbortedError):
                cause = "it took too long"
            else:
                cause = "the client hung up, as some do when they do not trust the certificate"
            self._driver.turn()
            self._driver.core.services.events.emit(
                "refusal", f"a TLS handshake failed: {cause} (from {address})"
            )
