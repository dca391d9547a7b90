"""MQTT bytes as WebSocket frames (section 6), for either end of a connection."""

from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Event, Protocol, State

FRAME_BYTES = 64_000  # Some peers refuse a larger frame, or read it slowly.


def frame_payload(event: Event) -> bytes | None:
    """What a frame carries, if it is one of those that carry MQTT."""
    if isinstance(event, Frame) and event.opcode in (Opcode.BINARY, Opcode.CONT):
        return bytes(event.data)
    return None


def to_frames(socket: Protocol, data: bytes) -> bytes:
    if socket.state is State.OPEN:
        for start in range(0, len(data), FRAME_BYTES):
            socket.send_binary(data[start : start + FRAME_BYTES])
    return b"".join(socket.data_to_send())


def close_frame(socket: Protocol) -> bytes:
    if socket.state is State.OPEN:
        socket.send_close(CloseCode.NORMAL_CLOSURE)
    return b"".join(socket.data_to_send())
