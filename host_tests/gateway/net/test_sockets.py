"""Behaviour that needs real sockets: closing, clients that stop reading, and WebSocket (MQTT 5, section 6)."""

import re
import socket
import ssl
from contextlib import ExitStack
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from host_tests.support.gateway.raw_client import RawClient, connect_packet
from host_tests.support.gateway.rig import publish_packet
from host_tests.support.gateway.transports import SCHEMES, AllTransportsGateway
from host_tests.support.programs.processes import eventually
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import PINGREQ, PUBREC, PUBREL, Ack, Packet
from wakepost_tools.provision.certificates import Authority

LIMITS = '[limits]\nmemory_queue_size = "2 MB"'
DASHBOARD = "https://dashboard.example"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with AllTransportsGateway(tmp_path_factory.mktemp("sockets"), LIMITS, origins=[DASHBOARD]) as running:
        yield running
        assert "Traceback" not in running.server.log


def rss_bytes(gateway):
    status = Path(f"/proc/{gateway.server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024


def start_tls(raw_client, ca):
    raw_client.socket = ssl.create_default_context(cafile=ca).wrap_socket(
        raw_client.socket, server_hostname="127.0.0.1"
    )


def test_a_malformed_packet_closes_that_one_connection(gateway):
    with gateway.paho("mqtt") as bystander, RawClient(gateway.port("mqtt")) as raw_client:
        raw_client.ask(connect_packet("culprit"))
        assert raw_client.ask(b"\x36\x00").reason == 0x81
        assert raw_client.receive() is None
        assert bystander.publish("t") < 0x80


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts"])
def test_a_client_still_writing_an_oversized_packet_learns_why_it_was_closed(gateway, scheme):
    with RawClient(gateway.port(scheme)) as raw_client:
        if scheme == "mqtts":
            start_tls(raw_client, gateway.authority.cert)
        raw_client.ask(connect_packet("large"))
        assert raw_client.ask(publish_packet("t", bytes(20_000_000))).reason == 0x95


def test_a_client_past_receive_maximum_reads_the_disconnect_though_it_keeps_sending(gateway):
    with RawClient(gateway.port("mqtt")) as raw_client:
        raw_client.ask(connect_packet("eager"))
        raw_client.send(*[publish_packet("t", qos=2, packet_id=number + 1) for number in range(4097)])
        while (packet := raw_client.receive()).kind == PUBREC:
            raw_client.send(Ack(PUBREL, packet.packet_id))
        assert packet.reason == 0x93


def test_a_socket_that_never_sends_connect_is_closed_on_every_transport(tmp_path):
    settings = '[limits]\nconnect_timeout = "0.2s"'
    with AllTransportsGateway(tmp_path, settings) as gateway, ExitStack() as stack:
        raw_clients = [stack.enter_context(RawClient(gateway.port(scheme))) for scheme in SCHEMES]
        assert [raw_client.socket.recv(1) for raw_client in raw_clients] == [b""] * 4
        eventually(lambda: "a TLS handshake failed: it took too long" in gateway.server.log)
        assert "Traceback" not in gateway.server.log


def test_a_failed_tls_handshake_is_logged_with_its_likely_cause(gateway, tmp_path):
    (other := Authority(tmp_path)).create("another site")
    with RawClient(gateway.port("mqtts")) as raw_client, pytest.raises(ssl.SSLCertVerificationError):
        start_tls(raw_client, other.cert)
    eventually(lambda: "does not trust this gateway's authority" in gateway.server.log)
    with RawClient(gateway.port("mqtts")) as raw_client:
        raw_client.send(connect_packet("plain"))
        eventually(lambda: "spoke without TLS" in gateway.server.log)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_subscriber_that_stops_reading_costs_bounded_memory_and_holds_nobody_up(gateway, scheme):
    with gateway.paho(scheme, f"stuck {scheme}") as stuck, RawClient(gateway.port("mqtt")) as sender:
        stuck.subscribe(scheme)
        sender.ask(connect_packet("sender"))
        before, burst = rss_bytes(gateway), [publish_packet(scheme, bytes(100_000), 0)] * 5
        with stuck.not_reading():
            for _ in range(200):
                assert sender.ask(*burst, publish_packet(scheme, bytes(100_000))).reason == 0
            assert rss_bytes(gateway) - before < 40_000_000  # A third of what was sent.
            assert f"drop client='stuck {scheme}'" in gateway.server.log
        assert stuck.publish("t") < 0x80


def websocket(gateway, origin=None, host="127.0.0.1"):
    """`host` only sets the Host header. The socket always connects to the gateway on loopback."""
    port = gateway.port("ws")
    plain = socket.create_connection(("127.0.0.1", port))
    return connect(f"ws://{host}:{port}/mqtt", sock=plain, origin=origin, subprotocols=["chat", "mqtt"])


def test_packets_need_not_line_up_with_frames(gateway):
    data = encode(connect_packet("framed")) + encode(Packet(PINGREQ))
    with websocket(gateway) as client:
        assert client.subprotocol == "mqtt"
        client.send(data[:1])
        assert client.ping().wait(20)
        client.send([data[1:5], b"", data[5:]])
        answer = client.recv(20)
    assert answer[0] == 0x20 and answer.endswith(b"\xd0\0")


def test_a_text_frame_closes_the_connection(gateway):
    with websocket(gateway) as client, pytest.raises(ConnectionClosed):
        client.send(encode(connect_packet("text")).decode())
        client.recv(20)


@pytest.mark.parametrize(
    ("origin", "host"),
    [
        ("https://elsewhere.example", "127.0.0.1"),
        ("http://127.0.0.1:1", "127.0.0.1"),
        (DASHBOARD + ".elsewhere.example", "127.0.0.1"),
        ("null", "127.0.0.1"),
        ("http://rebound.example:{port}", "rebound.example"),
    ],
)
def test_a_page_from_another_origin_is_refused(gateway, origin, host):
    with pytest.raises(InvalidStatus, match="403"):
        websocket(gateway, origin.format(port=gateway.port("ws")), host)


@pytest.mark.parametrize("origin", [None, DASHBOARD, "http://127.0.0.1:{port}"])
def test_a_program_or_a_page_from_an_allowed_origin_is_accepted(gateway, origin):
    with websocket(gateway, origin and origin.format(port=gateway.port("ws"))) as client:
        client.send(encode(connect_packet("page")))
        assert client.recv(20)[:1] == b"\x20"
