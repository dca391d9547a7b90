"""Properties of the codec: round trips, any split of the stream, and bytes that are not MQTT at all."""

from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from host_tests.support.gateway.codec import contents, decode_all
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, V311, Message, Publish
from wakepost_gateway.mqtt.properties import Properties
from wakepost_gateway.mqtt.reasons import ProtocolError

QOS, FLAG, U16, U32 = (st.integers(0, maximum) for maximum in (2, 1, 2**16 - 1, 2**32 - 1))
PACKET_ID, VARINT = st.integers(1, 2**16 - 1), st.integers(1, 2**28 - 1)
TEXT = st.text("a/+#$ ñ€\ufeff𪛔", max_size=6)
TOPIC = st.text("a/$ ñ€\ufeff𪛔", min_size=1, max_size=6)
BINARY = st.binary(max_size=8) | st.just(bytes(200))

MESSAGE_PROPERTIES = {
    props.PAYLOAD_FORMAT: FLAG,
    props.CONTENT_TYPE: TEXT,
    props.RESPONSE_TOPIC: TOPIC,
    props.CORRELATION_DATA: BINARY,
}
CONNECTION_PROPERTIES = {
    props.SESSION_EXPIRY: U32,
    props.RECEIVE_MAXIMUM: PACKET_ID,
    props.MAXIMUM_PACKET_SIZE: VARINT,
    props.TOPIC_ALIAS_MAXIMUM: U16,
    props.AUTHENTICATION_METHOD: TEXT,
    props.AUTHENTICATION_DATA: BINARY,
}
DISCONNECT_PROPERTIES = {props.REASON_STRING: TEXT, props.SERVER_REFERENCE: TEXT, props.SESSION_EXPIRY: U32}


def packets_of(version):
    def if_v5(strategy, otherwise):
        return strategy if version == V5 else st.just(otherwise)

    def properties(choices):
        once = st.fixed_dictionaries({}, optional=choices).map(lambda chosen: list(chosen.items()))
        user = st.lists(st.tuples(st.just(props.USER_PROPERTY), st.tuples(TEXT, TEXT)), max_size=2)
        return if_v5(st.builds(list.__add__, user, once), []).map(Properties)

    def publish(message, packet_id, duplicate, expiry_s, alias, identifiers):
        packet = Publish(message, message.qos, message.retain, packet_id if message.qos else 0)
        packet.duplicate, packet.expiry_s, packet.alias = duplicate and message.qos > 0, expiry_s, alias
        packet.subscription_ids = Properties(
            [(props.SUBSCRIPTION_IDENTIFIER, n) for n in identifiers]
        ).encode()
        return packet

    def subscribe(packet_id, filters, identifier):
        return packets.Subscribe(packet_id, [packets.Subscription(*each, identifier) for each in filters])

    flag, expiry, reason = (
        st.booleans(),
        if_v5(U32 | st.just(-1), -1),
        if_v5(st.sampled_from([0, 0x80, 0x97]), 0),
    )
    message = st.builds(
        Message, TOPIC, BINARY, QOS, flag, properties(MESSAGE_PROPERTIES).map(Properties.encode)
    )
    will = st.none() | st.builds(packets.Will, message, if_v5(U32, 0), expiry)
    name = st.none() | TEXT if version == V5 else TEXT
    connect_properties = properties(CONNECTION_PROPERTIES | {props.REQUEST_PROBLEM_INFORMATION: FLAG})
    connack_properties = properties(
        CONNECTION_PROPERTIES
        | DISCONNECT_PROPERTIES
        | {props.MAXIMUM_QOS: FLAG, props.SERVER_KEEP_ALIVE: U16}
    )
    options = st.tuples(TEXT, QOS, if_v5(flag, False), if_v5(flag, False), if_v5(QOS, 0))
    granted, detail = st.lists(st.sampled_from([0, 1, 2, 0x80]), min_size=1), if_v5(TEXT, "")
    return st.one_of(
        st.builds(packets.Connect, TEXT, flag, U16, connect_properties, will, name, st.none() | BINARY),
        st.builds(packets.Connack, st.sampled_from(packets.RETURN_CODES), flag, connack_properties),
        st.builds(
            publish, message, PACKET_ID, flag, expiry, if_v5(U16, 0), if_v5(st.lists(VARINT, max_size=2), [])
        ),
        st.builds(packets.Ack, st.integers(packets.PUBACK, packets.PUBCOMP), PACKET_ID, reason, detail),
        st.builds(subscribe, PACKET_ID, st.lists(options, min_size=1, max_size=3), if_v5(VARINT, 0)),
        st.builds(packets.Unsubscribe, PACKET_ID, st.lists(TEXT, min_size=1, max_size=3)),
        st.builds(packets.Suback, st.just(packets.SUBACK), PACKET_ID, granted, detail),
        st.builds(packets.Suback, st.just(packets.UNSUBACK), PACKET_ID, if_v5(granted, []), detail),
        st.builds(packets.Packet, st.sampled_from([packets.PINGREQ, packets.PINGRESP])),
        st.builds(packets.Disconnect, reason, properties(DISCONNECT_PROPERTIES)),
    )


def streams_of(version):
    """Draws a protocol version, the decoder's initial version, and packets. Only the first may be a CONNECT."""

    def stream(drawn):
        sent = [drawn[0], *[packet for packet in drawn[1:] if packet.kind != packets.CONNECT]]
        return version, 0 if drawn[0].kind == packets.CONNECT else version, sent

    return st.lists(packets_of(version), min_size=1, max_size=4).map(stream)


STREAMS = streams_of(V5) | streams_of(V311)
OFFSETS = st.integers(0, 10_000)


@given(STREAMS, st.lists(OFFSETS, max_size=5))
@settings(max_examples=300)
def test_packets_round_trip_however_the_stream_is_split(stream, cuts):
    version, initial_version, sent = stream
    data = b"".join(encode(packet, version) for packet in sent)
    for ends in (sorted(cut % len(data) for cut in cuts), range(len(data))):
        reads = [data[start:end] for start, end in pairwise([0, *ends, len(data)])]
        assert contents(decode_all(Decoder(initial_version), reads)) == contents(sent)


@given(STREAMS, st.lists(st.tuples(OFFSETS, st.integers(0, 255)), min_size=1, max_size=3))
@settings(max_examples=200)
def test_damaged_packets_raise_nothing_but_protocol_errors(stream, damage):
    version, initial_version, sent = stream
    data = bytearray(b"".join(encode(packet, version) for packet in sent))
    for offset, byte in damage:
        data[offset % len(data)] = byte
    with suppress(ProtocolError):
        assert len(decode_all(Decoder(initial_version), [bytes(data)])) <= len(data) // 2


@given(st.sampled_from([0, V311, V5]), st.integers(0, 255), st.binary(max_size=40))
@settings(max_examples=500)
def test_arbitrary_bytes_make_one_packet_or_a_protocol_error(version, first, body):
    with suppress(ProtocolError):
        assert len(decode_all(Decoder(version), [bytes([first, len(body)]) + body])) == 1


@pytest.mark.parametrize(
    ("length", "encoded"),
    [
        (127, "7F"),
        (128, "8001"),
        (16_383, "FF7F"),
        (16_384, "808001"),
        (2_097_151, "FFFF7F"),
        (2_097_152, "80808001"),
    ],
)
def test_the_remaining_length_changes_size_where_the_standard_says(length, encoded):
    payload = bytes(length - 4)
    data = encode(Publish(Message("t", payload), 0, False))
    assert data.startswith(bytes.fromhex(f"30 {encoded} 0001 74 00"))
    reads = [data[start : start + 1000] for start in range(0, len(data), 1000)]
    assert [each.message.payload for each in decode_all(Decoder(V5), reads)] == [payload]


@pytest.mark.parametrize(
    "data", ["40 02 0001", "40 03 0001 00", "40 04 0001 00 00", "E0 00", "E0 01 00", "E0 02 00 00"]
)
def test_a_trailing_reason_code_and_property_length_may_be_left_out(data):
    assert [packet.reason for packet in decode_all(Decoder(V5), [bytes.fromhex(data)])] == [0]
