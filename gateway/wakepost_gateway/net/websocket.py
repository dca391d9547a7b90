"""Accepts MQTT over WebSocket (MQTT 5, section 6)."""

from http import HTTPStatus
from typing import Final
from urllib.parse import urlsplit

from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from wakepost_gateway.broker.connections.connection import SMALL_BUFFER_BYTES
from wakepost_gateway.config.schema import Listener
from wakepost_gateway.config.urls import is_loopback
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.frames import close_frame, frame_payload, select_mqtt, to_frames
from wakepost_gateway.net.sockets.interfaces import Transport
from wakepost_gateway.net.stream import Stream

# How far a frame may exceed the maximum packet size, since it can hold several packets.
SPARE_BYTES: Final = 1_000_000


class WebSocketStream(Stream):
    def __init__(
        self,
        driver: Driver,
        listener: Listener,
        transport: Transport,
        address: str,
        common_name: str = "",
        psk_identity: str = "",
    ) -> None:
        super().__init__(driver, listener, transport, address, common_name, psk_identity)
        self._listener = listener
        max_frame_bytes = driver.core.config.limits.maximum_packet_size + SPARE_BYTES
        self._max_unread_bytes = driver.core.config.limits.memory_queue_size + 2 * max_frame_bytes
        self._undecoded_bytes = 0
        self._websocket = ServerProtocol(select_subprotocol=select_mqtt, max_size=(None, max_frame_bytes))

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        self._driver.turn()
        self._undecoded_bytes += len(data)
        self._websocket.receive_data(data)
        for event in self._websocket.events_received():
            if isinstance(event, Request):
                self._handshake(event)
            elif (payload := frame_payload(event)) is not None:
                self._undecoded_bytes = 0
                super().data_received(payload)
            elif isinstance(event, Frame) and event.opcode is Opcode.TEXT:  # [MQTT-6.0.0-1]
                self._connection.close(reasons.PROTOCOL_ERROR, "MQTT goes in binary frames, not text")
            elif self._transport.get_write_buffer_size() > self._max_unread_bytes:
                self._transport.abort()  # The client sends pings but does not read the pongs.
        self._connection.note_buffered(self._undecoded_bytes + self._transport.get_write_buffer_size())
        if self._connection.waiting:
            self._pause_reading()
        self._flush()

    def write(self, data: bytes) -> None:
        super().write(to_frames(self._websocket, data))

    def close(self) -> None:
        if self._websocket.state is not State.OPEN and self._undecoded_bytes > SMALL_BUFFER_BYTES:
            self._transport.abort()  # Free an oversized HTTP request now, rather than after `LINGER_S`.
        super().write(close_frame(self._websocket))
        super().close()

    def _handshake(self, request: Request) -> None:
        hosts = request.headers.get_all("Host")
        refused_origins = [
            each for each in request.headers.get_all("Origin") if not self._allows_origin(each, hosts)
        ]
        if refused_origins:
            detail = f"a web page from {refused_origins[0]!r} may not connect unless it is in the listener's origins"
            self._websocket.send_response(self._websocket.reject(HTTPStatus.FORBIDDEN, detail + "\n"))
            self._connection.close(reasons.NOT_AUTHORIZED, detail)
        else:
            self._websocket.send_response(self._websocket.accept(request))

    def _allows_origin(self, origin: str, hosts: list[str]) -> bool:
        """Allows the configured origins, and the broker's own address, which some MQTT libraries send.

        A page that uses DNS rebinding would also match `Host`, so a loopback listener requires a loopback name.
        """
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
        chunks = self._websocket.data_to_send()
        if data := b"".join(chunks):
            super().write(data)
        if b"" in chunks:  # The library's signal to close the connection.
            super().close()
