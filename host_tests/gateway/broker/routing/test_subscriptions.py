"""Who gets a message, and in what form (sections 3.3, 3.8 to 3.11, and 4.7)."""

import pytest

from host_tests.support.gateway.rig import Rig, publish_packet
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, V311, Subscribe, Subscription, Unsubscribe
from wakepost_gateway.mqtt.properties import decode_properties

FORWARDED_PROPERTIES = [
    (props.USER_PROPERTY, ("z", "1")),
    (props.PAYLOAD_FORMAT, 1),
    (props.USER_PROPERTY, ("a", "°")),
    (props.CONTENT_TYPE, "application/json"),
    (props.RESPONSE_TOPIC, "answers/ñ"),
    (props.CORRELATION_DATA, bytes(range(256))),
    (props.USER_PROPERTY, ("z", "1")),
]


def identifiers(publish):
    return sorted(value for _, value in decode_properties(publish.subscription_ids).items)


@pytest.mark.parametrize("sender_version", [V5, V311])
@pytest.mark.parametrize("granted", [0, 1, 2])
def test_a_message_arrives_at_the_lower_qos_in_either_version(rig, version, sender_version, granted):
    client, sender = rig.connect("a", version), rig.connect("b", sender_version)
    assert client.subscribe("t/+", granted) == granted
    for qos in (0, 1, 2):
        sender.publish("t/ñ°", b"\0\xff", qos)
    received = [(each.topic, each.message.payload, each.qos) for each in client.receive()]
    assert received == [("t/ñ°", b"\0\xff", min(qos, granted)) for qos in (0, 1, 2)]


@pytest.mark.parametrize("qos", [1, 2])
def test_the_acknowledgement_says_when_nobody_subscribes(rig, qos):
    assert rig.publish("t", qos=qos).reason == 0x10
    rig.subscriber("t")
    assert rig.publish("t", qos=qos).reason == 0


def test_suback_and_unsuback_answer_each_filter_in_order(rig):
    client = rig.connect("a")
    client.send(Subscribe(7, [Subscription("a", 2), Subscription("/" * 5000, 1), Subscription("b", 0)]))
    client.send(Unsubscribe(8, ["b", "never", "a"]))
    answers = [(each.packet_id, each.reasons) for each in client.take()]
    assert answers == [(7, [2, 0x8F, 0]), (8, [0, 0x11, 0])]


def test_unsubscribing_takes_the_exact_filter_and_outlasts_a_power_cut(rig, version):
    client = rig.subscriber("t/+", 1, "a", version=version, expiry_s=60)
    client.subscribe("u")
    client.send(Unsubscribe(1, ["t/#", "u"]))
    assert client.take(packets.UNSUBACK)
    rig.cut_power()
    rig.publish("t/1", b"kept")
    rig.publish("u", b"dropped")
    assert rig.connect("a", version, expiry_s=60).payloads() == [b"kept"]


def test_a_delivery_that_has_begun_is_completed_after_unsubscribing(rig):
    client = rig.subscriber("t", 2, "a", expiry_s=60)
    rig.publish("t", qos=2)
    client.send(Unsubscribe(1, ["t"]))
    assert rig.connect("a", expiry_s=60).payloads() == [b"x"]


def test_subscribing_again_replaces_the_subscription(rig):
    client = rig.connect("a")
    client.subscribe("t", 2, identifier=1)
    rig.publish("t", qos=2)
    client.subscribe("t", 0)
    rig.publish("t", qos=2)
    assert [(each.qos, identifiers(each)) for each in client.receive()] == [(2, [1]), (0, [])]


def test_overlapping_subscriptions_give_one_copy_at_the_highest_qos_with_every_identifier(rig):
    client = rig.connect("a")
    client.subscribe("a/#", 0, identifier=268_435_455)
    client.subscribe("a/+", 2, identifier=5)
    client.subscribe("+/b", 1)
    client.subscribe("other", 1, identifier=6)
    rig.publish("a/b", qos=2)
    assert [(each.qos, identifiers(each)) for each in client.receive()] == [(2, [5, 268_435_455])]


def test_a_subscriptions_options_outlast_a_power_cut(rig):
    rig.connect("a", expiry_s=60).subscribe("t", 1, no_local=True, retain_as_published=True, identifier=4)
    rig.cut_power()
    client = rig.connect("a", expiry_s=60)
    client.publish("t", b"own")
    rig.publish("t", qos=2, retain=True)
    assert [(each.qos, each.retain, identifiers(each)) for each in client.receive()] == [(1, True, [4])]


def test_no_local_withholds_only_ones_own_messages_and_only_for_that_subscription(rig):
    client = rig.connect("a")
    client.subscribe("t/#", 2, no_local=True, identifier=1)
    client.subscribe("t/both", 0, identifier=2)
    client.publish("t/one", b"own")
    client.publish("t/both", b"own, by the other subscription")
    rig.publish("t/one", b"another's")
    assert [(each.message.payload, each.qos, identifiers(each)) for each in client.receive()] == [
        (b"own, by the other subscription", 0, [2]),
        (b"another's", 1, [1]),
    ]


def test_a_leading_wildcard_does_not_match_a_dollar_topic(rig):
    wildcard, exact = rig.subscriber("#"), rig.subscriber("$app/#")
    wildcard.subscribe("+/t")
    rig.publish("$app/t", retain=True)
    assert exact.payloads() == [b"x"]
    assert wildcard.payloads() == rig.subscriber("#").payloads() == []


@pytest.mark.parametrize("topic", ["$SYS/broker/uptime", "$SYS", "$share/group/t"])
def test_publishing_under_sys_or_share_is_refused(rig, topic):
    assert rig.publish(topic).reason == 0x87


@pytest.mark.parametrize("character", ["\x01", "\n", "\x7f", "\x9f", "\ufdd0", "\uffff"])
def test_a_topic_that_would_disconnect_strict_subscribers_is_refused(rig, character):
    subscriber = rig.subscriber("#")
    assert rig.publish(f"t/{character}").reason == 0x90
    assert subscriber.payloads() == []


def test_topics_are_not_normalised(rig):
    client = rig.subscriber("\u00f1/a")
    for other in ("n\u0303/a", "\u00d1/a", "\ufeff\u00f1/a", "\u00f1/a/", "\u00f1//a", "\u00f1/a "):
        assert rig.publish(other).reason == 0x10
    assert client.payloads() == []


def test_properties_are_passed_on_intact_whether_live_queued_or_retained(rig):
    live = rig.subscriber("t")
    rig.subscriber("t", 1, "away", expiry_s=60).disconnect()
    rig.publish("t", retain=True, properties=FORWARDED_PROPERTIES)
    rig.crash()
    for client in (live, rig.connect("away", expiry_s=60), rig.subscriber("t")):
        (publish,) = client.take(packets.PUBLISH)
        assert decode_properties(publish.message.properties).items == FORWARDED_PROPERTIES


def test_a_queued_message_expires_and_the_rest_carry_the_time_that_is_left(rig):
    rig.subscriber("t", 2, "a", expiry_s=600).disconnect()
    for qos, expiry_s in [(1, 10), (2, 10), (1, 100), (2, 0xFFFF_FFFF), (1, -1)]:
        rig.publish("t", qos=qos, expiry_s=expiry_s)
    rig.wait(10)
    rig.crash(20)
    assert [each.expiry_s for each in rig.connect("a", expiry_s=600).receive()] == [70, 0xFFFF_FFFF - 30, -1]
    assert "expired" in rig.logged("drop")[0].text


def test_a_qos_2_message_that_has_been_sent_no_longer_expires(rig):
    rig.subscriber("t", 2, "a", expiry_s=600)
    rig.publish("t", qos=2, expiry_s=5)
    rig.wait(10)
    assert rig.connect("a", expiry_s=600).payloads() == [b"x"]


def test_a_clients_aliases_can_be_set_used_and_moved(rig):
    subscriber, client = rig.subscriber("#"), rig.connect("a")
    for topic, alias in [("one", 1), ("two", 64), ("", 1), ("three", 1), ("", 1), ("", 64)]:
        client.send(publish_packet(topic, qos=0, alias=alias))
    received = [(each.topic, each.alias) for each in subscriber.receive()]
    assert received == [(topic, 0) for topic in ("one", "two", "one", "three", "three", "two")]


def test_a_clients_aliases_end_with_its_connection(rig):
    rig.connect("a", expiry_s=60).send(publish_packet("topic", alias=1))
    client = rig.connect("a", expiry_s=60)
    client.send(publish_packet("", alias=1))
    assert client.close_reason == 0x82


def test_the_broker_uses_as_many_aliases_as_the_client_allows(rig):
    client = rig.subscriber("#", properties=[(props.TOPIC_ALIAS_MAXIMUM, 1)])
    for topic in ("first", "second", "first", "second"):
        rig.publish(topic)
    received = [(each.topic, each.alias) for each in client.receive()]
    assert received == [("first", 1), ("second", 0), ("", 1), ("second", 0)]


def test_a_resend_does_not_use_the_previous_connections_alias(rig):
    rig.subscriber("topic", 1, "a", expiry_s=60, properties=[(props.TOPIC_ALIAS_MAXIMUM, 5)])
    rig.publish("topic")
    rig.publish("topic")
    assert [(each.topic, each.alias) for each in rig.connect("a", expiry_s=60).receive()] == [
        ("topic", 0)
    ] * 2


def test_no_alias_is_assigned_by_a_message_too_large_to_send(rig):
    properties = [(props.TOPIC_ALIAS_MAXIMUM, 5), (props.MAXIMUM_PACKET_SIZE, 100)]
    client = rig.subscriber("topic", properties=properties)
    rig.publish("topic", bytes(100))
    rig.publish("topic")
    assert [each.topic for each in client.receive()] == ["topic"]


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_message_over_the_clients_packet_size_is_dropped_for_it_alone(rig, qos):
    limit = len(encode(publish_packet("t", bytes(50), qos)))
    properties = [(props.MAXIMUM_PACKET_SIZE, limit), (props.RECEIVE_MAXIMUM, 1)]
    small, large = rig.subscriber("t", 2, "small", properties=properties), rig.subscriber("t")
    for size in (51, 50):
        rig.publish("t", bytes(size), qos)
    assert small.payloads() == [bytes(50)]
    assert large.payloads() == [bytes(51), bytes(50)]
    assert [(event.client, event.reason) for event in rig.logged("drop")] == [("small", 0x95)]


@pytest.mark.parametrize(
    ("properties", "explained"),
    [
        ([], True),
        ([(props.REQUEST_PROBLEM_INFORMATION, 0)], False),
        ([(props.MAXIMUM_PACKET_SIZE, 20)], False),
    ],
    ids=["by default", "unless declined", "unless too large"],
)
def test_a_refusal_has_a_reason_string(rig, properties, explained):
    client = rig.connect("a", properties=properties)
    client.send(publish_packet("$SYS/x", qos=1), publish_packet("$SYS/x", qos=2, packet_id=2))
    client.send(Subscribe(3, [Subscription("/" * 5000)]))
    assert [bool(answer.detail) for answer in client.take()] == [explained] * 3


def test_more_topics_than_the_cache_of_routes_holds_are_all_delivered():
    rig = Rig('[limits]\nmemory = "32 MB"')
    everything, one = rig.subscriber("t/#", 0), rig.subscriber("t/3999", 0)
    sender, memory = rig.connect("sender"), rig.core.services.memory
    topics = [f"t/{number}" for number in range(4000)]
    for _ in range(2):
        sender.send(*[publish_packet(topic, b"x", 0) for topic in topics])
        assert [each.topic for each in everything.receive()] == topics
        assert one.payloads() == [b"x"]
        assert memory.routes == pytest.approx(memory.cache_limit, abs=1000)
