"""The running gateway's bridge, to real brokers over real sockets."""

import asyncio
import json
import socket
import ssl
import subprocess
import threading
import time

import pytest

from host_tests.support.gateway.cloud import topic
from host_tests.support.gateway.rig import SITE
from host_tests.support.gateway.transports import AllTransportsGateway, client_certificate
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import (
    WAKEPOST_WITH_SHORT_BACKOFF,
    eventually,
    free_port,
    program,
    wakepost,
)
from wakepost_gateway.client.reconnector import BACKOFF_S
from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.config.schema import load_config
from wakepost_gateway.net.outgoing.connect import Dialer
from wakepost_gateway.net.outgoing.credentials import credentials
from wakepost_gateway.process.app import run_gateway
from wakepost_tools.provision.certificates import Authority


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    with AllTransportsGateway(tmp_path_factory.mktemp("cloud")) as cloud:
        yield cloud


def failure(gateway):
    return eventually(lambda: gateway.api.get("uplink")["failure"])


def assert_alarm_and_command_pass(cloud_url, gateway, payload=b"fire"):
    with Paho(cloud_url) as consumer, Paho(gateway.url, "d1") as device:
        consumer.subscribe(topic("alarm"), 2)
        device.subscribe(topic("command"), 2)
        device.publish(topic("alarm"), payload, 2)
        assert consumer.payloads(1) == [payload]
        consumer.publish(topic("command"), payload, 2)
        assert device.payloads(1) == [payload]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_alarms_go_up_to_mosquitto_and_commands_come_down(start_mosquitto, start_gateway, protocol):
    cloud = start_mosquitto()
    nodes = f'["mqtt://127.0.0.1:{free_port()}", "{cloud.url}"]'
    bridge = f'[bridge]\nurls = {nodes}\nprotocol = "{protocol}"'
    assert_alarm_and_command_pass(cloud.url, start_gateway(bridge, command=WAKEPOST_WITH_SHORT_BACKOFF))


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_over_websocket(everywhere, start_gateway, scheme):
    ca = f'ca = "{everywhere.authority.cert}"' if scheme == "wss" else ""
    gateway = start_gateway(f'[bridge]\nurls = ["{everywhere.urls[scheme]}"]\n{ca}')
    assert_alarm_and_command_pass(everywhere.urls["mqtt"], gateway, bytes(200_000))


def test_over_tls_with_a_client_certificate(everywhere, start_mosquitto, start_gateway):
    folder, port = everywhere.authority.folder, free_port()
    cloud = start_mosquitto(
        f"listener {port} 127.0.0.1\ncafile {folder}/ca.pem\ncertfile {folder}/server.pem\n"
        f"keyfile {folder}/server.key\nrequire_certificate true"
    )
    cert, key = client_certificate(everywhere.authority, "gateway")
    bridge = f'[bridge]\nurls = ["mqtts://localhost:{port}"]\nca = "{folder}/ca.pem"\n'
    assert_alarm_and_command_pass(cloud.url, start_gateway(f'{bridge}cert = "{cert}"\nkey = "{key}"'))


@pytest.mark.parametrize("mismatch", ["authority", "name"])
def test_a_server_with_the_wrong_certificate_is_rejected(everywhere, start_gateway, tmp_path, mismatch):
    Authority(tmp_path).create("another")
    wrong = {
        "authority": f'ca = "{tmp_path}/ca.pem"',
        "name": f'ca = "{everywhere.authority.cert}"\nserver_name = "other.example"',
    }
    gateway = start_gateway(f'[bridge]\nurls = ["{everywhere.urls["mqtts"]}"]\n{wrong[mismatch]}')
    assert failure(gateway)["blame"] == "credentials"
    assert "certificate is not accepted" in failure(gateway)["text"]


def test_sni_and_the_alpn_that_aws_needs_on_port_443(everywhere):
    folder, received = everywhere.authority.folder, []
    server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    server_tls.set_alpn_protocols(["x-amzn-mqtt-ca"])
    server_tls.sni_callback = lambda connection, name, context: received.append(name)
    settings = LinkSettings(urls=["mqtts://127.0.0.1:443"], profile="aws", ca=folder / "ca.pem")
    (address,) = settings.addresses
    tls, _ = credentials(settings, address)

    def record_alpn(reader, writer):
        received.append(writer.get_extra_info("ssl_object").selected_alpn_protocol())
        writer.close()

    async def connect_once():
        async with await asyncio.start_server(record_alpn, "127.0.0.1", 0, ssl=server_tls) as server:
            test_address, ended = address._replace(port=server.sockets[0].getsockname()[1]), asyncio.Queue()
            dialer = Dialer()
            await dialer.connect(test_address, print, ended.put_nowait, tls, "localhost")
            await ended.get()
            dialer.release()

    asyncio.run(connect_once())
    assert received == ["localhost", "x-amzn-mqtt-ca"]


def test_a_websocket_url_that_reaches_plain_mqtt_is_explained(everywhere, start_gateway):
    gateway = start_gateway(f'[bridge]\nurls = ["ws://127.0.0.1:{everywhere.port("mqtt")}"]')
    assert "WebSocket handshake failed" in failure(gateway)["text"]


def test_the_password_comes_from_a_file_or_the_environment(
    start_mosquitto, start_gateway, tmp_path, monkeypatch
):
    (tmp_path / "passwords").write_text("gateway:sésame ouvre\n")
    (tmp_path / "secret").write_bytes("\ufeffsésame ouvre\r\n".encode())
    subprocess.run(
        [program("mosquitto_passwd"), "-U", tmp_path / "passwords"], check=True, capture_output=True
    )
    cloud = start_mosquitto(f"password_file {tmp_path}/passwords")
    bridge = f'[bridge]\nurls = ["{cloud.url}"]\nusername = "gateway"\n'
    monkeypatch.setenv("CLOUD_PASSWORD", "wrong")
    gateway = start_gateway(f'{bridge}password_env = "CLOUD_PASSWORD"')
    assert failure(gateway)["blame"] == "credentials"
    monkeypatch.delenv("CLOUD_PASSWORD")
    assert "CLOUD_PASSWORD" in wakepost("gateway", "--check", "-c", gateway.config).stderr
    assert_alarm_and_command_pass(cloud.url, start_gateway(f'{bridge}password_file = "{tmp_path}/secret"'))


def test_nothing_acknowledged_is_lost_to_an_outage_and_kill_9(start_mosquitto, start_gateway):
    cloud = start_mosquitto("persistence true\npersistence_location ./")
    with Paho(cloud.url, "consumer", expiry_s=600) as consumer:
        consumer.subscribe(topic("+"), 2)
    cloud.stop()
    gateway = start_gateway(f'[bridge]\nurls = ["{cloud.url}"]')
    sent = [b"%d" % number for number in range(100)]
    with Paho(gateway.url, "d1") as device:
        assert {device.publish(topic("count"), payload, 2) for payload in sent} == {0}
        gateway.kill()
    cloud.start()
    gateway.start()
    with Paho(cloud.url, "consumer", expiry_s=600) as consumer:
        assert consumer.payloads(100) == sent


def test_how_long_the_uplink_has_been_down_survives_a_restart(start_mosquitto, start_gateway):
    cloud = start_mosquitto()
    gateway = start_gateway(f'[bridge]\nurls = ["{cloud.url}"]')
    eventually(lambda: gateway.api.get("uplink")["state"] == "connected")
    cloud.kill()
    eventually(lambda: gateway.api.get("uplink")["state"] != "connected")
    noticed_at = time.monotonic()
    gateway.stop()
    restarted_at = time.monotonic()
    status = gateway.start().api.get("status")
    assert status["uplink"]["since_s"] > status["uptime_s"] + (restarted_at - noticed_at)


def test_refused_messages_are_listed_retried_and_discarded(start_mosquitto, start_gateway, tmp_path):
    rights = tmp_path / "rights"
    rights.write_text(f"topic readwrite {SITE}/status\ntopic readwrite {topic('+')}\n")
    cloud = start_mosquitto(f"acl_file {rights}")
    gateway = start_gateway(f'[bridge]\nurls = ["{cloud.url}"]', command=WAKEPOST_WITH_SHORT_BACKOFF)

    def refused(*arguments):
        return wakepost("refused", *arguments, "-c", gateway.config)

    with Paho(gateway.url) as device:
        for payload in b"one\x1b[2J", b"two":
            device.publish(topic("alarm", "d2"), payload, 2)
    eventually(lambda: gateway.api.get("uplink")["refused"] == 2)
    assert "0x87 not authorized  one\\x1b[2J" in refused("list").stdout
    assert "1 message discarded" in refused("discard", 1).stdout
    assert "matched no message" in refused("retry", 1).stderr
    cloud.stop()
    rights.write_text("topic readwrite #\n")
    with Paho(cloud.start().url) as consumer:
        consumer.subscribe(topic("alarm", "d2"))
        refused("retry", "--all")
        assert consumer.payloads(1) == [b"two"]
    assert json.loads(refused("list", "--json").stdout)["messages"] == []


def test_local_traffic_is_unaffected_while_name_resolution_hangs(tmp_path, monkeypatch):
    released, lookups, real = threading.Event(), [], socket.getaddrinfo

    def hang(host, *arguments, **options):
        if host != "cloud.invalid":
            return real(host, *arguments, **options)
        lookups.append(host)
        released.wait()
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    def publish_locally(url):
        eventually(lambda: lookups)
        with Paho(url) as client:
            client.subscribe(topic("telemetry"))
            return client.publish(topic("telemetry"), b"local"), client.payloads(1)

    async def run():
        async with run_gateway(load_config(tmp_path / "wakepost.toml")) as gateway:
            received = await asyncio.to_thread(publish_locally, str(gateway.addresses[0]))
            gateway.driver.turn()
            reconnector = gateway.core.bridge.reconnector
            reconnector.connection.lost("timed out")
            while reconnector.state != "connecting":
                await asyncio.sleep(0.05)
            await asyncio.sleep(0.1)
            return received

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    monkeypatch.setitem(BACKOFF_S, "network", (0.01, 0.01))
    (tmp_path / "wakepost.toml").write_text(
        f'site = "{SITE}"\n[[listeners]]\nurl = "mqtt://127.0.0.1:0"\nanonymous = true\n'
        '[bridge]\nurls = ["mqtt://cloud.invalid"]'
    )
    try:
        assert asyncio.run(run()) == (0, [b"local"])  # The lookup does not delay shutdown either.
        assert len(lookups) == 1
    finally:
        released.set()
