"""Finds what a message's properties hold that would make a receiver close its connection (section 5.4.9).

The standard lets a publisher send control characters, and lets a receiver treat them as a malformed packet. A broker
that forwarded them would let one client disconnect others, again at each reconnect. So they are refused on arrival.
"""

import re
from typing import Final

from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.properties import Properties, Value, decode_properties
from wakepost_gateway.mqtt.reasons import ProtocolError, Refusal
from wakepost_gateway.mqtt.topics import CONTROL_CHARACTERS, has_wildcard

MAX_RESPONSE_TOPIC_LEVELS: Final = 201  # Mosquitto's limit for a topic.
MAX_ESCAPED_LENGTH: Final = 16_000  # So that the result fits a string of 65,535 bytes.

_UNSAFE: Final = re.compile(f"[{CONTROL_CHARACTERS}\ufeff]")  # paho also fails on a byte order mark.
_TEXT_NAMES: Final = {
    props.CONTENT_TYPE: "content type",
    props.RESPONSE_TOPIC: "response topic",
    props.USER_PROPERTY: "user property",
}


def check_properties(message: Message) -> None:
    """Raises `Refusal` unless every receiver can take the message's properties."""
    if message.checked or not len(message.properties):
        return
    try:
        properties = decode_properties(message.properties, props.IN_PUBLISH)
    except ProtocolError as error:
        raise Refusal(reasons.IMPLEMENTATION_SPECIFIC_ERROR, error.detail) from None
    if (refusal := find_refusal(properties, message.payload)) is not None:
        raise refusal
    message.checked = True


def find_refusal(properties: Properties, payload: bytes) -> Refusal | None:
    for key, value in properties.items:
        if detail := _fault(key, value, payload):
            is_payload = key == props.PAYLOAD_FORMAT
            return Refusal(
                reasons.PAYLOAD_FORMAT_INVALID if is_payload else reasons.IMPLEMENTATION_SPECIFIC_ERROR,
                detail,
            )
    return None


def forwardable(message: Message) -> Message:
    """The message, or a copy that every receiver can take. It is for one that was accepted without this check.

    Unsafe characters become escapes, such as `\\n`. A property that is still at fault is left out.
    """
    if message.checked or not len(message.properties):
        return message
    properties = decode_properties(message.properties)
    if find_refusal(properties, message.payload) is None:
        message.checked = True
        return message
    escaped = [(key, _escape_value(value)) for key, value in properties.items]
    kept = Properties([(key, value) for key, value in escaped if not _fault(key, value, message.payload)])
    copy = Message(
        message.topic, message.payload, message.qos, message.retain, kept.encode(), message.expires_at
    )
    copy.batch, copy.checked = message.batch, True
    return copy


def _fault(key: int, value: Value, payload: bytes) -> str:
    if isinstance(value, tuple):
        return _text_fault(key, value[0]) or _text_fault(key, value[1])
    if isinstance(value, str):
        return _text_fault(key, value)
    if key == props.PAYLOAD_FORMAT and value == 1 and not _is_utf_8(payload):  # Section 3.3.2.3.2.
        return "the payload is marked as UTF-8, and is not"
    return ""


def _text_fault(key: int, text: str) -> str:
    if not text.isprintable() and (found := _UNSAFE.search(text)) is not None:
        return f"the {_TEXT_NAMES[key]} {text[:100]!r} holds U+{ord(found[0]):04X}, which disconnects other clients"
    if key == props.RESPONSE_TOPIC and (
        not text or has_wildcard(text) or text.count("/") >= MAX_RESPONSE_TOPIC_LEVELS
    ):
        return f"the response topic is empty, holds a wildcard or has over {MAX_RESPONSE_TOPIC_LEVELS} levels"
    return ""


def _is_utf_8(payload: bytes) -> bool:
    try:
        payload.decode()
    except UnicodeDecodeError:
        return False
    return True


def _escape_value(value: Value) -> Value:
    if isinstance(value, tuple):
        return _escape(value[0]), _escape(value[1])
    return _escape(value) if isinstance(value, str) else value


def _escape(text: str) -> str:
    escaped = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
    return text if escaped == text else escaped[:MAX_ESCAPED_LENGTH]
