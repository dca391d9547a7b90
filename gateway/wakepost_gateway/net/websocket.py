"""MQTT over WebSocket (section 6)."""

from collections.abc import Sequence
from http import HTTPStatus
from urllib.parse import urlsplit

from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol
from websockets.typing import Subprotocol

from wakepost_gateway.broker.connections.connection import SMALL_BUFFER_BYTES
from wakepost_gateway.config.schema import Listener
from wakepost_gateway.config.urls import is_loopback
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.frames import close_frame, frame_payload, to_frames
from wakepost_gateway.net.stream import Stream

SPARE_BYTES = 1_000_000  # A frame may hold several packets.


class WebSocketStream(Stream):
    def __init__(self, driver: Driver, listener: Listener) -> None:
        super().__init__(driver, listener.anonymous)
        self._listener = listener
        largest = driver.core.config.limits.maximum_packet_size + SPARE_BYTES
        self._most_unread = driver.core.config.limits.memory_queue_size + 2 * largest
        self._undecoded = 0
        self._socket = ServerProtocol(select_subprotocol=_select_mqtt, max_size=(None, largest))

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        self._driver.turn()
        self._undecoded += len(data)
        self._socket.receive_data(data)
        for event in self._socket.events_received():
            if isinstance(event, Request):
                self._shake_hands(event)
            elif (carried := frame_payload(event)) is not None:
                self._undecoded = 0
                super().data_received(carried)
            elif isinstance(event, Frame) and event.opcode is Opcode.TEXT:  # [MQTT-6.0.0-1]
                self._connection.close(reasons.PROTOCOL_ERROR, "MQTT goes in binary frames, not text")
            elif self._transport.get_write_buffer_size() > self._most_unread:  # It pings, but never reads.
                self._transport.abort()
        self._connection.note_buffered(self._undecoded + self._transport.get_write_buffer_size())
        self._flush()

    def write(self, data: bytes) -> None:
        super().write(to_frames(self._socket, data))

    def close(self) -> None:
        if self._socket.state is not State.OPEN and self._undecoded > SMALL_BUFFER_BYTES:
            self._transport.abort()  # Its headers are not worth keeping while it lingers.
        super().write(close_frame(self._socket))
        super().close()

    def _shake_hands(self, request: Request) -> None:
        hosts = request.headers.get_all("Host")
        foreign = [each for each in request.headers.get_all("Origin") if not self._trusts(each, hosts)]
        if foreign:
            detail = f"a web page from {foreign[0]!r} may not connect unless it is in the listener's origins"
            self._socket.send_response(self._socket.reject(HTTPStatus.FORBIDDEN, detail + "\n"))
            self._connection.close(reasons.NOT_AUTHORIZED, detail)
        else:
            self._socket.send_response(self._socket.accept(request))

    def _trusts(self, origin: str, hosts: list[str]) -> bool:
        """Some libraries give the broker's own address as their origin. So could a page that rebinds its name."""
        if origin in self._listener.origins:
            return True
        try:
            page = urlsplit(origin)
        except ValueError:
            return False
        return [page.netloc] == hosts and (
            is_loopback(page.hostname or "") or not self._listener.address.loopback
        )

    def _flush(self) -> None:
        chunks = self._socket.data_to_send()
        if data := b"".join(chunks):
            super().write(data)
        if b"" in chunks:
            super().close()


def _select_mqtt(socket: ServerProtocol, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    return next((name for name in offered if name in ("mqtt", "mqttv3.1")), None)
