"""Converts MQTT messages to the API's JSON. A payload is given as text if it is readable UTF-8, or else in hex."""

import re
from typing import Any

from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import NO_EXPIRY, Message

PREVIEW_BYTES = 1000

# Control characters, and the surrogates that stand for bytes that are not valid UTF-8.
_UNREADABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f\udc80-\udcff]")


def payload_json(payload: bytes, max_bytes: int = PREVIEW_BYTES) -> dict[str, Any]:
    truncated = len(payload) > max_bytes
    text = payload[:max_bytes].decode(errors="surrogateescape")
    if truncated:
        text = re.sub("[\udc80-\udcff]{1,3}$", "", text)  # Truncation may have split the last character.
    encoding, shown = ("hex", payload[:max_bytes].hex()) if _UNREADABLE.search(text) else ("text", text)
    return {"payload": shown, "encoding": encoding, "size": len(payload), "truncated": truncated}


def message_json(message: Message, now: float, max_bytes: int = PREVIEW_BYTES) -> dict[str, Any]:
    expiry_s = message.expiry_s(now)
    return {
        "topic": message.topic,
        **payload_json(message.payload, max_bytes),
        "qos": message.qos,
        "retain": message.retain,
        "expiry_s": None if expiry_s == NO_EXPIRY else expiry_s,
        "properties": _properties_json(message.properties, max_bytes) if message.properties else {},
    }


def _properties_json(encoded: bytes, max_bytes: int) -> dict[str, Any]:
    if len(encoded) > max(max_bytes, PREVIEW_BYTES):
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
