"""Nothing that one client sends may disconnect or stall another."""

import pytest

from host_tests.support.gateway.cloud import World, topic
from host_tests.support.gateway.rig import Rig, publish_packet, will_of
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt.packets import Ack, Disconnect
from wakepost_gateway.mqtt.properties import (
    CONTENT_TYPE,
    PAYLOAD_FORMAT,
    RESPONSE_TOPIC,
    USER_PROPERTY,
    decode_properties,
)

REFUSED = reasons.IMPLEMENTATION_SPECIFIC_ERROR
POISON = [
    ((USER_PROPERTY, ("fw", "1.0\n")), REFUSED),
    ((USER_PROPERTY, ("\x7f", "")), REFUSED),
    ((USER_PROPERTY, ("fw", "\ufeff1.0")), REFUSED),
    ((CONTENT_TYPE, "text/plain\x85"), REFUSED),
    ((RESPONSE_TOPIC, "a/\uffff"), REFUSED),
    ((RESPONSE_TOPIC, "/" * 300), REFUSED),
    ((PAYLOAD_FORMAT, 1), reasons.PAYLOAD_FORMAT_INVALID),
]


@pytest.mark.parametrize(("item", "reason"), POISON)
def test_a_message_or_will_that_would_disconnect_a_subscriber_is_refused(item, reason):
    rig = Rig()
    subscriber, client = rig.subscriber("#"), rig.connect("client")
    assert client.publish("t", b"\xff", 1, True, [item]).reason == reason
    client.publish("t", b"\xff", 0, True, [item])
    assert rig.connect("other", will=will_of("t", b"\xff", properties=[item])).close_reason == reason
    assert (subscriber.receive(), rig.broker.retained.get("t"), client.closed) == ([], None, False)


def test_poison_that_is_already_stored_is_delivered_with_its_characters_escaped():
    world = World(reachable=False)
    rig, marked = world.gateway, [(USER_PROPERTY, ("fw", "1.0@")), (PAYLOAD_FORMAT, 1)]
    rig.subscriber("#", 1, "away", expiry_s=600).disconnect()
    rig.connect("dying", will=will_of("will", b"@@", properties=marked))
    for name in "retained", topic("telemetry"), topic("state"), topic("command"):
        rig.publish(name, b"@@", retain=name == "retained", properties=marked)
    stored = {key: data for batch in rig.commits for key, data in batch.changes.items()}
    # The same records, as a version without the check could have stored them.
    rig.replace_database(
        {
            key: data.replace(b"1.0@", b"1.0\n").replace(b"\2@@", b"\2\xff\xff")
            for key, data in stored.items()
            if data
        }
    )
    world.restart()
    world.drain()
    readers = [
        rig.connect("away", expiry_s=600),
        rig.subscriber("retained"),
        rig.subscriber(topic("command"), 1, "d1"),
    ]
    messages = [each.message for reader in readers for each in reader.receive()]
    messages += [each for each in world.received if "/d1/" in each.topic]
    assert len(messages) == 5 + 1 + 1 + 2
    for message in messages:
        properties = decode_properties(message.properties)
        assert (message.payload, properties.get(PAYLOAD_FORMAT)) == (b"\xff\xff", None)
        assert properties.user() == [("fw", "1.0\\n")]


def test_text_that_is_merely_unusual_is_forwarded():
    rig = Rig()
    subscriber = rig.subscriber("#")
    items = [(USER_PROPERTY, ("", "20\xa0°C \u200d\U0001f321")), (PAYLOAD_FORMAT, 1), (CONTENT_TYPE, "")]
    rig.publish("t", "\ufeff\0°\n".encode(), properties=items)
    assert (
        subscriber.receive()[0].message.properties == publish_packet("t", properties=items).message.properties
    )


@pytest.mark.parametrize(
    "items",
    [
        [POISON[0][0]],
        [(RESPONSE_TOPIC, "a/#")],
        [(RESPONSE_TOPIC, "")],
        [(PAYLOAD_FORMAT, 2)],
        [(CONTENT_TYPE, "a"), (CONTENT_TYPE, "b")],
        [(USER_PROPERTY, ("a", "b"))] * 1001,
    ],
)
def test_poison_from_the_cloud_is_set_aside_and_the_bridge_stays_connected(items):
    world = World()
    world.drain()
    subscriber = world.gateway.subscriber(topic("config"))
    world.connection.answer(publish_packet(topic("config"), b"bad", 1, 7, properties=items))
    world.connection.answer(publish_packet(topic("config"), b"good", 1, 8))
    world.run(1)
    world.bridge.refused.retry(None)
    assert (subscriber.payloads(), world.status.refused, len(world.connections)) == ([b"good"], 1, 1)
    assert [each.packet_id for each in world.sent(packets.PUBACK)][-2:] == [7, 8]


def test_a_response_topic_that_remapping_would_make_too_long_does_not_stop_the_bridge():
    world = World('remap = { "acme/izmir" = "a/longer/prefix" }')
    longest = topic("command", "x" * (65_535 - len(topic("command", ""))))
    world.publish([(topic("telemetry"), b"x")], properties=[(RESPONSE_TOPIC, longest)])
    world.drain()
    assert world.payloads("telemetry") == [b"x"]


def test_a_message_from_the_cloud_whose_topic_remapping_makes_too_long_is_set_aside():
    world = World('remap = { "acme/izmir" = "a" }')
    world.drain()
    subscriber = world.gateway.subscriber("acme/#")
    world.connection.answer(publish_packet(f"a/{'x' * 65_526}/config"))
    world.run(1)
    assert (world.status.refused, subscriber.closed, len(world.connections)) == (1, False, 1)


@pytest.mark.parametrize(
    "packet",
    [
        Ack(packets.PUBACK, 1, 0x01),
        Ack(packets.PUBACK, 1, reasons.PACKET_IDENTIFIER_NOT_FOUND),
        Ack(packets.PUBREC, 1, 0xFF),
        Ack(packets.PUBREL, 1, reasons.NO_MATCHING_SUBSCRIBERS),
        Ack(packets.PUBCOMP, 1, reasons.UNSPECIFIED_ERROR),
        Disconnect(0x01),
    ],
)
def test_a_reason_code_that_does_not_exist_is_a_protocol_error_and_settles_nothing(packet):
    rig = Rig()
    client = rig.subscriber("t", 1, "client", expiry_s=60)
    rig.publish("t", b"kept")
    client.send(packet)
    assert client.close_reason == reasons.PROTOCOL_ERROR
    assert rig.connect("client", expiry_s=60).payloads() == [b"kept"]


@pytest.mark.parametrize(("reason", "refused"), [(0x01, 0), (0xFF, 1)])
def test_the_bridge_takes_any_reason_code_from_the_cloud(reason, refused):
    world = World()
    world.refuse(reason, lambda message: True)
    world.publish([(topic("telemetry"), b"x")])
    world.drain()
    assert (world.status.refused, len(world.connections)) == (refused, 1)
