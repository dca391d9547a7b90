"""The codec against test vectors derived from the standard. The firmware's codec is tested on the same ones."""

import pytest
from librt.strings import BytesWriter

from host_tests.support import vectors
from host_tests.support.gateway.codec import contents, decode_all
from host_tests.support.gateway.rig import publish_packet, will_of
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, Ack, Connack, Disconnect, Packet, Subscription
from wakepost_gateway.mqtt.properties import Properties
from wakepost_gateway.mqtt.wire import Reader, write_varint

CONNECT_PROPERTIES = Properties(
    [(props.SESSION_EXPIRY, 10), (props.RECEIVE_MAXIMUM, 2), (props.MAXIMUM_PACKET_SIZE, 256)]
)
MESSAGE_PROPERTIES = [
    (props.RESPONSE_TOPIC, "r"),
    (props.CORRELATION_DATA, b"\0\xff"),
    (props.USER_PROPERTY, ("k", "v")),
]
PACKETS = {
    "CONNECT": packets.Connect(
        "d1", True, 10, CONNECT_PROPERTIES, will_of("w", b"x", 1, True, delay_s=30), "u", b"p"
    ),
    "CONNACK": Connack(0),
    "CONNACK_SESSION_PRESENT": Connack(0, True),
    "CONNACK_REFUSED": Connack(0x86, False, Properties([(props.REASON_STRING, "no")])),
    "PUBLISH_UTF8": publish_packet("a/ñ", "21°".encode()),
    "PUBLISH_PROPERTIES": publish_packet("a", qos=2, retain=True, properties=MESSAGE_PROPERTIES, expiry_s=60),
    "PUBLISH_SETTING_ALIAS": publish_packet("tank/level", qos=0, alias=1),
    "PUBLISH_BY_ALIAS": publish_packet("", qos=0, alias=1),
    "PUBREC": Ack(packets.PUBREC, 1),
    "PUBREL": Ack(packets.PUBREL, 1),
    "PUBCOMP": Ack(packets.PUBCOMP, 1),
    "SUBSCRIBE": packets.Subscribe(1, [Subscription("a/#", 2, True, retain_handling=2, identifier=200)]),
    "SUBACK_REFUSED": packets.Suback(packets.SUBACK, 1, [0x87]),
    "UNSUBSCRIBE": packets.Unsubscribe(1, ["a/#"]),
    "PINGREQ": Packet(packets.PINGREQ),
    "PINGRESP": Packet(packets.PINGRESP),
    "DISCONNECT": Disconnect(),
    "DISCONNECT_WITH_WILL": Disconnect(4),
}


@pytest.mark.parametrize("name", [name for name, value in vars(vectors).items() if isinstance(value, bytes)])
def test_each_vector_is_read_and_written(name):
    data, packet = getattr(vectors, name), PACKETS[name]
    assert contents(decode_all(Decoder(0 if name == "CONNECT" else V5), [data])) == contents([packet])
    # After a reason code the encoder writes a Property Length of 0, which the vector omits.
    assert encode(packet) == (b"\xe0\x02\x04\0" if name == "DISCONNECT_WITH_WILL" else data)


@pytest.mark.parametrize(("data", "reason"), vectors.PUBACKS)
def test_puback_is_read_at_every_length(data, reason):
    assert [(ack.packet_id, ack.reason) for ack in decode_all(Decoder(V5), [data])] == [(1, reason)]


@pytest.mark.parametrize(("value", "data"), vectors.VARIABLE_BYTE_INTEGERS)
def test_variable_byte_integers(value, data):
    write_varint(out := BytesWriter(), value)
    assert (out.getvalue(), Reader(data).varint()) == (data, value)
