"""From an empty folder and a blank board to readings over verified TLS, with the real tools at each step."""

import hashlib
import json
import shutil
from pathlib import Path

import wakepost_boards
from host_tests.support.board.bootloader import micropython_image
from host_tests.support.board.esp32 import Esp32
from host_tests.support.board.serial_board import SerialBoard
from host_tests.support.board.workbench import SENSIRION, change_settings
from host_tests.support.programs.processes import eventually, wakepost
from host_tests.support.programs.site import WIFI_PASSWORD, Site, run
from wakepost_tools.flash import flashing
from wakepost_tools.provision.certificates import own_hosts

GATEWAY_NAME = own_hosts()[0]


def make_esp32(folder):
    """An ESP32 with these files, a Wi-Fi network in range and an SHT40 attached."""
    network = [["home", WIFI_PASSWORD, "0a0b0c0d0e0f", -60]]
    return Esp32(folder, hosts={GATEWAY_NAME: "127.0.0.1"}, access_points=network, i2c=SENSIRION)


def board_file(folder, image_url):
    """The generic ESP32, but with a stand-in for the image."""
    (folder / "image.bin").write_bytes(image := micropython_image("esp32"))
    pinned = wakepost_boards.load_profile("esp32").image
    text = Path(wakepost_boards.__file__).with_name("esp32.toml").read_text()
    text = text.replace(pinned.url, image_url).replace(pinned.sha256, hashlib.sha256(image).hexdigest())
    (folder / "board.toml").write_text(text)
    return folder / "board.toml"


def clone_board(original, folder, **changes):
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("data"))
    change_settings(folder, **changes)
    return make_esp32(folder)


def readings(client, count):
    return [json.loads(payload) for payload in client.payloads(count)]


def test_a_blank_board_is_flashed_reports_over_tls_and_is_updated_without_loss(
    workdir, tmp_path, image_url, request, monkeypatch
):
    assert wakepost("init", "--site", "acme/izmir").returncode == 0
    site = Site(workdir).start()
    request.addfinalizer(site.kill)
    serial = SerialBoard(tmp_path / "board")
    request.addfinalizer(serial.close)
    options = ["--wifi", "home", "--sensor", "sht4x", "--sample", "1m", "--port", serial.port]
    flashed = wakepost("flash", "shed", "--board", board_file(tmp_path, image_url), *options)
    assert flashed.returncode == 0, flashed.stderr
    assert serial.flash[0x1000:].startswith(micropython_image("esp32"))
    secret = json.loads((serial.folder / "wakepost.json").read_text())["secret"]

    # The board boots with a clock that says 2000, and reports at once.
    esp32 = make_esp32(serial.folder)
    with site.admin(expiry_s=3600) as admin:
        admin.subscribe("acme/izmir/+/telemetry")
        assert esp32.boot() == "deep sleep"
        (first,) = readings(admin, 1)
        assert first["temperature"] == 25

        # A wrong secret, a wrong authority and another device's topic are each refused.
        wrong_secret = clone_board(serial.folder, tmp_path / "wrong-secret", secret="guess")
        wrong_secret.boot()
        assert "rejected 134" in wrong_secret.output

        run("init", "-c", tmp_path / "other/wakepost.toml", "--site", "acme/izmir")
        wrong_ca = clone_board(serial.folder, tmp_path / "wrong-ca", ca="other.pem", psk=False)
        shutil.copy(tmp_path / "other/certs/ca.pem", wrong_ca.folder / "other.pem")
        wrong_ca.boot()
        assert "not correctly signed by the trusted CA" in wrong_ca.output

        run("device", "add", "barn")
        with site.login("shed", secret) as shed:
            assert (
                shed.publish("acme/izmir/barn/telemetry") == shed.subscribe("acme/izmir/barn/command") == 0x87
            )
        admin.publish("acme/izmir/marker/telemetry", b"{}")
        assert readings(admin, 1) == [{}]

    # It takes three readings that wait for the next report. Flashing again resets it in its sleep.
    for _ in range(3):
        esp32.boot()
    eventually(lambda: serial.state == "asleep")
    monkeypatch.setattr(flashing, "AWAKE_S", 0.1)
    resets, shown = serial.hard_resets, run("flash", "--port", serial.port, "--interval", "1h")
    assert serial.hard_resets == resets + 1 and "reports every 1h" in shown

    # Then the board loses power. Nothing is missing, and nothing is numbered twice.
    esp32.power_on()
    esp32.boot()
    with site.admin(expiry_s=3600) as admin:
        numbers = [reading["seq"] for reading in readings(admin, 4)]
    assert numbers[:3] == [first["seq"] + step for step in (1, 2, 3)] and numbers[3] > numbers[2]

    # The gateway gets a new certificate and a new address, and the device finds and verifies it.
    run("renew")
    site.stop()
    site.config.write_text(site.config.read_text().replace("mqtts://127.0.0.1", "mqtts://127.0.0.2"))
    site.start()
    esp32.world["hosts"][GATEWAY_NAME] = "127.0.0.2"
    esp32.world["clock_ms"] += 3_600_000
    esp32.boot()
    with site.admin(url=site.url, expiry_s=3600) as admin:
        assert readings(admin, 1)[0]["seq"] == numbers[3] + 1

    logs = site.log + flashed.stdout + flashed.stderr + shown + esp32.output
    assert secret not in logs and WIFI_PASSWORD not in logs
