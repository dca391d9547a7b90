"""A TCP relay on loopback that stands in for an uplink. It counts billed bytes, and can be slow or down.

The demo and the uplink benchmark put it between a gateway and its cloud. It runs on threads of its own, so it serves
blocking code and asyncio code alike.
"""

import socket
import sys
import time
from contextlib import suppress
from threading import Thread

from wakepost_gateway.net.outgoing.billing import billed_bytes

HOST = "127.0.0.1"
IDLE_S = 0.5
SEGMENT_BYTES = 1400  # As on a cellular link. Loopback's segments would be 64 kB, and need fewer headers.
READS_PER_SECOND = 20  # On a rate-limited link, so that the data flows evenly.


class Relay:
    """Forwards connections from `port` to `target_port`. It refuses them until `open` is called."""

    def __init__(self, target_port: int) -> None:
        self._listener = _bind(0)
        self.port: int = self._listener.getsockname()[1]
        self._target_port = target_port
        self._sockets: list[socket.socket] = []
        self._clients: list[socket.socket] = []
        self.connected_at: float | None = None  # The first connection since `open`, on the monotonic clock.
        self.is_open = False

    @property
    def billed_bytes(self) -> int:
        """In both directions, since `open`."""
        return sum(map(billed_bytes, self._clients))

    def open(self, bytes_per_second: int | None = None) -> None:
        """Starts to listen and resets the byte count, unless it is open already."""
        if not self.is_open:
            self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES)
            self._listener.listen()
            self._clients, self.connected_at, self.is_open = [], None, True
            Thread(target=self._accept, args=[self._listener, bytes_per_second], daemon=True).start()

    def cut(self) -> None:
        """Closes every connection, and refuses more until `open`. It keeps the port from other sockets."""
        self.close()
        self._listener = _bind(self.port)

    def close(self) -> None:
        self.is_open = False
        _close(self._listener)
        while self._sockets:
            _close(self._sockets.pop())

    def settled_bytes(self) -> int:
        """Waits until the link is idle, and returns `billed_bytes`."""
        count = -1
        while count != (count := self.billed_bytes):
            time.sleep(IDLE_S)
        return count

    def _accept(self, listener: socket.socket, bytes_per_second: int | None) -> None:
        with suppress(OSError):  # The listener has been closed.
            while True:
                client, _ = listener.accept()
                try:
                    self._connect(listener, client, bytes_per_second)
                except OSError:  # The target has refused, or one of the two has already gone.
                    _close(client)

    def _connect(self, listener: socket.socket, client: socket.socket, bytes_per_second: int | None) -> None:
        self._sockets.append(client)
        self._sockets.append(target := socket.create_connection((HOST, self._target_port)))
        if listener.fileno() < 0:  # It was closed meanwhile, and `close` may have missed these two.
            _close(client)
            _close(target)
            return
        self._clients.append(client)
        self.connected_at = self.connected_at or time.monotonic()
        for ends in (client, target), (target, client):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Thread(target=self._forward, args=[*ends, bytes_per_second], daemon=True).start()

    def _forward(self, source: socket.socket, sink: socket.socket, bytes_per_second: int | None) -> None:
        read_size = 65_536 if bytes_per_second is None else bytes_per_second // READS_PER_SECOND
        with suppress(OSError):
            while data := source.recv(read_size):
                if bytes_per_second is not None:
                    time.sleep(len(data) / bytes_per_second)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def _bind(port: int) -> socket.socket:
    bound = socket.socket()
    if sys.platform != "win32":  # There it would let two sockets share the port.
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind((HOST, port))
    return bound


def _close(each: socket.socket) -> None:
    """Shutting it down first wakes any thread that waits on it."""
    with each, suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)
