"""paho, in both protocol versions and on all four transports."""

import socket
import ssl
from contextlib import ExitStack, suppress

import pytest

from host_tests.support.gateway.rig import SECRET, SITE
from host_tests.support.gateway.transports import SCHEMES, client_certificate
from wakepost_tools.provision.certificates import Authority

on_every_transport = pytest.mark.parametrize("scheme", SCHEMES)
in_both_versions = pytest.mark.parametrize("version", [5, 4], ids=["5", "3.1.1"])


@pytest.fixture
def connect(gateway):
    with ExitStack() as clients:
        yield lambda scheme="mqtt", client_id="", **options: clients.enter_context(
            gateway.paho(scheme, client_id, **{"username": "ayse", "password": SECRET, **options})
        )


@on_every_transport
@in_both_versions
def test_a_client_publishes_sleeps_resumes_and_leaves_a_will(connect, topic, scheme, version):
    other = connect()
    other.subscribe(f"{topic}/up/#", 2)
    other.publish(f"{topic}/down/config", b"retained", retain=True)

    client = connect(scheme, topic, version=version, expiry_s=60)
    assert client.subscribe(f"{topic}/down/#", 2) == 2
    assert [(each.payload, each.retain) for each in client.receive()] == [(b"retained", True)]
    for qos in (0, 1, 2):
        assert client.publish(f"{topic}/up/ñ", bytes([qos]) * 300_000, qos) == 0
        assert [(each.payload, each.qos) for each in other.receive()] == [(bytes([qos]) * 300_000, qos)]
    client.close()

    other.publish(f"{topic}/down/mail", bytes(300_000), 2)
    client = connect(scheme, topic, version=version, expiry_s=60, will=(f"{topic}/up/will", b"gone", 1))
    assert client.session_present
    assert client.payloads() == [bytes(300_000)]
    drop_connection(client)
    assert other.payloads() == [b"gone"]


def drop_connection(client):
    """Ends the connection with no DISCONNECT, whatever paho has wrapped its socket in."""
    with socket.fromfd(client.client.socket().fileno(), socket.AF_INET, socket.SOCK_STREAM) as plain:
        plain.shutdown(socket.SHUT_RDWR)


@on_every_transport
@in_both_versions
def test_a_wrong_password_is_refused_with_its_reason(connect, scheme, version):
    assert connect(scheme, version=version, username="umqtt", password="wrong").reason == 0x86
    assert connect(scheme, version=version, username=None).reason == 0x87


def test_paho_reads_the_properties_that_it_wrote(connect, topic):
    sent = {
        "UserProperty": [("unit", "°C"), ("unit", "K")],
        "ContentType": "application/json",
        "PayloadFormatIndicator": 1,
        "ResponseTopic": "answers",
        "CorrelationData": b"\0\1",
        "MessageExpiryInterval": 60,
    }
    client = connect()
    client.subscribe(topic)
    client.publish(topic, TopicAlias=1, **sent)
    client.publish("", b"by alias", TopicAlias=1)
    first, second = client.receive(2)
    assert {name: getattr(first.properties, name) for name in sent} == sent
    assert (second.topic, second.payload) == (topic, b"by alias")


@on_every_transport
def test_a_session_takeover_sends_its_reason_code(connect, topic, scheme):
    first = connect(scheme, topic)
    connect(client_id=topic)
    first.wait_until(lambda: first.disconnect_reason is not None)
    assert first.disconnect_reason == 0x8E


def test_clients_of_both_versions_share_a_subscription(connect, topic):
    members, sender = [connect(version=version) for version in (5, 4)], connect()
    for member in members:
        member.subscribe(f"$share/group/{topic}")
    for number in range(4):
        sender.publish(topic, b"%d" % number)
    assert [member.payloads(2) for member in members] == [[b"0", b"2"], [b"1", b"3"]]


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_a_client_certificate_stands_in_for_a_password(gateway, connect, scheme):
    device = connect(
        scheme, "certified", username=None, certificate=client_certificate(gateway.authority, "certified")
    )
    assert device.publish(f"{SITE}/certified/telemetry") < 0x80
    assert device.publish(f"{SITE}/umqtt/telemetry") == 0x87
    unknown = client_certificate(gateway.authority, "unregistered")
    assert connect(scheme, "unregistered", username=None, certificate=unknown).reason == 0x87


def test_a_certificate_from_another_authority_of_the_same_name_is_rejected(connect, tmp_path):
    other_authority, reason = Authority(tmp_path), None
    other_authority.create("tests")
    with suppress(ssl.SSLError, ConnectionError):
        reason = connect(
            "mqtts", "certified", username=None, certificate=client_certificate(other_authority, "certified")
        ).reason
    assert reason is None
