"""A TLS server that reports why a handshake failed. asyncio's own server does not expose the error."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from wakepost_gateway.net.driver import Driver

MAX_HANDSHAKES = 2000  # In progress at once. Further clients wait in the listen queue.

_CAUSES = {
    "HTTP_REQUEST": "it spoke plain HTTP to a TLS port",
    "WRONG_VERSION_NUMBER": "it spoke without TLS to a TLS port",
    "TLSV1_ALERT_UNKNOWN_CA": "it does not trust this gateway's authority; give it the right ca.pem",
    "SSLV3_ALERT_BAD_CERTIFICATE": "it refused this gateway's certificate; check the host name that it uses",
    "CERTIFICATE_VERIFY_FAILED": "its own certificate is not from client_ca, or has expired",
}


async def accept(listening: socket.socket) -> tuple[socket.socket, str]:
    """Waits for a connection, and returns its socket and the client's address."""
    while True:
        try:
            client, address = await asyncio.get_running_loop().sock_accept(listening)
            return client, address[0] if address else ""
        except OSError:  # The client has already disconnected, or the process is out of file descriptors.
            await asyncio.sleep(0.1)


class TlsServer:
    def __init__(
        self,
        driver: Driver,
        listening: socket.socket,
        tls: ssl.SSLContext,
        new_stream: Callable[[], asyncio.Protocol],
    ) -> None:
        self.sockets = [listening]
        self._driver = driver
        self._tls = tls
        self._new_stream = new_stream
        self._limits = driver.core.config.limits
        self._handshakes: set[asyncio.Task[None]] = set()
        self._accept_task = asyncio.create_task(self._accept(listening))
        self._accept_task.add_done_callback(lambda _: listening.close())

    def close(self) -> None:
        for task in [self._accept_task, *self._handshakes]:
            task.cancel()

    async def _accept(self, listening: socket.socket) -> None:
        listening.setblocking(False)
        slots = asyncio.Semaphore(MAX_HANDSHAKES)
        while True:
            await slots.acquire()
            handshake = asyncio.create_task(self._handshake(*await accept(listening)))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)
            handshake.add_done_callback(lambda _: slots.release())

    async def _handshake(self, client: socket.socket, address: str) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                self._new_stream, client, ssl=self._tls, ssl_handshake_timeout=self._limits.connect_timeout
            )
        except OSError as error:
            if isinstance(error, ssl.SSLError) and error.reason:
                cause = _CAUSES.get(error.reason) or error.reason.lower().replace("_", " ")
            elif isinstance(error, ConnectionAbortedError):
                cause = "it took too long"
            else:
                cause = "the client closed the connection, as some do when they do not trust the certificate"
            self._driver.turn()
            self._driver.core.services.events.emit(
                "refusal", f"a TLS handshake failed: {cause} (from {address})"
            )
