"""TLS with a pre-shared key, on real MicroPython, from the files that `init` and `flash` write."""

import json
import tomllib

import pytest

from host_tests.support.board.micropython import micropython
from host_tests.support.board.relay import RecordingRelay
from host_tests.support.board.workbench import change_settings
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import free_port
from host_tests.support.programs.site import run, run_failing
from wakepost_node.storage.rtc_state import RtcState

SENSOR = """
UNITS = {"temperature": "°C", "humidity": "%"}
async def read(board, options):
    return {"temperature": 21.53, "humidity": 55.25}
"""
FLASH = ["--board", "esp32c3", "--wifi", "farm", "--sensor", "air.py", "--output", "board"]
# A ClientHello's list of one cipher, TLS_PSK_WITH_AES_128_GCM_SHA256.
PSK_SUITE = b"\x00\x04\x00\xa8\x00\xff"
KEY = "0123456789abcdef" * 2


class Board:
    """Flashes the folder `board`, and records the TCP payload of each connection that it makes."""

    def __init__(self, workdir, port, *options):
        (workdir / "air.py").write_text(SENSOR, encoding="utf-8")
        run("flash", "greenhouse-1", *FLASH, *options)
        self._folder, self.relay = workdir / "board", RecordingRelay(port)
        self.change(port=self.relay.port, ntp=None)

    def change(self, **values):
        change_settings(self._folder, **values)

    def wake(self):
        """Returns the kind of each handshake. `errors` and `payload` hold the rest of what happened."""
        with self.relay.relaying() as traffic:
            events = micropython("-m", "wakepost_node.hw.unix", self._folder, 900_000).splitlines()
        self.payload = [each.up + each.down for each in traffic]
        self.errors = [detail for event, detail in map(json.loads, events) if event == "error"]
        return ["psk" if PSK_SUITE in each[:60] else "certificate" for each in self.payload]


def test_a_routine_wake_uses_a_pre_shared_key_and_at_most_650_bytes(site):
    board = Board(site.folder, site.tls_port)
    # The board skips its sleeps, so it must not be told the time. `test_bench_device` counts a wake that is.
    site.config.write_text('clock = "untrusted"\n' + site.config.read_text())
    site.start()
    with site.admin() as admin:
        admin.subscribe("acme/izmir/+/telemetry")
        assert [board.wake() for _ in range(3)] == [["psk"]] * 3
        assert json.loads(admin.receive(3)[-1].payload)["humidity"] == 55.25
    assert not board.errors and len(board.payload[0]) <= 650


def test_a_device_whose_key_is_refused_uses_the_certificate_in_the_same_wake_and_remembers(site):
    board = Board(site.folder, site.tls_port)
    board.change(psk=KEY)
    site.start()
    with site.admin() as admin:
        admin.subscribe("acme/izmir/+/telemetry")
        assert board.wake() == ["psk", "certificate"] and not board.errors
        admin.receive(1)
    assert board.wake() == ["certificate"] and not board.errors
    assert site.log.count("the pre-shared key of 'greenhouse-1' is wrong") == 1


def test_a_broker_that_knows_no_keys_gets_the_certificate_only_if_that_is_trusted(site, start_mosquitto):
    run("init", "-c", "other/wakepost.toml", "--site", "acme/izmir", "--host", "localhost")
    impostor, genuine = (
        start_mosquitto(f"certfile {folder}/server.pem\nkeyfile {folder}/server.key")
        for folder in (site.folder / "other/certs", site.folder / "certs")
    )
    board = Board(site.folder, impostor.port)
    assert board.wake() == ["psk", "certificate"] and board.errors
    board.relay.broker_port = genuine.port
    assert board.wake() == ["psk", "certificate"] and not board.errors


def test_a_wake_that_gets_no_connack_has_no_phases_to_report(site, start_mosquitto):
    run("init", "-c", "other/wakepost.toml", "--site", "acme/izmir", "--host", "localhost")
    certs = site.folder / "other/certs"
    impostor = start_mosquitto(f"certfile {certs}/server.pem\nkeyfile {certs}/server.key")
    board = Board(site.folder, impostor.port)
    board.change(diagnostics=True)
    assert board.wake() == ["psk", "certificate"] and board.errors
    assert "phases" not in RtcState((site.folder / "board/rtc").read_bytes()[8:], None).extra


def test_choosing_certificates_lasts_through_updates_until_it_is_changed(site):
    board = Board(site.folder, site.tls_port, "--tls", "certificate")
    site.start()
    assert board.wake() == ["certificate"] and not board.errors
    assert "(TLS)" in run("flash", "greenhouse-1", *FLASH)
    assert "pre-shared key" in run("flash", "greenhouse-1", *FLASH, "--tls", "psk")


@pytest.fixture
def mosquitto(start_mosquitto, tmp_path):
    (tmp_path / "keys").write_text(f"shed:{KEY}\n")
    (tmp_path / "keys").chmod(0o600)
    plain = start_mosquitto(
        f"listener {(port := free_port())} 127.0.0.1\npsk_hint farm\npsk_file {tmp_path}/keys"
    )
    plain.psk_port = port
    return plain


def test_a_device_reports_to_mosquitto_with_a_key_and_no_certificate(workdir, mosquitto):
    broker = '[broker]\nurl = "mqtts://localhost"\nsite = "farm"\npsk_identity = "shed"\npsk = '
    (workdir / "device.toml").write_text(f'{broker}"open sesame"')
    assert "hexadecimal" in run_failing("flash", "greenhouse-1", *FLASH, "-d", "device.toml")
    (workdir / "device.toml").write_text(f'{broker}"{KEY}"')
    board = Board(workdir, mosquitto.psk_port, "-d", "device.toml")
    with Paho(mosquitto.url) as consumer:
        consumer.subscribe("farm/greenhouse-1/telemetry")
        assert board.wake() == ["psk"] and not board.errors
        consumer.receive(1)
    board.change(psk=KEY[::-1])
    assert board.wake() == ["psk"] and board.errors


def test_the_lone_client_takes_a_key_for_mosquitto_or_for_the_gateway(site, mosquitto):
    run("device", "add", "shed")
    text = (site.folder / "shed.provisioning.toml").read_text()
    key, secret = text.partition("pre-shared key ")[2][:32], tomllib.loads(text)["secret"]
    site.start()
    attempts = [(site.tls_port, key), (mosquitto.psk_port, KEY), (mosquitto.psk_port, key)]
    script = f"""
from wakepost_node.simple import MQTTClient
for port, key in {attempts}:
    params = {{"psk_identity": "shed", "psk_key": bytes.fromhex(key)}}
    client = MQTTClient("shed", "127.0.0.1", port, "shed", {secret!r}, ssl=True, ssl_params=params)
    try:
        client.connect()
        client.publish("acme/izmir/shed/state", "{{}}", qos=1)
        print("sent")
    except OSError:
        print("refused")
"""
    assert micropython("-c", script).split() == ["sent", "sent", "refused"]
