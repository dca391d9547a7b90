"""Encodes packets as bytes, for a client or a server."""

from librt.strings import BytesWriter
from mypy_extensions import i64

from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import (
    NO_EXPIRY,
    V5,
    Ack,
    Connack,
    Connect,
    Disconnect,
    Packet,
    Publish,
    Suback,
    Subscribe,
    Unsubscribe,
    Will,
)
from wakepost_gateway.mqtt.properties import Properties
from wakepost_gateway.mqtt.wire import (
    varint_size,
    write_binary,
    write_text,
    write_u16,
    write_u32,
    write_varint,
)


def encode(packet: Packet, version: int = V5) -> bytes:
    out = BytesWriter()
    write_packet(out, packet, version)
    return out.getvalue()


def write_packet(out: BytesWriter, packet: Packet, version: i64) -> None:
    if isinstance(packet, Publish):
        _publish(out, packet, version)
        return
    out.append(int(packet.kind * 16 + packets.fixed_flags(packet.kind)))
    if isinstance(packet, Ack) and not (version == V5 and packet.detail):
        has_reason = version == V5 and packet.reason != reasons.SUCCESS
        out.append(3 if has_reason else 2)
        write_u16(out, packet.packet_id)
        if has_reason:
            out.append(int(packet.reason))
    else:
        body = BytesWriter()
        _body(body, packet, version)
        write_varint(out, len(body))
        out.write(body.getvalue())


def _publish(out: BytesWriter, publish: Publish, version: i64) -> None:
    """Writes straight to `out`, with the lengths worked out beforehand: most bytes sent pass through here."""
    message, topic = publish.message, publish.topic.encode()
    length: i64 = 2 + len(topic) + (2 if publish.qos else 0) + len(message.payload)
    properties_length: i64 = len(message.properties) + len(publish.subscription_ids)
    if version == V5:
        properties_length += (0 if publish.expiry_s == NO_EXPIRY else 5) + (3 if publish.alias else 0)
        length += varint_size(properties_length) + properties_length
    flags: int = 8 * publish.duplicate + 2 * int(publish.qos) + publish.retain
    out.append(packets.PUBLISH * 16 + flags)
    write_varint(out, length)
    write_binary(out, topic)
    if publish.qos:
        write_u16(out, publish.packet_id)
    if version == V5:
        write_varint(out, properties_length)
        if publish.expiry_s != NO_EXPIRY:
            out.append(props.MESSAGE_EXPIRY)
            write_u32(out, publish.expiry_s)
        if publish.alias:
            out.append(props.TOPIC_ALIAS)
            write_u16(out, publish.alias)
        if properties_length:
            out.write(publish.subscription_ids)
            out.write(message.properties)
    out.write(message.payload)


def _body(out: BytesWriter, packet: Packet, version: int) -> None:
    if isinstance(packet, Connack):
        out.append(int(packet.session_present and version != packets.V31))  # In 3.1 the byte is reserved.
        out.append(packet.reason if version == V5 else _return_code(packet.reason))
        _properties(out, packet.properties.encode(), version)
    elif isinstance(packet, Connect):
        _connect(out, packet, version)
    elif isinstance(packet, Ack):
        write_u16(out, packet.packet_id)
        out.append(packet.reason)
        _properties(out, reason_string(packet.detail).encode(), version)
    elif isinstance(packet, Subscribe):
        _subscribe(out, packet, version)
    elif isinstance(packet, Unsubscribe):
        write_u16(out, packet.packet_id)
        _properties(out, b"", version)
        for topic_filter in packet.topic_filters:
            write_text(out, topic_filter)
    elif isinstance(packet, Suback):
        write_u16(out, packet.packet_id)
        _properties(out, reason_string(packet.detail).encode(), version)
        if version == V5:
            out.write(bytes(packet.reasons))
        elif packet.kind == packets.SUBACK:
            out.write(bytes([min(reason, reasons.FAILURE) for reason in packet.reasons]))
    elif isinstance(packet, Disconnect) and version == V5 and (packet.reason or packet.properties.items):
        out.append(packet.reason)
        _properties(out, packet.properties.encode(), version)


def reason_string(detail: str) -> Properties:
    return Properties([(props.REASON_STRING, detail[:500])] if detail else [])


def _return_code(reason: int) -> int:
    """MQTT 3.1.1 has few codes. Any other refusal becomes "server unavailable"."""
    codes = packets.RETURN_CODES
    return codes.index(reason if reason in codes else reasons.SERVER_UNAVAILABLE)


def _properties(out: BytesWriter, encoded: bytes, version: int) -> None:
    if version == V5:
        write_varint(out, len(encoded))
        out.write(encoded)


def _connect(out: BytesWriter, connect: Connect, version: int) -> None:
    will = connect.will
    flags = (
        128 * (connect.username is not None) + 64 * (connect.password is not None) + 2 * connect.clean_start
    )
    if will is not None:
        flags += 32 * will.message.retain + 8 * will.message.qos + 4
    write_text(out, "MQIsdp" if version == packets.V31 else "MQTT")
    out.append(version + (packets.BRIDGE_FLAG if connect.is_bridge else 0))
    out.append(flags)
    write_u16(out, connect.keep_alive_s)
    _properties(out, connect.properties.encode(), version)
    write_text(out, connect.client_id)
    if will is not None:
        _will(out, will, version)
    if connect.username is not None:
        write_text(out, connect.username)
    if connect.password is not None:
        write_binary(out, connect.password)


def _will(out: BytesWriter, will: Will, version: int) -> None:
    properties = Properties()
    if will.delay_s:
        properties.add(props.WILL_DELAY, will.delay_s)
    if will.expiry_s != NO_EXPIRY:
        properties.add(props.MESSAGE_EXPIRY, will.expiry_s)
    _properties(out, properties.encode() + will.message.properties, version)
    write_text(out, will.message.topic)
    write_binary(out, will.message.payload)


def _subscribe(out: BytesWriter, subscribe: Subscribe, version: int) -> None:
    write_u16(out, subscribe.packet_id)
    identifier = subscribe.subscriptions[0].identifier
    properties = Properties([(props.SUBSCRIPTION_IDENTIFIER, identifier)] if identifier else [])
    _properties(out, properties.encode(), version)
    for subscription in subscribe.subscriptions:
        write_text(out, subscription.topic_filter)
        out.append(subscription.options if version == V5 else subscription.qos)
