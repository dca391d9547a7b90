"""A TCP or TLS socket for MicroPython's asyncio. The caller bounds each wait by cancelling it."""

import asyncio
import errno
import socket
import time

const = int  # see `wakepost_node.const`

_TYPE_CHECKING = const(False)
if _TYPE_CHECKING:
    from typing import Any

_TICKS_MASK = const(0x3FFFFFFF)
_AF_INET = const(2)
_IPPROTO_TCP = const(6)
_TCP_NODELAY = const(1)


class Tcp:
    _socket: "Any" = None
    _ticks: "Any" = 0

    def ticks_ms(self) -> "Any":
        """Unlike `time.ticks_ms`, it does not wrap."""
        self._ticks += (time.ticks_ms() - self._ticks) & _TICKS_MASK
        return self._ticks

    async def dial(self, client: "Any") -> None:
        """Connects as the `MQTTClient`'s arguments say. With TLS, the first write does the handshake."""
        host = client.server
        if ssl := client.ssl:
            from ..hw.tls_context import from_arguments

            ssl = from_arguments(ssl, client.ssl_params, client.verify)
        found: list[Any] = []

        def look_up() -> None:
            try:
                found.append(socket.getaddrinfo(host, client.port, _AF_INET)[0][-1])
            except OSError as error:
                found.append(error)

        if host[-1].isdigit():
            look_up()
        else:  # looking up a name blocks
            import _thread

            _thread.start_new_thread(look_up, ())
        while not found:
            await asyncio.sleep_ms(10)
        if isinstance(found[0], OSError):
            raise found[0]
        self._socket = self._raw = raw = socket.socket()
        raw.setblocking(False)
        raw.setsockopt(_IPPROTO_TCP, _TCP_NODELAY, 1)
        try:
            raw.connect(found[0])
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                raise
        await self.drain()
        if ssl:
            name = client.ssl_params.get("server_hostname", host)
            self._socket = ssl.wrap_socket(raw, server_hostname=name, do_handshake_on_connect=False)
        # `write` never waits. Each gives a count, or None if the socket was not ready.
        self.write = self._socket.write
        self.readinto = asyncio.StreamReader(self._socket).readinto

    def drain(self) -> "Any":
        """Waits until the socket can take more. On MicroPython a generator can be awaited."""
        yield asyncio.core._io_queue.queue_write(self._socket)  # type: ignore[attr-defined]

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._raw.close()  # a TLS socket whose handshake has failed leaves it open
            self._socket = None
