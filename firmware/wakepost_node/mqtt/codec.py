"""MQTT 5's data types (section 1.5) and properties (section 2.2.2). Text stays in bytes."""

const = int  # see `wakepost_node.const`

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_MALFORMED = const(0x81)


class MQTTError(OSError):
    """A refusal or a protocol error. `args[0]` is the reason code, and `args[1]`, if any, the reason string.

    It is an `OSError` because an MQTT 5 broker gives a reason when it disconnects, and scripts reconnect on `OSError`.
    """


def put_varint(buffer: bytearray, at: int, value: int) -> int:
    """Writes a Variable Byte Integer at offset `at`, and returns the offset after it."""
    while value > 127:
        buffer[at] = value & 127 | 128
        value >>= 7
        at += 1
    buffer[at] = value
    return at + 1


def varint(value: int) -> bytes:
    buffer = bytearray(4)
    return bytes(buffer[: put_varint(buffer, 0, value)])


def sized(data: bytes) -> bytes:
    """`data` behind its length as a Variable Byte Integer."""
    return varint(len(data)) + data


def word(value: int) -> bytes:
    return value.to_bytes(2, "big")


def field(data: bytes) -> bytes:
    """A string or binary data: `data` behind its length in two bytes."""
    return word(len(data)) + data


def encode_properties(properties: "dict[int, Any] | None") -> bytes:
    """Encodes them without the leading length, sorted by identifier since MicroPython's dicts are unordered."""
    data = b""
    if not properties:
        return data
    for key in sorted(properties):
        value = properties[key]
        kind = Reader.TYPES[key]
        head = bytes((key,))
        if kind == "p":
            for name, text in value:
                data += head + field(name) + field(text)
        elif kind == "s":
            data += head + field(value)
        else:
            data += head + (varint(value) if kind == "v" else value.to_bytes(int(kind), "big"))
    return data


class Reader:
    """Reads MQTT's data types from a packet in turn. Reading past the end is a Malformed Packet."""

    # The type of each property, by identifier: an integer of 1, 2 or 4 bytes, a (v)ariable one,
    # a (s)tring or binary data, or a (p)air of strings.
    TYPES = ".14s....ss.v.....4s2.ss141s.s..s.22211p4111"

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data
        self.at = 0

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise MQTTError(_MALFORMED)
        return bytes(self.data[self.at - size : self.at])

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")

    def varint(self) -> int:
        byte = self.number(1)
        return byte if byte < 128 else byte & 127 | self.varint() << 7

    def field(self) -> bytes:
        return self.take(self.number(2))

    def properties(self) -> "dict[int, Any]":
        found: dict[int, Any] = {}
        end = self.varint() + self.at
        while self.at < end:
            key = self.number(1)
            kind = self.TYPES[key : key + 1]
            if kind in ".":
                raise MQTTError(_MALFORMED)
            if kind == "p":
                found.setdefault(key, []).append((self.field(), self.field()))
            elif kind == "s":
                found[key] = self.field()
            else:
                found[key] = self.varint() if kind == "v" else self.number(int(kind))
        return found
