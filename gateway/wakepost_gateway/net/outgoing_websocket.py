"""The client's end of MQTT over WebSocket (section 6)."""

import asyncio
from collections.abc import Callable

from websockets.client import ClientProtocol
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from wakepost_gateway.config.urls import Address
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE
from wakepost_gateway.net.frames import close_frame, frame_payload, to_frames
from wakepost_gateway.net.outgoing import Outgoing


class OutgoingWebSocket(Outgoing):
    def __init__(
        self, receive: Callable[[bytes], None], lost: Callable[[str], None], address: Address
    ) -> None:
        super().__init__(receive, lost)
        uri = parse_uri(str(address._replace(path=address.path or "/mqtt")))
        self._socket = ClientProtocol(
            uri, subprotocols=[Subprotocol("mqtt")], max_size=(None, MAX_PACKET_SIZE)
        )
        self._answered = asyncio.Event()

    async def handshake(self) -> None:
        self._socket.send_request(self._socket.connect())
        self._flush()
        await self._answered.wait()
        if self._socket.state is not State.OPEN or self._transport.is_closing():
            raise OSError(f"the WebSocket handshake failed: {self._socket.handshake_exc or 'it was cut off'}")
        await super().handshake()

    def data_received(self, data: bytes) -> None:
        self._socket.receive_data(data)
        for event in self._socket.events_received():
            if (carried := frame_payload(event)) is not None:
                super().data_received(carried)
        if self._socket.state is not State.CONNECTING or self._socket.handshake_exc:
            self._answered.set()
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._answered.set()
        super().connection_lost(exc)

    def write(self, data: bytes) -> None:
        super().write(to_frames(self._socket, data))

    def close(self) -> None:
        super().write(close_frame(self._socket))
        super().close()

    def _flush(self) -> None:
        if data := b"".join(self._socket.data_to_send()):
            super().write(data)
        if self._socket.close_expected():
            super().close()
