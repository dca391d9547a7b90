"""The client's end of a TCP or TLS connection that carries MQTT, and its errors in words."""

import asyncio
import os
import ssl
from collections.abc import Callable
from typing import cast

LINGER_S = 2  # How long a closing connection may take to send what is left.
CERTIFICATE_ERRORS = ("its certificate", "our certificate")  # How `describe` begins if one is rejected.


class OutgoingStream(asyncio.Protocol):
    """Passes the bytes that arrive to `on_data`. Once established, it reports why it closed to `on_lost`."""

    def __init__(self, on_data: Callable[[bytes], None], on_lost: Callable[[str], None]) -> None:
        self._on_data = on_data
        self._on_lost = on_lost
        self._established = False

    async def handshake(self) -> None:
        """Completes the set-up. TCP and TLS need nothing more; WebSocket overrides this."""
        self._established = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._established:
            self._on_lost("the connection was closed" if exc is None else describe(exc))

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        if not self._transport.is_closing():
            self._transport.close()
            asyncio.get_running_loop().call_later(LINGER_S, self._transport.abort)


def describe(error: BaseException) -> str:
    """Why a connection failed, as a phrase for the log and the dashboard."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        cause = (error.reason or "unknown cause").lower().replace("_", " ")
        client_certificate = "certificate" in cause or "unknown ca" in cause
        return (
            f"our certificate is missing or not accepted: {cause}"
            if client_certificate
            else f"TLS failed: {cause}"
        )
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return str(error) or "the connection was closed"
