"""Clean Start, session expiry and takeover (sections 3.1.2.4, 3.1.2.11.2, 3.1.4 and 4.1)."""

import pytest

from host_tests.support.gateway.rig import Rig, publish_packet
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import V5, V311


def test_a_session_keeps_its_subscriptions_and_queues_qos_1_and_2(rig, version):
    rig.subscriber("t", 2, "a", version=version, expiry_s=60).disconnect()
    for qos in (0, 1, 2):
        rig.publish("t", b"%d" % qos, qos)
    client = rig.connect("a", version, expiry_s=60)
    assert client.connack.session_present
    assert client.payloads() == [b"1", b"2"]


def test_clean_start_discards_the_session(rig, version):
    rig.subscriber("t", 2, "a", version=version, expiry_s=60).disconnect()
    rig.publish("t")
    client = rig.connect("a", version, expiry_s=60, clean_start=True)
    rig.publish("t")
    assert not client.connack.session_present
    assert client.payloads() == []


def test_a_discarded_session_does_not_come_back_after_a_power_cut(rig, version):
    subscriber = rig.subscriber("t", 2, "subscriber", expiry_s=60)
    rig.connect("a", version, expiry_s=60).send(publish_packet("t", b"never released", 2, packet_id=1))
    subscriber.receive()
    rig.connect("a", version, clean_start=True)
    rig.cut_power()
    client = rig.connect("a", version, expiry_s=60)
    client.publish("t", b"new, under the same identifier", 2)
    assert rig.connect("subscriber", expiry_s=60).payloads() == [b"new, under the same identifier"]


def test_with_no_expiry_a_session_ends_with_its_connection(rig, version):
    rig.subscriber("t", 2, "a", version=version).drop()
    assert not rig.connect("a", version, expiry_s=60).connack.session_present


@pytest.mark.parametrize(("away_s", "present"), [(59.9, True), (60.1, False)])
@pytest.mark.parametrize("restart", [False, True])
def test_a_session_expires_counted_from_the_close(rig, away_s, present, restart):
    client = rig.connect("a", expiry_s=60)
    rig.wait(1000)
    client.drop()
    rig.wait(1)
    (rig.crash if restart else rig.wait)(away_s - 1)
    assert rig.connect("a", expiry_s=60).connack.session_present == present


def test_a_session_that_was_connected_at_a_crash_gets_its_whole_expiry_afterwards(rig):
    rig.connect("a", expiry_s=60)
    rig.wait(1000)
    rig.crash(1000)
    rig.wait(59)
    assert rig.connect("a", expiry_s=60).connack.session_present


@pytest.mark.parametrize(("expiry_s", "present"), [(0, False), (10, False), (100, True)])
def test_disconnect_may_change_the_expiry(rig, expiry_s, present):
    rig.connect("a", expiry_s=60).disconnect(expiry_s=expiry_s)
    rig.wait(90 if present else 11)
    assert rig.connect("a", expiry_s=60).connack.session_present == present


def test_a_session_resumed_with_no_expiry_is_delivered_and_then_ends(rig):
    rig.subscriber("t", 1, "a", expiry_s=60).disconnect()
    rig.publish("t")
    client = rig.connect("a", clean_start=False)
    assert client.payloads() == [b"x"]
    client.disconnect()
    assert not rig.connect("a", clean_start=False).connack.session_present


def test_the_cap_on_expiry_is_reported_and_enforced():
    rig = Rig('[limits]\nmaximum_session_expiry = "1h"')
    long_expiry, short_expiry = rig.connect("long", expiry_s=0xFFFF_FFFF), rig.connect("short", expiry_s=60)
    assert long_expiry.connack.properties.get(props.SESSION_EXPIRY) == 3600
    assert short_expiry.connack.properties.get(props.SESSION_EXPIRY) is None
    long_expiry.drop()
    short_expiry.disconnect(expiry_s=7200)
    rig.connect("old", V311, clean_start=False).drop()
    rig.wait(3601)
    for name in ("long", "short", "old"):
        assert not rig.connect(name, expiry_s=60).connack.session_present


def test_messages_queued_in_an_expired_session_are_logged_as_dropped(rig):
    rig.subscriber("t", 1, "a", expiry_s=60).disconnect()
    rig.publish("t")
    rig.wait(61)
    assert [event.client for event in rig.logged("drop")] == ["a"]


def test_a_new_connection_takes_over(rig, version):
    old = rig.subscriber("t", 1, "a", version=version, expiry_s=60)
    new = rig.connect("a", version, expiry_s=60)
    assert old.closed and old.close_reason == (0x8E if version == V5 else None)
    rig.publish("t")
    assert new.connack.session_present
    assert new.payloads() == [b"x"]


def test_what_the_old_connection_sends_after_a_takeover_is_ignored(rig):
    subscriber, old = rig.subscriber("t"), rig.connect("a", expiry_s=60)
    new = rig.connect("a", expiry_s=60)
    old.publish("t")
    old.disconnect(expiry_s=0)
    assert subscriber.payloads() == []
    assert not new.closed


def test_a_session_can_change_protocol_version(rig):
    client = rig.connect("a", expiry_s=60)
    client.subscribe("t", identifier=9)
    rig.publish("t", properties=[(props.CONTENT_TYPE, "text/plain")], expiry_s=50)
    (publish_311,) = rig.connect("a", V311, clean_start=False).take(packets.PUBLISH)
    assert (publish_311.message.payload, publish_311.message.properties) == (b"x", b"")


def test_client_identifiers_with_slashes_do_not_collide_in_the_store(rig):
    names = {"a": "0/t", "a/0": "t", "a/0/0": "u"}
    for name, topic in names.items():
        rig.subscriber(topic, 1, name, expiry_s=60).disconnect()
        rig.publish(topic, name.encode())
    rig.crash()
    for name in names:
        assert rig.connect(name, expiry_s=60).payloads() == [name.encode()]
