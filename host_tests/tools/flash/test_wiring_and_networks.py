"""What `flash` writes for a network, and the wiring that it refuses."""

import json
import shlex
from pathlib import Path

import pytest

from host_tests.support.programs.site import run, run_failing
from wakepost_tools.flash.plan.request import WIFI_VARIABLE

IEEE = '[wifi]\nssid = "IEEE"\npassword = "password"\n'
# The test vector of IEEE 802.11i.
IEEE_KEY = "f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e"


@pytest.fixture(autouse=True)
def site_and_password(site, monkeypatch):
    monkeypatch.setenv(WIFI_VARIABLE, "password")


def flashed(options, device_file=None):
    if device_file:
        Path("device.toml").write_text(device_file)
        options += " -d device.toml"
    run("flash", "--output", "board", *shlex.split(options))
    return json.loads(Path("board/wakepost.json").read_text())


def refusal(options):
    return run_failing("flash", "shed", "--output", "board", *shlex.split(options))


def test_the_wpa2_key_is_derived_for_a_new_board_and_for_one_flashed_without_it():
    settings = flashed("shed", IEEE)
    assert settings["wifi"].pop("wpa2_key") == IEEE_KEY
    settings["wifi"]["country"] = "TR"
    Path("board/wakepost.json").write_text(json.dumps(settings))
    assert flashed("")["wifi"] == {"ssid": "IEEE", "password": "password", "wpa2_key": IEEE_KEY}


@pytest.mark.parametrize("password", ["", "5e" * 32])
def test_an_open_network_or_a_ready_key_needs_no_derived_key(password, monkeypatch):
    monkeypatch.delenv(WIFI_VARIABLE)
    assert "wpa2_key" not in flashed("shed", f'[wifi]\nssid = "a"\npassword = "{password}"')["wifi"]


def test_a_lease_stays_with_its_network_until_it_is_changed():
    assert flashed("shed", IEEE + 'lease = "12h"')["wifi"]["lease_s"] == 43200
    assert flashed("--wifi-lease 1d")["wifi"]["lease_s"] == flashed("--wifi IEEE")["wifi"]["lease_s"] == 86400
    assert "lease_s" not in flashed("--wifi-lease 0s")["wifi"]
    flashed("--wifi-lease 1d")
    assert "lease_s" not in flashed("--wifi another")["wifi"]


def test_fallback_networks_get_their_own_keys_and_outlast_an_update():
    fallback = IEEE.replace("[wifi]", "[[wifi.fallbacks]]") + 'lease = "1h"'
    wifi = flashed("shed", '[wifi]\nssid = "a"\n' + fallback)["wifi"]
    assert wifi["fallbacks"] == [
        {"ssid": "IEEE", "password": "password", "lease_s": 3600, "wpa2_key": IEEE_KEY}
    ]
    assert flashed("--interval 1h")["wifi"] == wifi


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--wifi a --wifi-lease 1m", "at least 10m"),
        ("--wifi a --wifi-lease soon", "lease"),
        ("--board t-sim7000g --apn iot --wifi-lease 1d", "this one is cellular"),
        ("--board esp32 --wifi a --sensor pulse:pin=34", "external resistor"),
        ("--board esp32 --wifi a --sensor digital:pin=39,pull=down", "to GND"),
        ("--board esp32 --wifi a --sensor ds18b20:pin=12", "strapping"),
        ("--board esp32 --wifi a --sensor sht4x:sda=12", "strapping"),
        ("--board esp32 --wifi a --sensor pulse:pin=12", "while it is high"),
        ("--board esp32s3 --wifi a --sensor digital:pin=45,pull=up", "while it is high"),
        ("--board esp32 --wifi a --sensor digital:pin=0", "while it is low"),
        ("--board esp32s3 --wifi a --sensor pulse:pin=0", "while it is low"),
        ("--board esp32c3 --wifi a --sensor digital:pin=9", "while it is low"),
        ("--board esp32c6 --wifi a --sensor digital:pin=9", "while it is low"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(options, cause):
    assert cause in refusal(options)


@pytest.mark.parametrize(
    "wiring",
    [
        "esp32 --sensor pulse:pin=34,pull=external",
        "esp32s3 --sensor digital:pin=38,pull=up",
        "esp32 --sensor dht22:pin=0",
    ],
)
def test_wiring_that_boots_is_accepted(wiring):
    assert len(flashed(f"shed --wifi a --board {wiring}")["sensors"]) == 1


def test_a_t_sim7000g_stops_before_its_modem_browns_out():
    broker = '[broker]\nurl = "mqtt://broker.example"\nsite = "farm"\n'
    assert flashed("shed --board t-sim7000g --wifi a", broker)["battery"]["cutoff_v"] == 3.2
    settings = flashed("shed", broker + '[cellular]\napn = "iot"\npsm = false')
    assert (settings["battery"]["cutoff_v"], settings["cellular"]["psm"]) == (3.5, False)
