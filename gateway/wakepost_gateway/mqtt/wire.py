"""The data types of MQTT (section 1.5): integers, strings and binary data."""

from typing import Final

from librt.strings import BytesWriter, read_u16_be
from mypy_extensions import i64

from wakepost_gateway.mqtt.reasons import MALFORMED_PACKET, ProtocolError

MAX_VARINT: Final = 268_435_455


def malformed(detail: str) -> ProtocolError:
    return ProtocolError(MALFORMED_PACKET, detail)


class Reader:
    """Reads fields from `data`, and never past `end`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at: i64 = 0
        self.end: i64 = len(data)

    def more(self) -> bool:
        return self.at < self.end

    def skip(self, count: i64) -> i64:
        """Steps over `count` bytes, and returns where they start."""
        start = self.at
        if start + count > self.end:
            raise malformed("a field runs past the end of its packet")
        self.at = start + count
        return start

    def byte(self) -> i64:
        return self.data[self.skip(1)]

    def u16(self) -> i64:
        return int(read_u16_be(self.data, self.skip(2)))

    def u32(self) -> i64:
        return self.u16() * 65536 + self.u16()

    def varint(self) -> i64:
        value: i64 = 0
        scale: i64 = 1
        while scale <= MAX_VARINT:
            byte = self.byte()
            value += (byte & 127) * scale
            if byte < 128:
                if byte == 0 and scale > 1:  # [MQTT-1.5.5-1]
                    raise malformed("a variable byte integer is longer than necessary")
                return value
            scale *= 128
        raise malformed("a variable byte integer is longer than four bytes")

    def take(self, count: i64) -> bytes:
        at = self.skip(count)
        return self.data[at : at + count]

    def binary(self) -> bytes:
        return self.take(self.u16())

    def text(self) -> str:
        return decode_text(self.binary())


def decode_text(data: bytes) -> str:
    if 0 in data:  # [MQTT-1.5.4-2]
        raise malformed("a string holds a null character")
    try:
        return data.decode()
    except UnicodeDecodeError:  # [MQTT-1.5.4-1]
        raise malformed("a string is not valid UTF-8") from None


def write_u16(out: BytesWriter, value: int) -> None:
    out.append(value >> 8)
    out.append(value & 255)


def write_u32(out: BytesWriter, value: int) -> None:
    write_u16(out, value >> 16)
    write_u16(out, value & 65535)


def write_varint(out: BytesWriter, value: int) -> None:
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)


def write_binary(out: BytesWriter, data: bytes) -> None:
    write_u16(out, len(data))
    out.write(data)


def write_text(out: BytesWriter, text: str) -> None:
    write_binary(out, text.encode())


def varint_size(value: i64) -> i64:
    return 1 if value < 128 else 2 if value < 16_384 else 3 if value < 2_097_152 else 4
