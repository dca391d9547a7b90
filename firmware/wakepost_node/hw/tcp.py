"""A TCP or TLS stream on MicroPython, where every wait has a deadline.

The socket never blocks, because a TLS socket has no timeout of its own. Waiting is done in `poll`.
"""

import errno
import select
import socket
import time

const = int  # see `wakepost_node.const`

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_TICKS_MASK = const(0x3FFFFFFF)
_IPPROTO_TCP = const(6)
_TCP_NODELAY = const(1)


class Tcp:
    def __init__(self) -> None:
        self._socket: Any = None
        self._ticks: Any = 0

    def ticks_ms(self) -> int:
        """Unlike `time.ticks_ms`, it does not wrap."""
        self._ticks += (time.ticks_ms() - self._ticks) & _TICKS_MASK
        return int(self._ticks)

    def dial(self, host: str, port: int, timeout_ms: int, context: "Any" = None, name: str = "") -> None:
        """Connects. With a TLS `context`, the first write does the handshake, and checks that the server is `name`."""
        self.close()
        address = socket.getaddrinfo(host, port, socket.AF_INET, socket.SOCK_STREAM)[0][-1]
        self._socket = self._raw = socket.socket()
        self._socket.setblocking(False)
        self._socket.setsockopt(_IPPROTO_TCP, _TCP_NODELAY, 1)
        try:
            self._socket.connect(address)
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                raise
        self._poller = select.poll()
        # On the ESP32 a refused socket is writable too, and its error shows only if POLLHUP is asked for.
        events = self._wait(select.POLLOUT | select.POLLHUP, self.ticks_ms() + timeout_ms)
        if events != select.POLLOUT:
            raise OSError(errno.ECONNREFUSED if events else errno.ETIMEDOUT)
        if context:
            self._poller.unregister(self._socket)
            self._socket = context.wrap_socket(
                self._socket, server_hostname=name or host, do_handshake_on_connect=False
            )
            # This allocates. Left to the first wait, the heap's layout would depend on how soon the server answers.
            self._poller.register(self._socket)

    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None:
        self.send(data, timeout_ms)

    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int:
        return self.recv(buffer, timeout_ms)

    def send(self, data: bytes | memoryview, timeout_ms: int) -> None:
        deadline_ms = self.ticks_ms() + timeout_ms
        while (count := self._socket.write(data) or 0) < len(data):
            if count:  # progress extends the deadline, so that a large message can cross a slow link
                data = data[count:]
                deadline_ms = self.ticks_ms() + timeout_ms
            if not self._wait(select.POLLOUT, deadline_ms):
                raise OSError(errno.ETIMEDOUT)

    def recv(self, buffer: memoryview, timeout_ms: int) -> int:
        deadline_ms = self.ticks_ms() + timeout_ms
        while (count := self._socket.readinto(buffer)) is None:
            if not self._wait(select.POLLIN, deadline_ms):
                return 0
        if not count:
            raise OSError(errno.ECONNRESET)
        return int(count)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._raw.close()  # a TLS socket whose handshake has failed leaves it open
            self._socket = None

    def _wait(self, event: int, deadline_ms: int) -> int:
        self._poller.register(self._socket, event)
        if (left_ms := deadline_ms - self.ticks_ms()) > 0:
            for ready in self._poller.ipoll(left_ms):
                return int(ready[1])
        return 0
