"""Connections out to a broker, over TCP, TLS or WebSocket: for the bridge, and for the tools."""

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.client.status import FailureKind
from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.config.reader import read_text
from wakepost_gateway.config.urls import Address
from wakepost_gateway.errors import UserError

if TYPE_CHECKING:
    from wakepost_gateway.net.driver import Driver

ADDRESS_S = 8  # For each address of a name but the last.
LINGER_S = 2
DISTRUST = ("its certificate", "our certificate")  # How `describe` begins when TLS fails for want of trust.

_lookups: dict[tuple[str, int], Future[list[Any]]] = {}


class Outgoing(asyncio.Protocol):
    """A stream of MQTT bytes."""

    def __init__(self, receive: Callable[[bytes], None], lost: Callable[[str], None]) -> None:
        self._receive = receive
        self._lost = lost
        self._handed_over = False

    async def handshake(self) -> None:
        self._handed_over = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._receive(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._handed_over:
            self._lost("the connection was closed" if exc is None else describe(exc))

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        if not self._transport.is_closing():
            self._transport.close()
            asyncio.get_running_loop().call_later(LINGER_S, self._transport.abort)


async def connect(
    address: Address,
    receive: Callable[[bytes], None],
    lost: Callable[[str], None],
    tls: ssl.SSLContext | None = None,
    server_name: str | None = None,
) -> Outgoing:
    """Raises `OSError`, which `describe` puts in words. It sets no deadline, and can be cancelled."""
    stream = Outgoing(receive, lost)
    if address.websocket:
        from wakepost_gateway.net.outgoing_websocket import OutgoingWebSocket

        stream = OutgoingWebSocket(receive, lost, address)
    options: dict[str, Any] = {}
    if address.tls:
        options = {"ssl": tls or _system_context(), "server_hostname": server_name or address.host}
    *others, last = await _resolve(address)
    attempt = partial(
        asyncio.get_running_loop().create_connection, lambda: stream, port=address.port, **options
    )
    for host in others:
        try:
            await asyncio.wait_for(attempt(host), ADDRESS_S)
            break
        except ssl.SSLError:
            raise
        except OSError:
            continue
    else:
        await attempt(last)
    try:
        await stream.handshake()
    except BaseException:
        stream.close()
        raise
    return stream


async def _resolve(address: Address) -> list[str]:
    """A lookup can hang, and cannot be cancelled. So each name has one thread of its own, which nothing waits for."""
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


def describe(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        cause = (error.reason or "unknown cause").lower().replace("_", " ")
        ours = "certificate" in cause or "unknown ca" in cause
        return f"our certificate is missing or not accepted: {cause}" if ours else f"TLS failed: {cause}"
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return str(error) or "the connection was closed"


def tls_context(
    ca: Path | None = None, cert: Path | None = None, key: Path | None = None, alpn: str | None = None
) -> ssl.SSLContext:
    """It always verifies the server: by `ca` if that is given, and otherwise by the system's authorities."""
    from wakepost_gateway.net.listeners import explain_load_errors

    with explain_load_errors(f"the authority {ca}"):
        context = ssl.create_default_context(cafile=ca)
    if cert is not None:
        with explain_load_errors(f"the certificate {cert} with the key {key or 'in it'}"):
            context.load_cert_chain(cert, key, password=b"")
    if alpn is not None:
        context.set_alpn_protocols([alpn])
    return context


_system_context = cache(tls_context)


def credentials(settings: LinkSettings, address: Address) -> tuple[ssl.SSLContext | None, bytes | None]:
    """The TLS context and the password. They are read for each connection, so that a renewal needs no restart."""
    tls = password = None
    if address.tls:
        implied = settings.limits.alpn_on_443 if (address.scheme, address.port) == ("mqtts", 443) else None
        tls = tls_context(settings.ca, settings.cert, settings.key, settings.alpn or implied)
    if settings.password_file is not None:
        password = read_text(settings.password_file).strip("\r\n")
        if not password or "\n" in password:
            raise UserError(f"{settings.password_file} must hold the password on one line, and nothing else.")
    elif settings.password_env is not None and not (password := os.environ.get(settings.password_env)):
        raise UserError(f"The variable {settings.password_env}, which is to hold the password, is not set.")
    if password is not None and len(password.encode()) > 65_535:
        raise UserError("The password is longer than the 65,535 bytes that MQTT can carry.")
    return tls, None if password is None else password.encode()


def check_credentials(settings: LinkSettings) -> None:
    """Raises `UserError` if a file or a variable that the settings name is missing or bad."""
    for address in settings.addresses:
        credentials(settings, address)


class OutgoingTransport:
    """The transport of one call. `turn` is called before each report to it."""

    def __init__(
        self, settings: LinkSettings, turn: Callable[[], None], connection: ClientConnection
    ) -> None:
        self._turn = turn
        self._connection = connection
        self._stream: Outgoing | None = None
        self._task = asyncio.create_task(self._connect(settings))

    def write(self, data: bytes) -> None:
        if self._stream is not None:
            self._stream.write(data)

    def close(self) -> None:
        self._task.cancel()
        if self._stream is not None:
            self._stream.close()

    async def _connect(self, settings: LinkSettings) -> None:
        address = self._connection.address
        try:
            tls, password = await asyncio.to_thread(credentials, settings, address)
            self._stream = await connect(address, self._receive, self._lost, tls, settings.server_name)
        except UserError as error:
            self._lost(str(error).rstrip("."), "credentials")
        except (OSError, ValueError) as error:
            self._lost(describe(error))
        else:
            self._turn()
            self._connection.connected(password)

    def _receive(self, data: bytes) -> None:
        self._turn()
        self._connection.receive(data)

    def _lost(self, cause: str, kind: FailureKind = "network") -> None:
        self._turn()
        self._connection.lost(cause, "credentials" if cause.startswith(DISTRUST) else kind)


@asynccontextmanager
async def keep_bridge_connected(driver: "Driver") -> AsyncIterator[None]:
    """Keeps the gateway's bridge, if it has one, connected until the block ends."""
    bridge = driver.core.bridge
    if bridge is None:
        yield
        return
    check_credentials(bridge.reconnector.settings)
    driver.turn()
    bridge.reconnector.start(partial(OutgoingTransport, bridge.reconnector.settings, driver.turn))
    yield  # `Core.shut_down` hangs up.
