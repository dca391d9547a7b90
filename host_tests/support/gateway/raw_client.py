"""A bare socket to a real broker, for tests that must choose every packet."""

import socket

from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, Connect
from wakepost_gateway.mqtt.properties import SESSION_EXPIRY, Properties


def connect_packet(client_id, expiry_s=0, **fields):
    return Connect(client_id, not expiry_s, properties=Properties([(SESSION_EXPIRY, expiry_s)]), **fields)


class RawClient:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._decoder = Decoder(V5)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.socket.close()

    def send(self, *parts):
        """Sends packets or raw bytes, in one write."""
        self.socket.sendall(b"".join(part if isinstance(part, bytes) else encode(part) for part in parts))

    def receive(self):
        """The next packet, or None if the broker has closed."""
        while (packet := self._decoder.next()) is None and (data := self.socket.recv(65_536)):
            self._decoder.feed(data)
        return packet

    def ask(self, *parts):
        """Sends packets, and returns the next one received."""
        self.send(*parts)
        return self.receive()

    def arrivals(self):
        """The packets that one read completes."""
        self._decoder.feed(self.socket.recv(65_536))
        return list(iter(self._decoder.next, None))
