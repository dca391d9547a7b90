"""MQTT 3.1, Mosquitto's bridge flag, and refusals to clients that have no reason codes."""

import pytest

from host_tests.support.gateway.rig import SITE, Rig, accounts_of, will_of
from wakepost_gateway.mqtt.packets import PUBCOMP, SUBACK, V31, V311, Connect

OLDER = pytest.mark.parametrize("version", [V31, V311])


def test_31_resumes_a_session_without_saying_so(rig):
    rig.connect("a", V31, clean_start=False).subscribe("t")
    rig.crash()
    rig.publish("t")
    client = rig.connect("a", V31, clean_start=False)
    assert (client.connack.session_present, client.payloads()) == (False, [b"x"])


def test_31_may_mark_any_resent_packet_as_a_duplicate(rig):
    client = rig.connect("a", V31)
    client.send(bytes.fromhex("8a06 0001 0001 74 01"), bytes.fromhex("6a02 0002"))
    assert [packet.kind for packet in client.take()] == [SUBACK, PUBCOMP]


@pytest.mark.parametrize("flags", [0xC2, 0x82, 0x03, 0x2A])
def test_31_may_set_connect_flags_that_it_does_not_use(rig, flags):
    body = b"\0\6MQIsdp\3" + bytes([flags]) + b"\0\0\0\1a"
    client = rig.open(V31)
    client.send(bytes([0x10, len(body)]) + body)
    assert client.take()[0].reason == 0


@OLDER
def test_a_bridge_gets_no_echo_and_sees_the_retain_flag(rig, version):
    bridge, connect = rig.open(version), Connect("bridge")
    connect.is_bridge = True
    bridge.send(connect)
    bridge.subscribe("#")
    bridge.publish("own")
    rig.publish("other", retain=True)
    assert [(each.message.topic, each.retain) for each in bridge.receive()] == [("other", True)]


def test_a_user_that_may_write_may_report_its_own_bridge_state_and_no_other():
    rig = Rig(accounts=accounts_of(writer=([], ["a/#"]), reader=(["#"], [])))
    watcher, own = rig.subscriber("$SYS/broker/connection/#"), "$SYS/broker/connection/pi.up/state"
    reader = rig.log_in("reader", "pi.up", will=will_of(own))
    assert reader.publish(own).reason == 0x87
    reader.drop()
    writer = rig.log_in("writer", "pi.up", will=will_of(own, b"0"))
    assert writer.publish("$SYS/broker/connection/other/state").reason == 0x87
    writer.publish(own, b"1")
    writer.drop()
    assert watcher.payloads() == [b"1", b"0"]


@OLDER
@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("name", ["plug", "sensor"])
@pytest.mark.parametrize("refused", ["elsewhere", "$SYS/broker/uptime", f"{SITE}/sensor/state\n"])
def test_a_message_that_can_never_be_accepted_is_acknowledged_and_reported(version, qos, name, refused):
    rig = Rig(accounts=accounts_of("sensor", plug=([], [f"{SITE}/#"])))
    subscriber, client = rig.subscriber("#"), rig.log_in(name, version=version, clean_start=False)
    for topic in [refused, refused, f"{SITE}/sensor/state"]:
        assert client.publish(topic, qos=qos).reason == 0
    assert [each.message.topic for each in subscriber.receive()] == [f"{SITE}/sensor/state"]
    (problem,) = rig.problems.current()
    assert (problem.count, problem.device) == (2, "sensor" if name == "sensor" else "")
    assert name in problem.text


@OLDER
def test_a_message_that_may_fit_later_is_left_with_its_sender(version):
    client = Rig('[limits]\nretained_size = "1 kB"').connect("a", version)
    assert client.publish("t", bytes(2000), retain=True) is None
    assert client.closed
