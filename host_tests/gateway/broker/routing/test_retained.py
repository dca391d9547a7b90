"""Retained messages (section 3.3.1.3)."""

import pytest

from host_tests.support.gateway.rig import publish_packet
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import Subscribe, Subscription


def test_a_late_subscriber_gets_the_last_retained_message(rig, version):
    rig.publish("t", b"old", retain=True)
    rig.publish("t", b"new", retain=True)
    rig.publish("t", b"not retained")
    received = rig.subscriber("t", version=version).receive()
    assert [(each.message.payload, each.retain) for each in received] == [(b"new", True)]


def test_an_empty_payload_is_forwarded_and_permanently_deletes_the_retained_message(rig):
    rig.publish("t", retain=True)
    rig.publish("t/below", b"kept", retain=True)
    live = rig.subscriber("t")
    rig.publish("t", b"", retain=True)
    assert live.payloads() == [b"x", b""]
    assert rig.subscriber("#").payloads() == [b"kept"]
    rig.cut_power()
    assert rig.subscriber("#").payloads() == [b"kept"]


@pytest.mark.parametrize("granted", [0, 1, 2])
def test_a_wildcard_gets_each_match_at_the_lower_qos(rig, granted):
    for qos in (0, 1, 2):
        rig.publish(f"t/{qos}", qos=qos, retain=True)
    rig.publish("t/too/deep", retain=True)
    received = {each.topic: each.qos for each in rig.subscriber("t/+", granted).receive()}
    assert received == {f"t/{qos}": min(qos, granted) for qos in (0, 1, 2)}


def test_a_retained_message_follows_suback_and_carries_the_identifier(rig):
    rig.publish("t", retain=True)
    client = rig.connect("a")
    client.send(Subscribe(1, [Subscription("t", identifier=3)]))
    suback, publish = client.take()
    assert (suback.reasons, publish.subscription_ids) == ([0], b"\x0b\x03")


@pytest.mark.parametrize(("handling", "counts"), [(0, [1, 1]), (1, [1, 0]), (2, [0, 0])])
def test_retain_handling_decides_for_a_first_and_a_repeated_subscription(rig, handling, counts):
    rig.publish("t", retain=True)
    client = rig.connect("a")
    for count in counts:
        client.subscribe("t", retain_handling=handling)
        assert len(client.receive()) == count


@pytest.mark.parametrize("as_published", [False, True])
def test_a_live_message_keeps_its_flag_only_with_retain_as_published(rig, as_published):
    client = rig.connect("a")
    client.subscribe("t", retain_as_published=as_published)
    rig.publish("t", retain=True)
    rig.publish("t")
    assert [each.retain for each in client.receive()] == [as_published, False]


def test_resuming_a_session_sends_no_retained_message_again(rig):
    rig.publish("t", retain=True)
    assert rig.subscriber("t", 1, "a", expiry_s=60).payloads() == [b"x"]
    rig.wait(1)
    rig.crash()
    assert rig.connect("a", expiry_s=60).payloads() == []


def test_a_retained_message_counts_down_and_expires_across_a_restart(rig):
    rig.publish("t", retain=True, expiry_s=100)
    rig.crash(40)
    assert [each.expiry_s for each in rig.subscriber("t").receive()] == [60]
    rig.crash(61)
    assert rig.subscriber("t").payloads() == []


def test_a_replacement_does_not_inherit_the_old_expiry(rig):
    rig.publish("t", retain=True, expiry_s=10)
    rig.publish("t", b"for ever", retain=True)
    rig.wait(20)
    assert rig.subscriber("t").payloads() == [b"for ever"]


@pytest.mark.parametrize("qos", [0, 1])
def test_thousands_of_retained_messages_all_arrive(rig, qos):
    rig.connect("b").send(*[publish_packet(f"t/{n}", bytes(200), 1, n + 1, True) for n in range(3000)])
    client = rig.subscriber("t/#", qos, properties=[(props.RECEIVE_MAXIMUM, 100)])
    topics = []
    for _ in range(100):
        topics += [each.topic for each in client.receive()]
        rig.wait(0.01)
    assert sorted(topics) == sorted(f"t/{n}" for n in range(3000))


def test_retained_messages_not_yet_sent_at_a_crash_are_sent_after_it(rig):
    rig.connect("b").send(*[publish_packet(f"t/{n}", b"x", 1, n + 1, True) for n in range(1000)])
    rig.subscriber("t/#", 1, "a", expiry_s=60, properties=[(props.RECEIVE_MAXIMUM, 1)])
    rig.cut_power()
    assert len({each.topic for each in rig.connect("a", expiry_s=60).receive()}) == 1000


def test_many_wildcards_in_one_subscribe_are_all_served(rig):
    for n in range(50):
        rig.publish(f"{n}/t", retain=True)
    client = rig.connect("a")
    client.send(Subscribe(1, [Subscription(f"{n}/#") for n in range(50)]))
    rig.wait(1)
    assert len(client.receive()) == 50


def test_a_topic_is_retained_again_after_its_message_has_expired(rig):
    rig.publish("t", b"old", retain=True, expiry_s=5)
    rig.wait(6)
    rig.publish("t", b"new", retain=True, expiry_s=5)
    rig.publish("t", b"for good", retain=True)
    rig.wait(6)
    assert rig.subscriber("#").payloads() == [b"for good"]
