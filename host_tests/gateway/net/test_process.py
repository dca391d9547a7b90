"""The gateway process: starting, stopping, reloading and logging."""

import re
import signal
import socket
import stat
from contextlib import suppress

import pytest

from host_tests.support.gateway.raw_client import RawClient, connect_packet
from host_tests.support.gateway.rig import publish_packet
from host_tests.support.gateway.transports import SCHEMES, AllTransportsGateway
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import free_port, gateway_server, wakepost


def assert_one_clear_message(result, *words):
    assert result.returncode != 0
    assert len(result.stderr.strip().splitlines()) == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr


def queue_a_message(gateway):
    with Paho(gateway.url, "away", expiry_s=600) as away:
        away.subscribe("t")
    with Paho(gateway.url) as sender:
        sender.publish("t", b"mail")


def assert_message_is_still_queued(gateway):
    with Paho(gateway.url, "away", expiry_s=600) as away:
        assert away.payloads() == [b"mail"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_sends_disconnect_on_every_transport_and_exits_cleanly(tmp_path, number):
    with (
        AllTransportsGateway(tmp_path) as gateway,
        RawClient(gateway.port("mqtt")),
        RawClient(gateway.port("mqtts")),
    ):
        queue_a_message(gateway.server)
        clients = [gateway.paho(scheme) for scheme in SCHEMES]
        gateway.server.process.send_signal(number)
        assert gateway.server.process.wait(20) == 0
        for client in clients:
            with client:
                client.wait_until(lambda client=client: client.disconnect_reason is not None)
            assert client.disconnect_reason == 0x8B
        assert gateway.server.log.endswith("stopped\n") and "Traceback" not in gateway.server.log
        assert_message_is_still_queued(gateway.server.start())


def test_a_port_in_use_gives_a_clear_error_and_loses_nothing(start_gateway):
    gateway = start_gateway()
    queue_a_message(gateway)
    gateway.stop()
    with socket.create_server(("127.0.0.1", gateway.port)):
        assert_one_clear_message(wakepost("gateway", "-c", gateway.config), f"port {gateway.port} is in use")
    assert_message_is_still_queued(gateway.start())


def test_a_second_gateway_on_the_same_data_folder_is_refused(start_gateway):
    gateway = start_gateway()
    queue_a_message(gateway)
    second = gateway.folder / "second.toml"
    second.write_text(gateway.config.read_text().replace(str(gateway.port), str(free_port())))
    assert_one_clear_message(
        wakepost("gateway", "-c", second), "Another gateway", str(gateway.folder / "data")
    )
    assert wakepost("status", "-c", gateway.config).returncode == 0
    assert_message_is_still_queued(gateway)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("anonymus = true", ["wakepost.toml", "anonymus"]),
        ("[limits\n", ["wakepost.toml", "line 5"]),
        ("[limits]\nreceive_maximum = 0", ["receive_maximum"]),
        (
            '[[listeners]]\nurl = "mqtts://127.0.0.1:0"\ncert = "no.pem"\nkey = "no.key"',
            ["no.pem", "No such file"],
        ),
    ],
    ids=["a misspelt key", "bad TOML", "a value out of range", "a missing certificate"],
)
def test_a_bad_configuration_gives_an_error_that_names_the_cause(tmp_path, settings, words):
    config = gateway_server(tmp_path, settings).config
    for options in ([], ["--check"]):
        result = wakepost("gateway", "-c", config, *options)
        assert result.returncode != 0 and "Traceback" not in result.stderr
        assert all(word in result.stderr for word in words), result.stderr


def test_a_data_folder_that_cannot_be_created_gives_a_clear_error(tmp_path):
    (tmp_path / "data").touch()
    assert_one_clear_message(wakepost("gateway", "-c", gateway_server(tmp_path).config), "data folder")


def test_the_data_folder_is_private(start_gateway):
    data = start_gateway().folder / "data"
    assert [path.name for path in [data, *data.iterdir()] if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("kind", ["device", "user"])
def test_accounts_take_effect_on_a_running_gateway_and_removal_disconnects(start_gateway, kind):
    gateway, password = start_gateway(anonymous=False), "correct horse battery"
    options = ["-o", "-", "--host", "127.0.0.1"] if kind == "device" else ["--password-file", "-"]
    added = wakepost(kind, "add", "newcomer", "-c", gateway.config, *options, input=password)
    assert added.returncode == 0, added.stderr
    if kind == "device":
        (password,) = re.findall(r'secret = "(.*)"', added.stdout)
    login = {"username": "newcomer", "password": password}
    with Paho(gateway.url, "newcomer", **login) as client:
        assert client.reason == 0
        assert password not in (gateway.folder / "data" / "accounts.json").read_text()
        assert wakepost(kind, "remove", "newcomer", "-c", gateway.config).returncode == 0
        client.wait_until(lambda: client.disconnect_reason == 0x98)
    with Paho(gateway.url, "newcomer", **login) as client:
        assert client.reason == 0x86


def test_a_client_cannot_forge_a_log_line(start_gateway):
    gateway, forgery = start_gateway(), "x\n2027-01-01 00:00:00 ERROR alert: forged\r\x1b[2J\u2028\x85"
    with RawClient(gateway.port) as raw_client:
        raw_client.ask(connect_packet(forgery))
        raw_client.ask(publish_packet("$SYS/" + forgery))
        raw_client.ask(publish_packet("#" + forgery))
    gateway.stop()
    lines = [line for line in gateway.log.splitlines() if "forged" in line]
    assert len(lines) == 2 and all("client=" in line and line.isprintable() for line in lines)


def test_no_client_can_flood_the_log(tmp_path):
    junk = [b"\xff" * 300, b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\0\4junk", b"POST / HTTP/9\r\nx\r\n\r\n"]
    with AllTransportsGateway(tmp_path) as gateway:
        with RawClient(gateway.port("mqtt")) as raw_client:
            raw_client.ask(connect_packet("x" * 1000))
            raw_client.ask(*[publish_packet("$SYS/" + "x" * 1000, qos=0)] * 2000, publish_packet("t"))
        for scheme in SCHEMES:
            for data in junk * 25:
                with RawClient(gateway.port(scheme)) as raw_client, suppress(OSError):
                    raw_client.send(data)
                    raw_client.socket.shutdown(socket.SHUT_WR)
                    raw_client.socket.recv(1000)
        assert gateway.server.stop() == 0
    lines = gateway.server.log.splitlines()
    assert len(lines) < 100 and max(map(len, lines)) < 1000, gateway.server.log[-2000:]
