"""CONNECT, CONNACK and keep-alive (sections 3.1, 3.2 and 3.12)."""

import pytest

from host_tests.support.gateway.rig import SECRET, Rig, accounts_of, publish_packet, will_of
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V311, Connect, Disconnect, Packet, Subscribe, Subscription

PING = Packet(packets.PINGREQ)


def test_a_client_is_accepted_and_its_pings_are_answered(rig, version):
    client = rig.connect("a", version)
    client.send(PING, PING)
    assert (client.connack.reason, client.connack.session_present) == (0, False)
    assert [packet.kind for packet in client.take()] == [packets.PINGRESP] * 2


def test_connack_announces_the_limits():
    rig = Rig("""[limits]
        maximum_qos = 1
        retain_available = false
        wildcard_subscription_available = false
        shared_subscription_available = false
        subscription_identifier_available = false
        receive_maximum = 7
        topic_alias_maximum = 3
        maximum_packet_size = "5 kB"
    """)
    assert dict(rig.connect("a").connack.properties.without(props.USER_PROPERTY).items) == {
        props.MAXIMUM_QOS: 1,
        props.RETAIN_AVAILABLE: 0,
        props.WILDCARD_SUBSCRIPTION_AVAILABLE: 0,
        props.SHARED_SUBSCRIPTION_AVAILABLE: 0,
        props.SUBSCRIPTION_IDENTIFIER_AVAILABLE: 0,
        props.RECEIVE_MAXIMUM: 7,
        props.TOPIC_ALIAS_MAXIMUM: 3,
        props.MAXIMUM_PACKET_SIZE: 5000,
    }


def test_connack_has_the_time_only_when_the_clock_is_trusted(rig):
    assert rig.connect("a").connack.properties.user() == [("time", "1800000000")]
    rig.machine.clock_trusted = False
    assert rig.connect("b").connack.properties.user() == [("clock", "untrusted")]


def test_connack_leaves_out_the_time_rather_than_exceed_the_clients_packet_size(rig):
    connack = rig.connect("a", properties=[(props.MAXIMUM_PACKET_SIZE, 20)]).connack
    assert connack.reason == 0
    assert len(encode(connack)) <= 20


def test_a_client_whose_maximum_packet_size_fits_no_connack_is_refused(rig):
    client = rig.connect("", properties=[(props.MAXIMUM_PACKET_SIZE, 8)])
    assert client.closed


@pytest.mark.parametrize("clean_start", [True, False])
def test_a_client_with_no_identifier_is_assigned_a_new_one(rig, clean_start):
    clients = [rig.connect("", clean_start=clean_start) for _ in range(2)]
    names = {client.connack.properties.text(props.ASSIGNED_CLIENT_IDENTIFIER) for client in clients}
    assert len(names) == 2 and all(names)
    assert not any(client.closed for client in clients)


def test_an_assigned_identifier_resumes_its_session(rig):
    name = rig.connect("", expiry_s=60).connack.properties.text(props.ASSIGNED_CLIENT_IDENTIFIER)
    assert rig.connect(name, expiry_s=60).connack.session_present


def test_in_311_only_a_clean_session_may_have_no_identifier(rig):
    assert rig.connect("", V311).connack.reason == 0
    assert rig.connect("", V311, clean_start=False).close_reason == 0x85


@pytest.mark.parametrize("client_id", ["0123456789abcdefghijKLM", "ñ°/+#$ 𪛔", "x" * 1000])
def test_identifiers_are_free_text(rig, version, client_id):
    rig.connect(client_id, version, expiry_s=60).disconnect()
    rig.wait(1)
    rig.crash()
    assert rig.connect(client_id, version, expiry_s=60).connack.session_present


@pytest.mark.parametrize("protocol", [b"\0\4MQTT\3", b"\0\4MQTT\6", b"\0\6MQIsdp\4", b"\0\4MQTT\x86"])
def test_an_unsupported_protocol_version_is_refused(rig, protocol):
    body = protocol + b"\2\0\0\0\1a"
    client = rig.open(V311)
    client.send(bytes([0x10, len(body)]) + body)
    assert client.close_reason == 0x84


def test_any_authentication_method_is_refused(rig):
    client = rig.connect("a", properties=[(props.AUTHENTICATION_METHOD, "SCRAM-SHA-1")])
    assert client.close_reason == 0x8C
    assert "SCRAM-SHA-1" in client.connack.properties.text(props.REASON_STRING)


def test_authentication_data_needs_a_method(rig):
    assert rig.connect("a", properties=[(props.AUTHENTICATION_DATA, b"?")]).close_reason == 0x82


@pytest.mark.parametrize("name", ["sensor", "ayse"], ids=["device secret", "user password"])
@pytest.mark.parametrize("password", [SECRET, b"wrong"])
def test_packets_sent_before_connack_are_handled_in_order_only_if_the_login_succeeds(name, password, version):
    rig = Rig(accounts=accounts_of("sensor", ayse=(["#"], ["#"])))
    subscriber = rig.subscriber("#")
    client = rig.open(version, anonymous=False)
    client.send(
        Connect(name, username=name, password=password),
        publish_packet("acme/izmir/sensor/telemetry", b"1"),
        Subscribe(2, [Subscription("acme/izmir/sensor/config")]),
        publish_packet("acme/izmir/sensor/telemetry", b"2", packet_id=3),
        Disconnect(),
        publish_packet("acme/izmir/sensor/telemetry", b"too late", packet_id=4),
    )
    answers = [packets.CONNACK, packets.PUBACK, packets.SUBACK, packets.PUBACK]
    assert [packet.kind for packet in client.take()] == (answers if password == SECRET else answers[:1])
    assert subscriber.payloads() == ([b"1", b"2"] if password == SECRET else [])
    assert client.closed


def test_a_silent_client_is_dropped_after_one_and_a_half_keep_alives(rig, version):
    subscriber = rig.subscriber("will")
    client = rig.connect("a", version, keep_alive_s=10, will=will_of("will"))
    for _ in range(3):
        rig.wait(14.9)
        client.send(PING)
    rig.wait(14.9)
    assert not client.closed
    rig.wait(0.2)
    assert client.closed
    assert client.close_reason == (None if version == V311 else 0x8D)
    assert subscriber.payloads() == [b"gone"]


def test_packets_that_the_broker_sends_do_not_reset_the_keep_alive(rig):
    client = rig.subscriber("t", 0, keep_alive_s=10)
    for _ in range(4):
        rig.publish("t")
        rig.wait(4)
    assert client.close_reason == 0x8D


def test_keep_alive_0_turns_the_check_off(rig):
    client = rig.connect("a", keep_alive_s=0)
    rig.wait(10**7)
    assert not client.closed


@pytest.mark.parametrize(
    ("requested_s", "server_keep_alive_s", "dropped_s"), [(0, 60, 90), (120, 60, 90), (20, None, 30)]
)
def test_server_keep_alive_limits_the_clients_keep_alive(requested_s, server_keep_alive_s, dropped_s):
    rig = Rig('[limits]\nmaximum_keep_alive = "1m"')
    client = rig.connect("a", keep_alive_s=requested_s)
    assert client.connack.properties.get(props.SERVER_KEEP_ALIVE) == server_keep_alive_s
    rig.wait(dropped_s - 0.1)
    assert not client.closed
    rig.wait(0.2)
    assert client.close_reason == 0x8D


def test_server_keep_alive_does_not_apply_to_a_311_client():
    rig = Rig('[limits]\nmaximum_keep_alive = "1m"')
    client = rig.connect("a", V311, keep_alive_s=600)
    rig.wait(899)
    assert not client.closed


def test_shutdown_closes_every_connection_with_a_reason_code_where_possible(rig):
    new, old, unconnected = rig.connect("a"), rig.connect("b", V311), rig.open()
    rig.core.shut_down()
    rig.settle()
    assert new.close_reason == 0x8B
    assert old.closed and unconnected.closed
    assert old.inbox == unconnected.inbox == []
