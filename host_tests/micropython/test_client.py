"""The client's cases on both interpreters, and its codec against the gateway's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from host_tests.micropython import broker_cases, client_cases
from host_tests.support import vectors
from host_tests.support.board.micropython import call, cases
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5
from wakepost_node.mqtt.codec import MQTTError

INTERPRETERS = {"cpython": lambda case, *arguments: case(*arguments), "micropython": call}
TEXT = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=8).map(str.encode)


def decode(data):
    decoder = Decoder(V5 if data[0] != 0x10 else 0)
    decoder.feed(data)
    return decoder.next()


@pytest.mark.parametrize("interpreter", INTERPRETERS)
@pytest.mark.parametrize("case", cases(client_cases))
def test_against_a_script(case, interpreter):
    INTERPRETERS[interpreter](case)


@pytest.mark.parametrize("interpreter", INTERPRETERS)
@pytest.mark.parametrize("case", cases(broker_cases))
def test_against_a_broker(case, interpreter, broker):
    INTERPRETERS[interpreter](case, broker.port)


@pytest.mark.parametrize("name", [name for name in vars(vectors) if isinstance(vars(vectors)[name], bytes)])
def test_the_gateways_codec_agrees_with_the_same_vectors(name):
    vector = getattr(vectors, name)
    # A DISCONNECT may spell out that it has no properties.
    assert encode(decode(vector)) in (vector, b"\xe0\x02" + vector[2:] + b"\0")


@given(
    TEXT,
    st.binary(max_size=110),
    st.integers(0, 2),
    st.booleans(),
    st.fixed_dictionaries(
        {},
        optional={
            0x02: st.integers(0, 2**32 - 1),
            0x08: TEXT,
            0x09: st.binary(max_size=8),
            0x26: st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=1),
        },
    ),
)
def test_each_codec_reads_what_the_other_writes(topic, payload, qos, retain, properties):
    client = client_cases.connected()
    client.publish(topic, payload, qos, retain, properties)
    packet = decode(client.written())
    assert (packet.topic.encode(), packet.message.payload, packet.qos) == (topic, payload, qos)
    [back] = client.receive(encode(packet))
    assert (back.topic, back.payload, back.qos, back.retain) == (topic, payload, qos, retain)
    assert back.properties == properties


@given(st.sampled_from([0x20, 0x30, 0x32, 0x34, 0x40, 0x50, 0x62, 0x90, 0xE0]), st.binary(max_size=12))
def test_any_packet_is_either_taken_or_refused_with_a_reason_code(header, body):
    client = client_cases.connected()
    try:
        client.receive(bytes((header, len(body))) + body)
    except MQTTError as error:
        assert error.args[0] in (0x81, 0x82, 0x94) or header == 0xE0
    else:
        assert client.idle()
