"""A TCP relay between a board and its broker, which records the bytes and can cut the connection."""

import socket
import socketserver
from contextlib import contextmanager, suppress
from select import select
from threading import Thread
from typing import NamedTuple


class Traffic(NamedTuple):
    up: bytearray
    down: bytearray


class RecordingRelay(socketserver.TCPServer):
    """Passes connections from `port` on to `broker_port`, one at a time."""

    def __init__(self, broker_port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.broker_port = self.server_address[1], broker_port

    @contextmanager
    def relaying(self, cut_at=None):
        """Yields the list of each connection's `Traffic`, which is complete once the block has ended.

        A connection is cut at the first read, in either direction, whose first byte is `cut_at`.
        """
        self._connections, self._cut_at = [], cut_at
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield self._connections
        finally:
            self.shutdown()

    def finish_request(self, board, address):
        self._connections.append(traffic := Traffic(bytearray(), bytearray()))
        with socket.create_connection(("127.0.0.1", self.broker_port)) as broker, suppress(OSError):
            sinks = {board: broker, broker: board}
            while sinks and (ready := select(list(sinks), [], [], 20)[0]):
                source = ready[0]
                if not (data := source.recv(4096)):
                    sinks.pop(source).shutdown(socket.SHUT_WR)
                elif data[0] == self._cut_at:
                    return
                else:
                    (traffic.up if source is board else traffic.down).extend(data)
                    sinks[source].sendall(data)
