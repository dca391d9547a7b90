"""Properties (section 2.2.2): what each holds, and which packets may carry it."""

from typing import Final, cast

from librt.strings import BytesWriter

from wakepost_gateway.mqtt.reasons import PROTOCOL_ERROR, QUOTA_EXCEEDED, TOPIC_ALIAS_INVALID, ProtocolError
from wakepost_gateway.mqtt.wire import (
    Reader,
    malformed,
    write_binary,
    write_text,
    write_u16,
    write_u32,
    write_varint,
)

PAYLOAD_FORMAT: Final = 0x01
MESSAGE_EXPIRY: Final = 0x02
CONTENT_TYPE: Final = 0x03
RESPONSE_TOPIC: Final = 0x08
CORRELATION_DATA: Final = 0x09
SUBSCRIPTION_IDENTIFIER: Final = 0x0B
SESSION_EXPIRY: Final = 0x11
ASSIGNED_CLIENT_IDENTIFIER: Final = 0x12
SERVER_KEEP_ALIVE: Final = 0x13
AUTHENTICATION_METHOD: Final = 0x15
AUTHENTICATION_DATA: Final = 0x16
REQUEST_PROBLEM_INFORMATION: Final = 0x17
WILL_DELAY: Final = 0x18
REQUEST_RESPONSE_INFORMATION: Final = 0x19
RESPONSE_INFORMATION: Final = 0x1A
SERVER_REFERENCE: Final = 0x1C
REASON_STRING: Final = 0x1F
RECEIVE_MAXIMUM: Final = 0x21
TOPIC_ALIAS_MAXIMUM: Final = 0x22
TOPIC_ALIAS: Final = 0x23
MAXIMUM_QOS: Final = 0x24
RETAIN_AVAILABLE: Final = 0x25
USER_PROPERTY: Final = 0x26
MAXIMUM_PACKET_SIZE: Final = 0x27
WILDCARD_SUBSCRIPTION_AVAILABLE: Final = 0x28
SUBSCRIPTION_IDENTIFIER_AVAILABLE: Final = 0x29
SHARED_SUBSCRIPTION_AVAILABLE: Final = 0x2A

# The data types of property values.
_FLAG: Final = 0
_U16: Final = 1
_U32: Final = 2
_VARINT: Final = 3
_TEXT: Final = 4
_BINARY: Final = 5
_PAIR: Final = 6

# The contexts in which a property may appear, as bit flags.
IN_CONNECT: Final = 1
IN_CONNACK: Final = 2
IN_PUBLISH: Final = 4
IN_WILL: Final = 8
IN_ACK: Final = 16
IN_SUBSCRIBE: Final = 32
IN_UNSUBSCRIBE: Final = 64
IN_DISCONNECT: Final = 128
ANYWHERE: Final = 255

_TYPE_AND_CONTEXTS: Final[dict[int, tuple[int, int]]] = {
    PAYLOAD_FORMAT: (_FLAG, IN_PUBLISH | IN_WILL),
    MESSAGE_EXPIRY: (_U32, IN_PUBLISH | IN_WILL),
    CONTENT_TYPE: (_TEXT, IN_PUBLISH | IN_WILL),
    RESPONSE_TOPIC: (_TEXT, IN_PUBLISH | IN_WILL),
    CORRELATION_DATA: (_BINARY, IN_PUBLISH | IN_WILL),
    SUBSCRIPTION_IDENTIFIER: (_VARINT, IN_PUBLISH | IN_SUBSCRIBE),
    SESSION_EXPIRY: (_U32, IN_CONNECT | IN_CONNACK | IN_DISCONNECT),
    ASSIGNED_CLIENT_IDENTIFIER: (_TEXT, IN_CONNACK),
    SERVER_KEEP_ALIVE: (_U16, IN_CONNACK),
    AUTHENTICATION_METHOD: (_TEXT, IN_CONNECT | IN_CONNACK),
    AUTHENTICATION_DATA: (_BINARY, IN_CONNECT | IN_CONNACK),
    REQUEST_PROBLEM_INFORMATION: (_FLAG, IN_CONNECT),
    WILL_DELAY: (_U32, IN_WILL),
    REQUEST_RESPONSE_INFORMATION: (_FLAG, IN_CONNECT),
    RESPONSE_INFORMATION: (_TEXT, IN_CONNACK),
    SERVER_REFERENCE: (_TEXT, IN_CONNACK | IN_DISCONNECT),
    REASON_STRING: (_TEXT, IN_CONNACK | IN_ACK | IN_DISCONNECT),
    RECEIVE_MAXIMUM: (_U16, IN_CONNECT | IN_CONNACK),
    TOPIC_ALIAS_MAXIMUM: (_U16, IN_CONNECT | IN_CONNACK),
    TOPIC_ALIAS: (_U16, IN_PUBLISH),
    MAXIMUM_QOS: (_FLAG, IN_CONNACK),
    RETAIN_AVAILABLE: (_FLAG, IN_CONNACK),
    USER_PROPERTY: (_PAIR, ANYWHERE),
    MAXIMUM_PACKET_SIZE: (_U32, IN_CONNECT | IN_CONNACK),
    WILDCARD_SUBSCRIPTION_AVAILABLE: (_FLAG, IN_CONNACK),
    SUBSCRIPTION_IDENTIFIER_AVAILABLE: (_FLAG, IN_CONNACK),
    SHARED_SUBSCRIPTION_AVAILABLE: (_FLAG, IN_CONNACK),
}

# Counts only the properties that may repeat, and not the first `ID_PROPERTY`. A message that is within the limit
# therefore stays within it when a bridge adds that, an expiry or an alias.
MAX_PROPERTIES: Final = 1000
ID_PROPERTY: Final = "wakepost-id"

Value = int | str | bytes | tuple[str, str]


class Properties:
    """The properties of one packet, in their order."""

    def __init__(self, items: list[tuple[int, Value]] | None = None) -> None:
        self.items: list[tuple[int, Value]] = [] if items is None else items

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Properties) and self.items == other.items

    def __repr__(self) -> str:
        return f"Properties({self.items})"

    def add(self, key: int, value: Value) -> None:
        self.items.append((key, value))

    def get(self, key: int) -> Value | None:
        for found, value in self.items:
            if found == key:
                return value
        return None

    def number(self, key: int, default: int) -> int:
        value = self.get(key)
        return value if isinstance(value, int) else default

    def text(self, key: int) -> str | None:
        return cast(str | None, self.get(key))

    def binary(self, key: int) -> bytes | None:
        return cast(bytes | None, self.get(key))

    def user(self) -> list[tuple[str, str]]:
        """The User Properties, as names and values."""
        return [cast(tuple[str, str], value) for key, value in self.items if key == USER_PROPERTY]

    def without(self, *keys: int) -> "Properties":
        return Properties([item for item in self.items if item[0] not in keys])

    def encode(self) -> bytes:
        """Encodes the properties, without the Property Length that precedes them in a packet."""
        if not self.items:
            return b""
        out = BytesWriter()
        for key, value in self.items:
            out.append(key)
            _write_value(out, _TYPE_AND_CONTEXTS[key][0], value)
        return out.getvalue()


def decode_properties(data: bytes, context: int = ANYWHERE) -> Properties:
    """For input from a peer, give its `context`: properties that may not appear there are then refused."""
    properties = Properties()
    reader = Reader(data)
    seen, limit = 0, len(data) if context == ANYWHERE else MAX_PROPERTIES
    counted, has_id = 0, False
    while reader.more():
        key = reader.varint()
        kind, contexts = _TYPE_AND_CONTEXTS.get(key, (0, 0))
        if not contexts & context:
            raise malformed(f"property 0x{key:02X} does not belong in this packet")
        may_repeat = key == USER_PROPERTY or (key == SUBSCRIPTION_IDENTIFIER and context != IN_SUBSCRIBE)
        if seen >> key & 1 and not may_repeat:
            raise ProtocolError(PROTOCOL_ERROR, f"property 0x{key:02X} is given twice")
        seen |= 1 << key
        value = _read_value(reader, kind)
        if isinstance(value, int):
            _check_number(key, kind, value)
        if not has_id and isinstance(value, tuple) and value[0] == ID_PROPERTY:
            has_id = True
        elif may_repeat:
            counted += 1
            if counted > limit:
                raise ProtocolError(QUOTA_EXCEEDED, f"a packet may have at most {limit} User Properties")
        properties.add(key, value)
    return properties


def _check_number(key: int, kind: int, value: int) -> None:
    if value == 0 and key == TOPIC_ALIAS:  # [MQTT-3.3.2-8]
        raise ProtocolError(TOPIC_ALIAS_INVALID, "a topic alias cannot be 0")
    forbidden_zero = value == 0 and key in (RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE, SUBSCRIPTION_IDENTIFIER)
    if forbidden_zero or (kind == _FLAG and value > 1):
        raise ProtocolError(PROTOCOL_ERROR, f"property 0x{key:02X} cannot be {value}")


def _read_value(reader: Reader, kind: int) -> Value:
    if kind == _FLAG:
        return reader.byte()
    if kind == _U16:
        return reader.u16()
    if kind == _U32:
        return reader.u32()
    if kind == _VARINT:
        return reader.varint()
    if kind == _TEXT:
        return reader.text()
    if kind == _BINARY:
        return reader.binary()
    return reader.text(), reader.text()


def _write_value(out: BytesWriter, kind: int, value: Value) -> None:
    if isinstance(value, str):
        write_text(out, value)
    elif isinstance(value, bytes):
        write_binary(out, value)
    elif not isinstance(value, int):
        write_text(out, value[0])
        write_text(out, value[1])
    elif kind == _U16:
        write_u16(out, value)
    elif kind == _U32:
        write_u32(out, value)
    else:  # A flag is a variable byte integer of one byte.
        write_varint(out, value)
