"""The client's end of MQTT over WebSocket (section 6 of the MQTT standard)."""

import asyncio
from collections.abc import Callable

from websockets.client import ClientProtocol
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from wakepost_gateway.config.urls import Address
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE
from wakepost_gateway.net.frames import close_frame, frame_payload, to_frames
from wakepost_gateway.net.outgoing.stream import OutgoingStream


class OutgoingWebSocket(OutgoingStream):
    def __init__(
        self, on_data: Callable[[bytes], None], on_lost: Callable[[str], None], address: Address
    ) -> None:
        super().__init__(on_data, on_lost)
        uri = parse_uri(str(address._replace(path=address.path or "/mqtt")))
        self._websocket = ClientProtocol(
            uri, subprotocols=[Subprotocol("mqtt")], max_size=(None, MAX_PACKET_SIZE)
        )
        self._handshake_ended = asyncio.Event()

    async def handshake(self) -> None:
        self._websocket.send_request(self._websocket.connect())
        self._flush()
        await self._handshake_ended.wait()
        if self._websocket.state is not State.OPEN or self._transport.is_closing():
            raise OSError(
                f"the WebSocket handshake failed: {self._websocket.handshake_exc or 'it was cut off'}"
            )
        await super().handshake()

    def data_received(self, data: bytes) -> None:
        self._websocket.receive_data(data)
        for event in self._websocket.events_received():
            if (payload := frame_payload(event)) is not None:
                super().data_received(payload)
        if self._websocket.state is not State.CONNECTING or self._websocket.handshake_exc:
            self._handshake_ended.set()
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._handshake_ended.set()
        super().connection_lost(exc)

    def write(self, data: bytes) -> None:
        super().write(to_frames(self._websocket, data))

    def close(self) -> None:
        super().write(close_frame(self._websocket))
        super().close()

    def _flush(self) -> None:
        if data := b"".join(self._websocket.data_to_send()):
            super().write(data)
        if self._websocket.close_expected():
            super().close()
