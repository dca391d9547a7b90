"""Wills (sections 3.1.2.5 and 3.1.3.2)."""

import pytest

from host_tests.support.gateway.rig import will_of
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.properties import decode_properties


@pytest.fixture
def subscriber(rig):
    return rig.subscriber("will", 2, "subscriber", expiry_s=10**6)


def connect_with_delayed_will(rig, delay_s=30, expiry_s=300, **options):
    return rig.connect("a", expiry_s=expiry_s, will=will_of("will", delay_s=delay_s), **options)


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_lost_connection_publishes_its_will(rig, subscriber, version, qos):
    rig.connect("a", version, will=will_of("will", qos=qos)).drop()
    assert [(each.message.payload, each.qos) for each in subscriber.receive()] == [(b"gone", qos)]


def test_a_normal_disconnect_discards_the_will(rig, subscriber, version):
    rig.connect("a", version, expiry_s=5, will=will_of("will")).disconnect()
    rig.wait(10)
    assert subscriber.payloads() == []


@pytest.mark.parametrize("reason", [0x04, 0x80, 0x99])
def test_any_other_disconnect_keeps_the_will(rig, subscriber, reason):
    rig.connect("a", will=will_of("will")).disconnect(reason)
    assert subscriber.payloads() == [b"gone"]


def test_a_refused_client_leaves_no_will(rig, subscriber):
    rig.connect("a", anonymous=False, will=will_of("will"))
    assert subscriber.payloads() == []


@pytest.mark.parametrize("retain", [False, True])
def test_a_will_is_retained_only_with_will_retain(rig, retain):
    rig.connect("a", will=will_of("will", retain=retain)).drop()
    assert rig.subscriber("will").payloads() == [b"gone"] * retain


def test_a_wills_properties_are_passed_on_and_its_expiry_runs_from_publication(rig, subscriber):
    given = [
        (props.USER_PROPERTY, ("b", "1")),
        (props.USER_PROPERTY, ("a", "2")),
        (props.PAYLOAD_FORMAT, 1),
        (props.CONTENT_TYPE, "text/plain"),
        (props.RESPONSE_TOPIC, "responses"),
        (props.CORRELATION_DATA, b"\0\1"),
    ]
    client = rig.connect("a", expiry_s=300, will=will_of("will", properties=given, delay_s=100, expiry_s=20))
    client.drop()
    rig.wait(101)
    (will,) = subscriber.receive()
    assert decode_properties(will.message.properties).items == given
    assert will.expiry_s == 20


@pytest.mark.parametrize(("delay_s", "expiry_s"), [(30, 300), (300, 30), (30, 30)])
def test_a_will_waits_for_its_delay_or_the_end_of_the_session_and_comes_once(
    rig, subscriber, delay_s, expiry_s
):
    connect_with_delayed_will(rig, delay_s, expiry_s).disconnect(0x04)
    rig.wait(29.9)
    assert subscriber.payloads() == []
    rig.wait(0.2)
    assert subscriber.payloads() == [b"gone"]
    rig.wait(1000)
    assert subscriber.payloads() == []


def test_no_will_is_published_for_a_client_that_keeps_reconnecting_within_its_delay(rig, subscriber):
    for _ in range(20):
        connect_with_delayed_will(rig).disconnect(0x04)
        rig.wait(29)
    assert subscriber.payloads() == []


def test_returning_with_no_will_cancels_the_pending_one(rig, subscriber):
    connect_with_delayed_will(rig).drop()
    rig.connect("a", expiry_s=300).drop()
    rig.wait(1000)
    assert subscriber.payloads() == []


def test_clean_start_ends_the_session_and_so_publishes_the_pending_will(rig, subscriber):
    connect_with_delayed_will(rig).drop()
    rig.connect("a", clean_start=True)
    assert subscriber.payloads() == [b"gone"]


def test_a_takeover_publishes_a_will_that_has_no_delay(rig, subscriber, version):
    rig.connect("a", version, expiry_s=300, will=will_of("will"))
    rig.connect("a", version, expiry_s=300)
    assert subscriber.payloads() == [b"gone"]


@pytest.mark.parametrize("asleep", [True, False], ids=["pending", "connected"])
def test_a_will_survives_a_power_cut(rig, subscriber, asleep):
    client = connect_with_delayed_will(rig)
    if asleep:
        client.disconnect(0x04)
    rig.cut_power()
    rig.wait(31)
    assert rig.connect("subscriber", expiry_s=60).payloads() == [b"gone"]


def test_the_will_of_a_session_that_is_not_durable_is_published_after_a_crash(rig, subscriber):
    rig.connect("a", will=will_of("will"))
    rig.wait(1)
    rig.crash()
    assert rig.connect("subscriber", expiry_s=60).payloads() == [b"gone"]


def test_a_published_will_is_not_published_again_after_a_restart(rig, subscriber):
    connect_with_delayed_will(rig).drop()
    rig.wait(31)
    assert subscriber.payloads() == [b"gone"]
    rig.wait(1)
    rig.crash()
    rig.wait(1000)
    assert rig.connect("subscriber", expiry_s=60).payloads() == []
