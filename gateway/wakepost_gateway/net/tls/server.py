"""Puts TLS between a listener's sockets and their streams, limits the handshakes, and explains those that fail."""

import asyncio
from collections.abc import Callable
from typing import Final

from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.sockets.interfaces import Receiver, Transport
from wakepost_gateway.net.tls.certificates import ListenerCertificates
from wakepost_gateway.net.tls.openssl import Connection, TlsError
from wakepost_gateway.runtime.memory import CLIENTS_PERCENT

# This many may be in progress at once, since each takes about 50 kB. Further clients wait for their turn.
MAX_HANDSHAKES: Final = 500
MIN_HANDSHAKES: Final = 20  # However short memory is.
# Sockets may fill this much of the budget's room for connections. The rest is for those that finish their handshakes.
WAITING_PERCENT: Final = 90
# Roughly what a socket costs in memory while it waits for its turn, during its handshake, and (for TLS) afterwards.
WAITING_BYTES: Final = 2500
HANDSHAKE_BYTES: Final = 50_000
ESTABLISHED_BYTES: Final = 20_000
MAX_WAITING_HELLO_BYTES: Final = 4096  # The most that a client may have sent while it waits.
REFUSAL_DELAY_S: Final = 1  # For a wrong pre-shared key, from an address that is past `limits.failed_logins`.

_CAUSES = {  # By the end of OpenSSL's text, whose beginning differs between its versions.
    "http request": "it spoke plain HTTP to a TLS port",
    "wrong version number": "it spoke without TLS to a TLS port",
    "alert unknown ca": "it does not trust this gateway's authority; give it the right ca.pem",
    "alert bad certificate": "it refused this gateway's certificate; check the host name that it uses",
    "certificate verify failed": "its own certificate is not from client_ca, or has expired",
    "no shared cipher": "it offers no cipher that suits the certificates; `wakepost renew` adds an RSA one",
    "unsupported protocol": "it offers only versions of TLS before 1.2",
}

# Takes a transport, its peer's address, the Common Name in the peer's certificate and the peer's PSK identity.
NewStream = Callable[[Transport, str, str, str], Receiver]


class TlsServer:
    """What the connections of one listener share."""

    def __init__(self, driver: Driver, certificates: ListenerCertificates, new_stream: NewStream) -> None:
        self.driver = driver
        self.certificates = certificates
        self.new_stream = new_stream
        self.loop = asyncio.get_running_loop()
        self.services = driver.core.services
        self.connect_timeout_s = float(driver.core.config.limits.connect_timeout)
        self.max_unfinished: int = driver.core.config.limits.connections + MAX_HANDSHAKES
        self.authenticator = driver.core.broker.authenticator
        self.unfinished: set[TlsTransport] = set()  # Every socket that has not completed its handshake.
        self._handshaking: set[TlsTransport] = set()
        self._waiting: dict[TlsTransport, None] = {}  # In order of arrival.

    def admit(self, client: "TlsTransport") -> bool:
        """Returns whether the client may begin its handshake now. If not, its `take_turn` is called later."""
        if not self._waiting and self._has_room():
            self._start(client)
            return True
        self._waiting[client] = None
        return False

    def release(self, client: "TlsTransport") -> None:
        """Notes that the client's handshake has ended, in any way, and gives its place to the next."""
        self.unfinished.discard(client)
        self._handshaking.discard(client)
        self._waiting.pop(client, None)
        while self._waiting and self._has_room():
            following = next(iter(self._waiting))
            del self._waiting[following]
            self._start(following)
            self.loop.call_soon(following.take_turn)

    def _has_room(self) -> bool:
        """Handshakes start only while the connections, with them, are within the room that clients may fill."""
        memory, count = self.services.memory, len(self._handshaking)
        fits = 100 * memory.connections < CLIENTS_PERCENT * memory.connections_limit
        return count < (MAX_HANDSHAKES if fits else MIN_HANDSHAKES)

    def _start(self, client: "TlsTransport") -> None:
        self._handshaking.add(client)
        client.count_memory(handshake_bytes=HANDSHAKE_BYTES)


class TlsTransport:
    """The `Receiver` of a TCP socket and, once the handshake is complete, the `Transport` of a stream."""

    def __init__(self, server: TlsServer, socket: Transport, address: str) -> None:
        self._server = server
        self._socket = socket
        self._address = address
        self._memory = memory = server.services.memory
        self._handshake_bytes = self._established_bytes = 0
        self._tls: Connection | None = None  # Set from the start of the handshake until the close.
        self._stream: Receiver | None = None  # Set once the handshake is complete.
        self._hello = b""  # What the client sent before it had to wait.
        self._timer = server.services.timers.new(self._on_timeout)
        self._start_timer()
        server.unfinished.add(self)
        self.count_memory(handshake_bytes=WAITING_BYTES)
        if len(server.unfinished) > server.max_unfinished:
            self._refuse("more clients are waiting than limits.connections")
        elif 100 * memory.connections > WAITING_PERCENT * memory.connections_limit:
            self._refuse("limits.memory has no room for more connections")

    def count_memory(self, handshake_bytes: int = 0, established_bytes: int = 0) -> None:
        """Replaces what this socket counts as in the memory budget."""
        change = handshake_bytes - self._handshake_bytes
        self._memory.handshakes += change
        self._memory.connections += change + established_bytes - self._established_bytes
        self._handshake_bytes, self._established_bytes = handshake_bytes, established_bytes

    # As the socket's receiver.

    def data_received(self, data: bytes) -> None:
        self._server.driver.turn()
        if self._tls is not None:
            self._tls.feed(data)
            if self._stream is not None or self._continue_handshake(self._tls):
                self._decrypt(self._tls)
        elif self in self._server.unfinished:
            if self._server.admit(self):
                self._begin_handshake(data)
            elif len(data) > MAX_WAITING_HELLO_BYTES:
                self._refuse("too many handshakes are in progress")
            else:
                self._hello = data
                self.count_memory(handshake_bytes=WAITING_BYTES + len(data))
                self._socket.pause_reading()
                self._timer.cancel()  # The wait is not the client's fault.

    def take_turn(self) -> None:
        if self in self._server.unfinished:
            hello, self._hello = self._hello, b""
            self._start_timer()
            self._socket.resume_reading()
            self._begin_handshake(hello)

    def connection_lost(self) -> None:
        self._server.driver.turn()
        stream, self._stream, self._tls = self._stream, None, None
        self.count_memory()
        if stream is not None:
            stream.connection_lost()
        elif self in self._server.unfinished:
            self._refuse(
                "the client closed the connection, as some do when they do not trust the certificate"
            )

    def pause_writing(self) -> None:
        if self._stream is not None:
            self._stream.pause_writing()

    def resume_writing(self) -> None:
        if self._stream is not None:
            self._stream.resume_writing()

    # As the stream's transport.

    def write(self, data: bytes) -> None:
        if self._tls is not None and data:
            self._tls.write(data)
            self._socket.write(self._tls.take_output())
            self._tls.shrink()

    def write_eof(self) -> None:
        self._end_tls()
        self._socket.write_eof()

    def close(self) -> None:
        self._end_tls()
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def _start_timer(self) -> None:
        server = self._server
        server.driver.turn()
        self._timer.set(server.services.clock.now + server.connect_timeout_s)

    def _on_timeout(self) -> None:
        self._refuse("it took too long")

    def _begin_handshake(self, hello: bytes) -> None:
        self._tls = Connection(self._server.certificates.context, self._server.authenticator.pre_shared_key)
        self.data_received(hello)

    def _continue_handshake(self, tls: Connection) -> bool:
        """Returns whether the handshake is complete."""
        try:
            complete = tls.handshake()
        except TlsError as error:
            if tls.psk_identity is not None:
                self._refuse_key(tls.psk_identity, tls.take_output())
            else:
                self._socket.write(tls.take_output())
                self._refuse(next((_CAUSES[end] for end in _CAUSES if str(error).endswith(end)), str(error)))
            return False
        if complete:
            self._end_handshake()
            self.count_memory(established_bytes=ESTABLISHED_BYTES)
        else:
            self._socket.write(tls.take_output())
        return complete

    def _decrypt(self, tls: Connection) -> None:
        data = tls.read()
        if output := tls.take_output():  # Such as the last bytes of the handshake.
            self._socket.write(output)
        tls.shrink()
        if self._stream is None:
            self._stream = self._server.new_stream(
                self, self._address, tls.common_name(), tls.psk_identity or ""
            )
        if data:
            self._stream.data_received(data)
        if tls.peer_closed:
            self.close()

    def _end_handshake(self) -> None:
        self._timer.discard()
        self.count_memory()
        self._server.release(self)

    def _refuse(self, cause: str) -> None:
        self._end_handshake()
        self._tls = None
        text = f"a TLS handshake failed: {cause} (from {self._address})"
        self._server.services.events.emit("refusal", text)
        self._socket.close()

    def _refuse_key(self, identity: str, alert: bytes) -> None:
        self._end_handshake()
        self._tls = None
        rate_limited = self._server.authenticator.refuse_pre_shared_key(identity, self._address)
        self._server.loop.call_later(REFUSAL_DELAY_S if rate_limited else 0, self._send_and_close, alert)

    def _send_and_close(self, data: bytes) -> None:
        if not self._socket.is_closing():
            self._socket.write(data)
            self._socket.close()

    def _end_tls(self) -> None:
        """Sends close_notify, except to a device: it sleeps without reading, and may pay for each byte."""
        tls, self._tls = self._tls, None
        if tls is not None and tls.psk_identity is None and not self._socket.is_closing():
            tls.shut_down()
            self._socket.write(tls.take_output())
