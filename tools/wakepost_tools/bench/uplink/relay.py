"""The uplink: a relay on loopback that counts bytes, and can be slow or down."""

import socket
import time
from contextlib import suppress
from threading import Thread

from wakepost_tools.bench.servers import free_port

QUIET_S = 0.5


class Relay:
    """It is down until `open` is called."""

    def __init__(self, cloud_port: int) -> None:
        self.port = free_port()
        self._cloud_port = cloud_port
        self._sockets: list[socket.socket] = []
        self._counts = [0, 0]
        self.connected_at: float | None = None

    def open(self, bytes_a_second: int | None = None) -> None:
        """Also starts the count afresh."""
        self._counts, self.connected_at = [0, 0], None
        self._sockets.append(server := socket.create_server(("127.0.0.1", self.port)))
        Thread(target=self._accept, args=[server, bytes_a_second], daemon=True).start()

    def close(self) -> None:
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def settled_bytes(self) -> int:
        """Both ways, once the link has fallen quiet."""
        count = -1
        while count != sum(self._counts):
            count = sum(self._counts)
            time.sleep(QUIET_S)
        return count

    def _accept(self, server: socket.socket, bytes_a_second: int | None) -> None:
        with suppress(OSError):
            while True:
                near, _ = server.accept()
                far = socket.create_connection(("127.0.0.1", self._cloud_port))
                self.connected_at = self.connected_at or time.monotonic()
                self._sockets += near, far
                for way, ends in enumerate([(near, far), (far, near)]):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    Thread(target=self._carry, args=[*ends, way, bytes_a_second], daemon=True).start()

    def _carry(
        self, source: socket.socket, sink: socket.socket, way: int, bytes_a_second: int | None
    ) -> None:
        with suppress(OSError):
            while data := source.recv(65_536 if bytes_a_second is None else bytes_a_second // 20):
                if bytes_a_second is not None:
                    time.sleep(len(data) / bytes_a_second)
                self._counts[way] += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
