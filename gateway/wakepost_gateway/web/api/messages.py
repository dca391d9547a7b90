"""Messages as JSON. A payload is given as text if it is text, and otherwise in hexadecimal."""

import re
from typing import Any

from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import NO_EXPIRY, Message

PREVIEW_BYTES = 1000

_BINARY = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f\udc80-\udcff]")


def payload_json(payload: bytes, longest: int = PREVIEW_BYTES) -> dict[str, Any]:
    cut = len(payload) > longest
    text = payload[:longest].decode(errors="surrogateescape")
    if cut:
        text = re.sub("[\udc80-\udcff]{1,3}$", "", text)  # Half a character.
    encoding, shown = ("hex", payload[:longest].hex()) if _BINARY.search(text) else ("text", text)
    return {"payload": shown, "encoding": encoding, "size": len(payload), "truncated": cut}


def message_json(message: Message, now: float, longest: int = PREVIEW_BYTES) -> dict[str, Any]:
    expiry_s = message.expiry_s(now)
    return {
        "topic": message.topic,
        **payload_json(message.payload, longest),
        "qos": message.qos,
        "retain": message.retain,
        "expiry_s": None if expiry_s == NO_EXPIRY else expiry_s,
        "properties": _properties_json(message.properties, longest) if message.properties else {},
    }


def _properties_json(encoded: bytes, longest: int) -> dict[str, Any]:
    if len(encoded) > max(longest, PREVIEW_BYTES):
        return {"not_shown_bytes": len(encoded)}
    properties = props.decode_properties(encoded)
    correlation = properties.binary(props.CORRELATION_DATA)
    named = {
        "payload_format": properties.get(props.PAYLOAD_FORMAT),
        "content_type": properties.text(props.CONTENT_TYPE),
        "response_topic": properties.text(props.RESPONSE_TOPIC),
        "correlation_data": None if correlation is None else correlation.hex(),
        "user": properties.user() or None,
    }
    return {name: value for name, value in named.items() if value is not None}
