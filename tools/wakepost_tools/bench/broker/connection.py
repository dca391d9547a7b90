"""The load generator's MQTT connections.

It must use less CPU than the broker that it measures. So it does not decode packets one by one, but handles each
batch of consecutive packets of one type and size with a few slice operations.
"""

import socket
import ssl
from collections.abc import Iterator
from typing import NamedTuple

from websockets.client import ClientProtocol
from websockets.frames import Frame
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from wakepost_gateway.errors import UserError

READ_BYTES = 262_144
TIMEOUT_S = 30


class PacketBatch(NamedTuple):
    """Consecutive packets that have the same type and size."""

    data: bytes
    size: int  # Of one packet.
    body_at: int  # The length of the fixed header.

    def column(self, offset: int) -> bytes:
        """The byte at this offset in each packet's body."""
        return self.data[self.body_at + offset :: self.size]

    def acknowledgements(self, first_byte: int, packet_id_at: int) -> bytearray:
        """One four-byte acknowledgement for each packet, with its packet identifier."""
        high = self.column(packet_id_at)
        acknowledgements = bytearray([first_byte, 2, 0, 0]) * len(high)
        acknowledgements[2::4], acknowledgements[3::4] = high, self.column(packet_id_at + 1)
        return acknowledgements


class Connection:
    """A connection over TCP, TLS or WebSocket. Writes block, which is safe since both brokers always read."""

    def __init__(self, port: int, tls: ssl.SSLContext | None = None, websocket: bool = False) -> None:
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect(("127.0.0.1", port))
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self._tls = tls is not None
        self._unread = b""
        self._frames: ClientProtocol | None = None
        if websocket:
            uri = parse_uri(f"ws://127.0.0.1:{port}/mqtt")
            self._frames = ClientProtocol(uri, subprotocols=[Subprotocol("mqtt")], max_size=None)
            self._frames.send_request(self._frames.connect())
            self.socket.sendall(b"".join(self._frames.data_to_send()))
            self.read()

    def send(self, data: bytes | bytearray) -> None:
        if self._frames is not None:
            self._frames.send_binary(data)
            data = b"".join(self._frames.data_to_send())
        self.socket.sendall(data)

    def read(self) -> bool:
        """Buffers what has arrived. Call it when the socket is readable. Returns False once the peer has closed."""
        if self._tls:  # Only a session ticket may have arrived, and a blocking read would then hang.
            self.socket.setblocking(False)
        try:
            data = self.socket.recv(READ_BYTES)
        except ssl.SSLWantReadError:
            return True
        except (ConnectionResetError, ssl.SSLError):
            return False
        finally:
            if self._tls:
                self.socket.setblocking(True)
        if self._frames is None:
            self._unread += data
        else:
            self._frames.receive_data(data)
            if self._frames.handshake_exc is not None:
                raise UserError(f"The broker refused a WebSocket: {self._frames.handshake_exc}")
            self._unread += b"".join(
                each.data for each in self._frames.events_received() if isinstance(each, Frame)
            )
        return bool(data)

    def batches(self) -> Iterator[PacketBatch]:
        """Yields the complete packets in the buffer, and keeps the rest."""
        data, at = self._unread, 0
        while at + 2 <= len(data):
            body_at, length = 2, data[at + 1] & 127
            while data[at + body_at - 1] > 127 and at + body_at < len(data):
                length += (data[at + body_at] & 127) << 7 * (body_at - 1)
                body_at += 1
            size = body_at + length
            count = (len(data) - at) // size
            if not count or data[at + body_at - 1] > 127:
                break
            # The batch ends where the fixed header changes.
            for offset in range(body_at if count > 1 else 0):
                column = data[at + offset : at + count * size : size]
                count -= len(column.lstrip(column[:1]))
            yield PacketBatch(data[at : at + count * size], size, body_at)
            at += count * size
        self._unread = data[at:]
