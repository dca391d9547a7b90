"""Decodes a stream of bytes into packets, for a client or a server. Bad input only ever raises `ProtocolError`."""

from typing import Final

from mypy_extensions import i64

from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.forwarding import find_refusal
from wakepost_gateway.mqtt.packets import (
    MAX_PACKET_SIZE,
    NO_EXPIRY,
    V5,
    V31,
    V311,
    Ack,
    Connack,
    Connect,
    Disconnect,
    Message,
    Packet,
    Publish,
    Suback,
    Subscribe,
    Unsubscribe,
    Will,
)
from wakepost_gateway.mqtt.properties import Properties, decode_properties
from wakepost_gateway.mqtt.reasons import PROTOCOL_ERROR, ProtocolError
from wakepost_gateway.mqtt.topics import check_topic, has_wildcard
from wakepost_gateway.mqtt.wire import Reader, decode_text, malformed

MAX_CONNECT_BYTES: Final = 200_000
CACHED_TOPIC_BYTES: Final = 200  # A longer topic is not kept for the next packet.


class Decoder:
    """Pass each read from the socket to `feed`, then call `next` until that returns None.

    A server gives no `version`: the first packet must then be CONNECT, which sets it. For a client, a message with
    invalid properties is no error. It keeps them as they came, and `check_properties` refuses it.
    """

    def __init__(self, version: i64 = 0, maximum_packet_size: i64 = MAX_PACKET_SIZE) -> None:
        self.version = version
        self._is_client = version != 0
        self._maximum_packet_size = maximum_packet_size
        self._reader = Reader(b"")
        self._reads: list[bytes] = []  # Joined only once a packet is complete, so it is copied once.
        self.needed_bytes: i64 = 2  # The next packet is at least this long.
        self.buffered: i64 = 0  # Bytes fed but not yet decoded.
        self._last_topic, self._last_encoded_topic = "", b""

    def feed(self, data: bytes) -> None:
        reader = self._reader
        if self.buffered:
            self._reads.append(data)
        else:
            reader.data, reader.at = data, 0
        self.buffered += len(data)

    def next(self) -> Packet | None:
        reader = self._reader
        if self.buffered < self.needed_bytes:
            if not self.buffered:
                reader.data = b""
            return None
        if self._reads:
            reader.data, reader.at = b"".join([reader.data[reader.at :], *self._reads]), 0
            self._reads.clear()
        start = reader.at
        self.needed_bytes = self._read_fixed_header(reader)
        if self.buffered < self.needed_bytes:
            reader.at = start
            return None
        self.buffered -= self.needed_bytes
        reader.end = start + self.needed_bytes
        self.needed_bytes = 2
        packet = self._packet(reader, reader.data[start])
        if reader.more():
            raise malformed("a packet has bytes left over")
        return packet

    def trim(self) -> None:
        """Frees the bytes that have been decoded, if they are most of the buffer."""
        reader = self._reader
        if 2 * reader.at > len(reader.data):
            reader.data, reader.at = reader.data[reader.at :], 0

    def clear(self) -> None:
        """Discards the bytes that have not been decoded."""
        self._reads.clear()
        self._reader.data, self._reader.at, self.buffered = b"", 0, 0

    def _read_fixed_header(self, reader: Reader) -> i64:
        """Returns the packet's size or, if the header is incomplete, a lower bound."""
        start, reader.end = reader.at, len(reader.data)
        if reader.byte() >> 4 != packets.CONNECT and not self.version:  # [MQTT-3.1.0-1]
            raise ProtocolError(PROTOCOL_ERROR, "the first packet is not an MQTT CONNECT")
        # The Remaining Length is incomplete.
        if self.buffered < 5 and not _ends_varint(reader.data[start + 1 :]):
            return self.buffered + 1
        length = reader.varint()
        size = reader.at - start + length
        limit = (
            self._maximum_packet_size if self.version else min(self._maximum_packet_size, MAX_CONNECT_BYTES)
        )
        if size > limit:
            if not self.version:
                if self.buffered < reader.at - start + 9:  # The protocol name and version are incomplete.
                    return self.buffered + 1
                self._protocol(reader)  # The refusal must be in the client's version.
            detail = f"a packet of {size} bytes is over the limit of {limit}"
            raise ProtocolError(reasons.PACKET_TOO_LARGE, detail)
        return size

    def _packet(self, reader: Reader, first: i64) -> Packet:
        kind, flags = first >> 4, first & 15
        if kind == packets.PUBLISH:
            return self._publish(reader, flags)
        # In 3.1, any resent packet has DUP set.
        if flags != packets.fixed_flags(kind) and self.version != V31:
            raise malformed(f"packet type {kind} has the wrong flags")
        if packets.PUBACK <= kind <= packets.PUBCOMP:
            return self._ack(reader, kind)
        if kind == packets.CONNECT:
            return self._connect(reader)
        if kind == packets.DISCONNECT:
            return self._disconnect(reader)
        if kind == packets.PINGREQ or kind == packets.PINGRESP:
            return Packet(kind)
        if kind == packets.SUBSCRIBE:
            return self._subscribe(reader)
        if kind == packets.UNSUBSCRIBE:
            return self._unsubscribe(reader)
        if kind == packets.CONNACK:
            return self._connack(reader)
        if kind == packets.SUBACK or kind == packets.UNSUBACK:
            return self._suback(reader, kind)
        if kind and self.version == V5:
            raise ProtocolError(PROTOCOL_ERROR, "AUTH was sent, but no authentication method was agreed")
        raise malformed(f"packet type {kind} is reserved")

    def _properties(self, reader: Reader, context: int) -> Properties:
        return (
            decode_properties(reader.take(reader.varint()), context) if self.version == V5 else Properties()
        )

    def _protocol(self, reader: Reader) -> bool:
        """Reads the protocol's name and version. Returns whether the client is a bridge."""
        if self.version:  # [MQTT-3.1.0-2]
            raise ProtocolError(PROTOCOL_ERROR, "CONNECT was sent twice")
        name = reader.binary()
        if name not in (b"MQTT", b"MQIsdp"):
            raise malformed("the protocol name is not MQTT")
        level = reader.byte()
        version = level & ~packets.BRIDGE_FLAG
        is_known = version == V31 if name == b"MQIsdp" else version in (V311, V5)
        self.version = version if is_known else V311
        if not is_known:
            raise ProtocolError(
                reasons.UNSUPPORTED_PROTOCOL_VERSION, "only MQTT 5, 3.1.1 and 3.1 are supported"
            )
        return version != level and version != V5

    def _connect(self, reader: Reader) -> Connect:
        is_bridge = self._protocol(reader)
        flags = reader.byte()
        has_will, will_qos, will_retain = bool(flags & 4), flags >> 3 & 3, bool(flags & 32)
        has_unused_flags = bool(flags & 1) or (not has_will and (will_qos > 0 or will_retain))
        if will_qos == 3 or (has_unused_flags and self.version != V31):
            raise malformed(f"the connect flags 0x{flags:02X} are not valid")
        if self.version != V5 and flags >> 6 == 1:
            raise malformed("only MQTT 5 allows a password without a user name")
        keep_alive_s = reader.u16()
        properties = self._properties(reader, props.IN_CONNECT)
        client_id = reader.text()
        will = self._will(reader, will_qos, will_retain) if has_will else None
        # In MQTT 3.1, the packet may end before the user name or password that its flags announce.
        username = reader.text() if flags & 128 and (reader.more() or self.version != V31) else None
        password = reader.binary() if flags & 64 and (reader.more() or self.version != V31) else None
        connect = Connect(client_id, bool(flags & 2), keep_alive_s, properties, will, username, password)
        connect.is_bridge = is_bridge
        return connect

    def _will(self, reader: Reader, qos: int, retain: bool) -> Will:
        properties = self._properties(reader, props.IN_WILL)
        message = Message(reader.text(), reader.binary(), qos, retain, _end_to_end_properties(properties))
        check_topic(message.topic)
        delay_s = properties.number(props.WILL_DELAY, 0)
        return Will(message, delay_s, properties.number(props.MESSAGE_EXPIRY, NO_EXPIRY))

    def _connack(self, reader: Reader) -> Connack:
        flags, reason = reader.byte(), reader.byte()
        if flags > 1:
            raise malformed("CONNACK has reserved flags set")
        if self.version == V5 and reader.more():
            return Connack(reason, bool(flags), self._properties(reader, props.IN_CONNACK))
        # A server that knows only MQTT 3.1.1 refuses an MQTT 5 client with a 3.1.1 return code.
        codes = packets.RETURN_CODES
        return Connack(codes[reason] if reason < len(codes) else reason | reasons.FAILURE, bool(flags))

    def _publish(self, reader: Reader, flags: i64) -> Publish:
        qos, retain = flags >> 1 & 3, flags & 1 == 1
        if qos == 3 or flags >> 1 == 4:  # [MQTT-3.3.1-4], [MQTT-3.3.1-2]
            raise malformed("PUBLISH has QoS 3" if qos else "PUBLISH at QoS 0 is marked as a duplicate")
        topic = self._topic(reader.binary())
        packet_id = _packet_id(reader) if qos else 0
        length = reader.varint() if self.version == V5 else 0
        properties = reader.take(length) if length else None
        message = Message(topic, reader.take(reader.end - reader.at), qos, retain)
        publish = Publish(message, qos, retain, packet_id)
        publish.duplicate = flags >= 8
        if properties is not None:
            try:
                _set_properties(publish, decode_properties(properties, props.IN_PUBLISH))
            except ProtocolError:
                if not self._is_client:
                    raise
                # The broker has forwarded another client's mistake, and would resend it if we closed the connection.
                message.properties = properties
        if not topic and not publish.alias:
            raise ProtocolError(PROTOCOL_ERROR, "PUBLISH has neither a topic nor a topic alias")
        return publish

    def _topic(self, encoded: bytes) -> str:
        """A client often repeats its last topic, which then needs no decoding, checking or hashing."""
        if encoded == self._last_encoded_topic:
            return self._last_topic
        topic = decode_text(encoded)
        if topic:
            check_topic(topic)
        if len(encoded) <= CACHED_TOPIC_BYTES:
            self._last_topic, self._last_encoded_topic = topic, encoded
        return topic

    def _ack(self, reader: Reader, kind: i64) -> Ack:
        ack = Ack(kind, _packet_id(reader))
        if reader.more() and self.version == V5:
            ack.reason = reader.byte()
            if reader.more():
                ack.detail = self._reason_string(reader)
        return ack

    def _reason_string(self, reader: Reader) -> str:
        return self._properties(reader, props.IN_ACK).text(props.REASON_STRING) or ""

    def _subscribe(self, reader: Reader) -> Subscribe:
        subscribe = Subscribe(_packet_id(reader), [])
        identifier = self._properties(reader, props.IN_SUBSCRIBE).number(props.SUBSCRIPTION_IDENTIFIER, 0)
        while reader.more():
            topic_filter, options = reader.text(), reader.byte()
            if options > (63 if self.version == V5 else 2):  # [MQTT-3.8.3-5]
                raise malformed("subscription options have reserved bits set")
            if options & 3 == 3 or options >> 4 == 3:
                raise ProtocolError(PROTOCOL_ERROR, "a subscription's QoS or Retain Handling is 3")
            subscribe.subscriptions.append(
                packets.subscription_from_options(topic_filter, options, identifier)
            )
        if not subscribe.subscriptions:  # [MQTT-3.8.3-2]
            raise ProtocolError(PROTOCOL_ERROR, "SUBSCRIBE has no topic filter")
        return subscribe

    def _unsubscribe(self, reader: Reader) -> Unsubscribe:
        unsubscribe = Unsubscribe(_packet_id(reader), [])
        self._properties(reader, props.IN_UNSUBSCRIBE)
        while reader.more():
            unsubscribe.topic_filters.append(reader.text())
        if not unsubscribe.topic_filters:  # [MQTT-3.10.3-2]
            raise ProtocolError(PROTOCOL_ERROR, "UNSUBSCRIBE has no topic filter")
        return unsubscribe

    def _suback(self, reader: Reader, kind: int) -> Suback:
        packet_id, detail = _packet_id(reader), self._reason_string(reader)
        return Suback(kind, packet_id, list(reader.take(reader.end - reader.at)), detail)

    def _disconnect(self, reader: Reader) -> Disconnect:
        reason = reader.byte() if reader.more() and self.version == V5 else reasons.SUCCESS
        return Disconnect(reason, self._properties(reader, props.IN_DISCONNECT) if reader.more() else None)


def _ends_varint(data: bytes) -> bool:
    return any(byte < 128 for byte in data)


def _packet_id(reader: Reader) -> i64:
    packet_id = reader.u16()
    if not packet_id:  # [MQTT-2.2.1-3]
        raise ProtocolError(PROTOCOL_ERROR, "a packet identifier cannot be 0")
    return packet_id


def _set_properties(publish: Publish, properties: Properties) -> None:
    message = publish.message
    message.properties = _end_to_end_properties(properties)
    message.checked = find_refusal(properties, message.payload) is None
    publish.expiry_s = properties.number(props.MESSAGE_EXPIRY, NO_EXPIRY)
    publish.alias = properties.number(props.TOPIC_ALIAS, 0)
    identifiers = [item for item in properties.items if item[0] == props.SUBSCRIPTION_IDENTIFIER]
    publish.subscription_ids = Properties(identifiers).encode()


def _end_to_end_properties(properties: Properties) -> bytes:
    """Encodes the properties that belong to a message, and not to one hop of it."""
    response_topic = properties.text(props.RESPONSE_TOPIC)
    if response_topic is not None and (not response_topic or has_wildcard(response_topic)):  # [MQTT-3.3.2-14]
        raise ProtocolError(PROTOCOL_ERROR, "a response topic is empty or holds a wildcard")
    per_hop = (props.MESSAGE_EXPIRY, props.TOPIC_ALIAS, props.SUBSCRIPTION_IDENTIFIER, props.WILL_DELAY)
    return Properties([item for item in properties.items if item[0] not in per_hop]).encode()
