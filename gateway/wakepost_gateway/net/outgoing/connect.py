"""Connections out to a broker, over TCP, TLS or WebSocket: for the bridge, and for the tools."""

import asyncio
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any

from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.client.status import FailureKind
from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.config.urls import Address
from wakepost_gateway.errors import UserError
from wakepost_gateway.net.outgoing.billing import billed_bytes, delay_acks
from wakepost_gateway.net.outgoing.credentials import credentials, tls_context
from wakepost_gateway.net.outgoing.stream import CERTIFICATE_ERRORS, OutgoingStream, describe

UNACKNOWLEDGED_TIMEOUT_MS = 120_000
ADDRESS_TIMEOUT_S = 8  # If a host name has several IP addresses, each but the last gets this long to connect.
# Estimates of what no socket's counters show.
DNS_LOOKUP_BYTES = 400  # Queries and answers for IPv4 and IPv6.
CLOSING_BYTES = 200  # It is counted in advance, since the socket is gone by the time that these are sent.

_lookups: dict[tuple[str, int], Future[list[Any]]] = {}  # The latest DNS lookup for each host and port.


class Dialer:
    """Opens one connection, and counts the billed bytes of it and of the failed attempts before it."""

    def __init__(self) -> None:
        # The event loop gets a duplicate of this. So the counters can still be read after the loop has closed that.
        self.socket: socket.socket | None = None
        self._other_bytes = 0

    @property
    def billed_bytes(self) -> int:
        return self._other_bytes + (0 if self.socket is None else billed_bytes(self.socket))

    async def connect(
        self,
        address: Address,
        on_data: Callable[[bytes], None],
        on_lost: Callable[[str], None],
        tls: ssl.SSLContext | None = None,
        server_name: str | None = None,
    ) -> OutgoingStream:
        """Tries each IP address of the host. Raises `OSError`. It has no overall timeout, but can be cancelled."""
        stream = OutgoingStream(on_data, on_lost)
        if address.websocket:
            from wakepost_gateway.net.outgoing.websocket import OutgoingWebSocket

            stream = OutgoingWebSocket(on_data, on_lost, address)
        options: dict[str, Any] = {}
        if address.tls:
            options = {"ssl": tls or _system_context(), "server_hostname": server_name or address.host}
        *others, last = await _resolve(address)
        if address.host not in ("localhost", last):
            self._other_bytes += DNS_LOOKUP_BYTES
        for host in others:
            try:
                await asyncio.wait_for(self._attempt(stream, host, address.port, options), ADDRESS_TIMEOUT_S)
                break
            except ssl.SSLError:
                raise
            except OSError:
                self.release()
        else:
            await self._attempt(stream, last, address.port, options)
        try:
            await stream.handshake()
        except BaseException:
            stream.close()
            raise
        return stream

    def release(self) -> None:
        """Takes the socket's final count, and closes our copy of it."""
        if self.socket is not None:
            self._other_bytes = self.billed_bytes
            self.socket.close()
            self.socket = None

    async def _attempt(self, stream: OutgoingStream, host: str, port: int, options: dict[str, Any]) -> None:
        loop = asyncio.get_running_loop()
        self.socket = opened = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        opened.setblocking(False)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "linux":  # So that a dead link is noticed even if all that is sent has QoS 0.
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNACKNOWLEDGED_TIMEOUT_MS)
        await loop.sock_connect(opened, (host, port))
        self._other_bytes += CLOSING_BYTES
        await loop.create_connection(lambda: stream, sock=opened.dup(), **options)


async def _resolve(address: Address) -> list[str]:
    """Returns the host's IP addresses.

    A DNS lookup can hang and cannot be cancelled. So it runs on a daemon thread, which does not delay shutdown, and a
    later attempt shares a lookup that is still running.
    """
    key = address.host, address.port

    def look_up(lookup: Future[list[Any]]) -> None:
        try:
            lookup.set_result(socket.getaddrinfo(*key, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            lookup.set_exception(OSError(f"cannot find {address.host}: {describe(error)}"))

    if key not in _lookups or _lookups[key].done():
        _lookups[key] = Future()
        _lookups[key].set_running_or_notify_cancel()
        threading.Thread(target=look_up, args=[_lookups[key]], name="lookup", daemon=True).start()
    return list(dict.fromkeys(found[4][0] for found in await asyncio.wrap_future(_lookups[key])))


_system_context = cache(tls_context)


class OutgoingTransport:
    """The socket under one `ClientConnection`. It calls `begin_turn` before it reports each event."""

    def __init__(
        self, settings: LinkSettings, begin_turn: Callable[[], None], connection: ClientConnection
    ) -> None:
        self._begin_turn = begin_turn
        self._connection = connection
        self._stream: OutgoingStream | None = None
        self._dialer = Dialer()
        self._task = asyncio.create_task(self._connect(settings))

    @property
    def billed_bytes(self) -> int:
        return self._dialer.billed_bytes

    def write(self, data: bytes) -> None:
        if self._stream is not None and self._dialer.socket is not None:
            delay_acks(self._dialer.socket)
            self._stream.write(data)

    def close(self) -> None:
        # A connect that is under way must stop using the socket before it is released.
        if self._task.cancel():
            self._task.add_done_callback(lambda _: self._dialer.release())
        else:
            self._dialer.release()
        if self._stream is not None:
            self._stream.close()

    async def _connect(self, settings: LinkSettings) -> None:
        address = self._connection.address
        try:
            tls, password = await asyncio.to_thread(credentials, settings, address)
            self._stream = await self._dialer.connect(
                address, self._on_data, self._on_lost, tls, settings.server_name
            )
        except UserError as error:
            _call_now(self._on_lost, str(error).rstrip("."), "credentials")
        except (OSError, ValueError) as error:
            _call_now(self._on_lost, describe(error))
        else:
            self._begin_turn()
            _call_now(self._connection.connected, password)

    def _on_data(self, data: bytes) -> None:
        self._begin_turn()
        self._connection.receive(data)

    def _on_lost(self, cause: str, kind: FailureKind = "network") -> None:
        self._begin_turn()
        self._connection.lost(cause, "credentials" if cause.startswith(CERTIFICATE_ERRORS) else kind)


def _call_now(callback: Callable[..., None], *arguments: object) -> None:
    """For a task that calls the core. The driver must learn of an exception before the turn ends."""
    try:
        callback(*arguments)
    except Exception as error:
        asyncio.get_running_loop().call_exception_handler({"message": "Unhandled error", "exception": error})
