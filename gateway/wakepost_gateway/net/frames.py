"""Wraps MQTT bytes in WebSocket frames and unwraps them (MQTT 5, section 6), for both servers and clients."""

from collections.abc import Sequence

from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Event, Protocol, State
from websockets.typing import Subprotocol

MAX_FRAME_BYTES = 64_000  # Some peers refuse a larger frame, or read it slowly.


def select_mqtt(socket: Protocol, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    """The library binds this as a method, which it cannot do with a compiled function."""
    return next((name for name in offered if name in ("mqtt", "mqttv3.1")), None)


def frame_payload(event: Event) -> bytes | None:
    """The MQTT bytes of a binary or continuation frame, or None for any other event."""
    if isinstance(event, Frame) and event.opcode in (Opcode.BINARY, Opcode.CONT):
        return bytes(event.data)
    return None


def to_frames(socket: Protocol, data: bytes) -> bytes:
    if socket.state is State.OPEN:
        for start in range(0, len(data), MAX_FRAME_BYTES):
            socket.send_binary(data[start : start + MAX_FRAME_BYTES])
    return b"".join(socket.data_to_send())


def close_frame(socket: Protocol) -> bytes:
    if socket.state is State.OPEN:
        socket.send_close(CloseCode.NORMAL_CLOSURE)
    return b"".join(socket.data_to_send())
