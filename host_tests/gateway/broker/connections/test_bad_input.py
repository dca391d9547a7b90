"""A malformed packet closes that one connection, with the reason code that the standard gives (section 4.13)."""

import pytest

from host_tests.support.gateway.rig import will_of
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import V5, V311


def packet(text):
    """Builds a packet from its first byte and its body, given in hex, by inserting the Remaining Length."""
    data = bytes.fromhex(text)
    return bytes([data[0], len(data) - 1]) + data[1:]


AFTER_CONNECT = {
    "reserved type 0": ("00", 0x81),
    "a second CONNECT": ("10 0004 4D515454 05 02 0000 00 0001 61", 0x82),
    "CONNACK": ("20 00 00 00", 0x82),
    "SUBACK": ("90 0001 00 00", 0x82),
    "UNSUBACK": ("B0 0001 00 00", 0x82),
    "PINGRESP": ("D0", 0x82),
    "AUTH with no method": ("F0", 0x82),
    "QoS 3": ("36 0001 74 0001 00", 0x81),
    "DUP at QoS 0": ("38 0001 74 00", 0x81),
    "packet identifier 0": ("32 0001 74 0000 00", 0x82),
    "a topic past the end": ("30 0009 74", 0x81),
    "an empty topic": ("30 0000 00", 0x82),
    "+ in a topic": ("30 0003 612F2B 00", 0x90),
    "# in a topic": ("30 0001 23 00", 0x90),
    "a null in a topic": ("30 0002 6100 00", 0x81),
    "a surrogate in a topic": ("30 0003 EDA080 00", 0x81),
    "overlong UTF-8": ("30 0002 C080 00", 0x81),
    "properties past the end": ("30 0001 74 05 0101", 0x81),
    "an unknown property": ("30 0001 74 02 7F00", 0x81),
    "another packet's property": ("30 0001 74 03 210001", 0x81),
    "a property twice": ("30 0001 74 04 0101 0101", 0x82),
    "payload format 2": ("30 0001 74 02 0102", 0x82),
    "half a user property": ("30 0001 74 04 26 0001 61", 0x81),
    "a wildcard response topic": ("30 0001 74 04 08 0001 23", 0x82),
    "a subscription identifier in PUBLISH": ("30 0001 74 02 0B01", 0x82),
    "topic alias 0": ("30 0001 74 03 230000", 0x94),
    "a topic alias over the maximum": ("30 0001 74 03 23FFFF", 0x94),
    "a topic alias that was never set": ("30 0000 03 230001", 0x82),
    "PUBACK cut short": ("40 00", 0x81),
    "PUBACK with flags": ("42 0001", 0x81),
    "PUBACK with bytes left over": ("40 0001 00 00 00", 0x81),
    "PUBREL without its flag": ("60 0001", 0x81),
    "SUBSCRIBE without its flag": ("80 0001 00 0001 74 00", 0x81),
    "SUBSCRIBE to nothing": ("82 0001 00", 0x82),
    "SUBSCRIBE with no options": ("82 0001 00 0001 74", 0x81),
    "SUBSCRIBE at QoS 3": ("82 0001 00 0001 74 03", 0x82),
    "Retain Handling 3": ("82 0001 00 0001 74 30", 0x82),
    "reserved subscription options": ("82 0001 00 0001 74 40", 0x81),
    "subscription identifier 0": ("82 0001 02 0B00 0001 74 00", 0x82),
    "two subscription identifiers": ("82 0001 04 0B01 0B02 0001 74 00", 0x82),
    "an empty filter": ("82 0001 00 0000 00", 0x8F),
    "# before the last level": ("82 0001 00 0003 232F61 00", 0x8F),
    "+ inside a level": ("82 0001 00 0002 612B 00", 0x8F),
    "a share with no name": ("82 0001 00 0009 2473686172652F2F74 00", 0x8F),
    "a share with no filter": ("82 0001 00 0008 2473686172652F67 00", 0x8F),
    "No Local on a share": ("82 0001 00 000A 2473686172652F672F74 04", 0x82),
    "UNSUBSCRIBE without its flag": ("A0 0001 00 0001 74", 0x81),
    "UNSUBSCRIBE from nothing": ("A2 0001 00", 0x82),
    "UNSUBSCRIBE from an empty filter": ("A2 0001 00 0000", 0x8F),
    "PINGREQ with flags": ("C1", 0x81),
    "PINGREQ with a body": ("C0 00", 0x81),
    "DISCONNECT with flags": ("E2", 0x81),
    "DISCONNECT with a late session expiry": ("E0 00 05 1100000001", 0x82),
}
AFTER_CONNECT_311 = {
    "a second CONNECT": "10 0004 4D515454 04 02 0000 0001 61",
    "reserved type 15": "F0",
    "an empty topic": "30 0000",
    "# in a topic": "30 0001 23",
    "PUBACK with a reason code": "40 0001 00",
    "the subscription options of MQTT 5": "82 0001 0001 74 04",
    "SUBSCRIBE at QoS 3": "82 0001 0001 74 03",
    "an invalid filter": "82 0001 0002 6123 00",
    "DISCONNECT with a reason code": "E0 00",
}
CONNECTS = {
    "the reserved flag": (V5, "05 03 0000 00 0001 61", 0x81),
    "will QoS 3": (V5, "05 1E 0000 00 0001 61 00 0001 74 0000", 0x81),
    "will QoS with no will": (V5, "05 0A 0000 00 0001 61", 0x81),
    "will retain with no will": (V5, "05 22 0000 00 0001 61", 0x81),
    "a will that is missing": (V5, "05 06 0000 00 0001 61", 0x81),
    "a wildcard will": (V5, "05 06 0000 00 0001 61 00 0001 23 0000", 0x90),
    "a user name that is missing": (V5, "05 82 0000 00 0001 61", 0x81),
    "a user name with no flag": (V5, "05 02 0000 00 0001 61 0001 75", 0x81),
    "an identifier that is not UTF-8": (V5, "05 02 0000 00 0001 FF", 0x81),
    "Receive Maximum 0": (V5, "05 02 0000 03 210000 0001 61", 0x82),
    "Maximum Packet Size 0": (V5, "05 02 0000 05 2700000000 0001 61", 0x82),
    "Request Problem Information 2": (V5, "05 02 0000 02 1702 0001 61", 0x82),
    "the reserved flag in 3.1.1": (V311, "04 03 0000 0001 61", None),
    "a password with no user name in 3.1.1": (V311, "04 42 0000 0001 61 0001 70", None),
}


def assert_only_sender_is_closed(rig, version, data):
    bystander = rig.subscriber("#")
    client = rig.connect("sender", version, will=will_of("will"))
    client.send(data + packet("30 0001 74 00"))
    assert client.closed and not bystander.closed
    assert bystander.payloads() == [b"gone"]
    assert [event.client for event in rig.logged("disconnect")] == ["sender"]
    return client


@pytest.mark.parametrize(("text", "reason"), AFTER_CONNECT.values(), ids=AFTER_CONNECT)
def test_a_bad_packet_gets_a_disconnect_with_a_reason_string(rig, text, reason):
    (disconnect,) = assert_only_sender_is_closed(rig, V5, packet(text)).inbox
    assert disconnect.reason == reason
    assert disconnect.properties.text(props.REASON_STRING)


@pytest.mark.parametrize("text", AFTER_CONNECT_311.values(), ids=AFTER_CONNECT_311)
def test_in_311_a_bad_packet_closes_the_connection_with_no_reply(rig, text):
    assert assert_only_sender_is_closed(rig, V311, packet(text)).inbox == []


@pytest.mark.parametrize("length", ["FF FF FF FF 01", "80 00"], ids=["five bytes", "padded"])
def test_a_bad_remaining_length_is_malformed(rig, length):
    assert assert_only_sender_is_closed(rig, V5, bytes.fromhex("C0" + length)).close_reason == 0x81


@pytest.mark.parametrize(("version", "text", "reason"), CONNECTS.values(), ids=CONNECTS)
def test_a_bad_connect_is_refused_and_takes_over_no_session(rig, version, text, reason):
    existing, client = rig.connect("a"), rig.open(version)
    client.send(packet("10 0004 4D515454" + text))
    assert client.closed and not existing.closed
    assert client.close_reason == reason


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01\x02\x00",
        packet("C0"),
        packet("10 0002 686A 05 02 0000 00 0000"),
    ],
    ids=["HTTP", "TLS", "PINGREQ", "another protocol name"],
)
def test_a_connection_that_does_not_start_with_connect_is_closed_with_no_reply(rig, data):
    client = rig.open()
    client.send(data)
    assert client.closed and not client.inbox


def test_a_message_sent_before_a_bad_packet_is_still_acknowledged(rig):
    subscriber, client = rig.subscriber("t", expiry_s=60), rig.connect("a")
    client.send(packet("32 0001 74 0007 00 21") + packet("00"))
    assert [answer.reason for answer in client.inbox] == [0, 0x81]
    assert subscriber.payloads() == [b"!"]
