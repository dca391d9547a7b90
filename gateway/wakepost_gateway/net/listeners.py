"""Opens the listening sockets, and loads their TLS certificates."""

import errno
import select
import socket
import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from wakepost_gateway.config.schema import Listener
from wakepost_gateway.config.urls import Address
from wakepost_gateway.errors import UserError
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.sockets import portable
from wakepost_gateway.net.sockets.epoll import EpollServer
from wakepost_gateway.net.sockets.interfaces import BACKLOG, NewReceiver
from wakepost_gateway.net.stream import Stream
from wakepost_gateway.net.tls.load_errors import explain_load_errors

if TYPE_CHECKING:
    from wakepost_gateway.net.tls.certificates import ListenerCertificates


class WebCertificates:
    """The dashboard's TLS context, whose files can be reloaded while it is listening.

    A listener cannot change its context, so the SNI callback switches each new connection to the latest one.
    If a file is bad, `reload` raises `UserError` and the previous context stays in use.
    """

    def __init__(self, cert: Path, key: Path) -> None:
        self._files = cert, key
        self.context = self._current = self._load()
        self.context.sni_callback = self._use_current

    def reload(self) -> None:
        self._current = self._load()

    def _use_current(
        self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, context: object
    ) -> None:
        connection.context = self._current

    def _load(self) -> ssl.SSLContext:
        cert, key = self._files
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with explain_load_errors(f"the certificate {cert} with the key {key}"):
            context.load_cert_chain(cert, key, password=b"")
        return context


def certificates_of(listener: Listener) -> "ListenerCertificates | None":
    if not (listener.cert and listener.key):
        return None
    from wakepost_gateway.net.tls.certificates import ListenerCertificates

    return ListenerCertificates(listener.cert, listener.key, listener.client_ca)


def bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listening = socket.create_server(
            (address.host, address.port), family=family, backlog=BACKLOG, dualstack_ipv6=address.host == "::"
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            cause = f"port {address.port} is in use. Stop the program that has it, or choose another port"
        else:
            cause = str(error.strerror or error).partition(" (while")[0]
        raise UserError(f"Cannot listen on {address}: {cause}.") from None
    # TCP keep-alive eventually detects a lost client that has turned MQTT's keep-alive off.
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


async def listen(
    driver: Driver, listener: Listener, listening: socket.socket, certificates: "ListenerCertificates | None"
) -> Callable[[], None]:
    """Serves MQTT on a bound socket. Returns a function that stops accepting, and closes that socket.

    WebSocket and TLS are imported only for a listener that uses them, to save memory.
    """
    new_stream: Callable[..., Stream] = partial(Stream, driver, listener)
    if listener.address.websocket:
        from wakepost_gateway.net.websocket import WebSocketStream

        new_stream = partial(WebSocketStream, driver, listener)
    new_receiver: NewReceiver = new_stream
    if certificates is not None:
        from wakepost_gateway.net.tls.server import TlsServer, TlsTransport

        new_receiver = partial(TlsTransport, TlsServer(driver, certificates, new_stream))
    memory = driver.core.services.memory
    if hasattr(select, "epoll"):
        return EpollServer(listening, new_receiver, memory).close
    return (await portable.serve(listening, new_receiver, memory)).close
