"""`wakepost sim --url`, against real brokers."""

import json

import pytest

from host_tests.support.gateway.transports import AllTransportsGateway, client_certificate
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually, free_port, program, wakepost
from host_tests.support.programs.sim import LiveFleet
from host_tests.support.programs.site import run, site, workdir  # noqa: F401

# ruff: noqa: F811


def live(url, *flags, devices=2):
    return wakepost(
        "sim", "--url", url, "--devices", devices, "--interval", "1s", "--duration", "1s", "--json", *flags
    )


def delivered_all(done):
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    return results["delivered"] == results["readings"] > 0 and results["lost"] == 0


def test_a_fleet_reports_to_mosquitto_with_the_time_until_ctrl_c(start_mosquitto):
    broker = start_mosquitto()
    with Paho(broker.url) as consumer:
        consumer.subscribe("acme/izmir/+/telemetry")
        with LiveFleet(broker.url, "--devices", 100, "--interval", "1s") as fleet:
            consumer.wait_until(lambda: len({each.topic for each in consumer.messages}) == 100)
            results = fleet.stop()
        readings = consumer.receive(results["readings"])
    assert results["delivered"] == results["readings"] and results["pending"] == results["duplicates"] == 0
    assert all(json.loads(each.payload)["time"] > 1.7e9 for each in readings)


@pytest.mark.parametrize("engine", ["cpython", "micropython"])
def test_devices_log_in_over_tls_with_the_files_that_device_add_saves(site, engine):
    program("micropython")
    run("device", "add", "north")
    run("device", "add", "south")
    site.start()
    with site.admin() as admin:
        admin.subscribe("acme/izmir/+/telemetry")
        assert delivered_all(live(site.tls_url, "--logins", site.folder, "--engine", engine))
        admin.wait_until(lambda: {each.topic.split("/")[2] for each in admin.messages} == {"north", "south"})
    assert "PSK" not in site.log and "pre-shared" not in site.log
    run("device", "remove", "north")
    live(site.tls_url, "--logins", site.folder, "--engine", engine)
    eventually(lambda: "no device has the PSK identity 'north'" in site.log)


@pytest.mark.parametrize("engine", ["cpython", "micropython"])
def test_logins_use_their_authority_on_a_broker_without_keys(site, start_mosquitto, engine):
    program("micropython")
    run("device", "add", "north")
    broker = start_mosquitto(
        f"certfile {site.folder}/certs/server.pem\nkeyfile {site.folder}/certs/server.key"
    )
    assert delivered_all(
        live(f"mqtts://localhost:{broker.port}", "--logins", ".", "--engine", engine, devices=1)
    )


def test_a_login_named_like_a_groups_device_runs_that_group(site):
    groups = {"air": "sht4x", "soil": "ds18b20", "vent": "dht22", "weather": "bme280", "yard": "sht3x"}
    (site.folder / "farm.toml").write_text(
        "".join(
            f'[[groups]]\nname = "{name}"\ndevices = 10\nsensors = ["{sensor}"]\n'
            for name, sensor in groups.items()
        )
    )
    for name in ("weather-07", "soil-1", "soil-2", "spare"):
        run("device", "add", name)
    site.start()
    with site.admin() as admin:
        admin.subscribe("acme/izmir/+/telemetry")
        assert delivered_all(live(site.tls_url, "farm.toml", "--logins", ".", devices=4))
        admin.wait_until(lambda: len({each.topic for each in admin.messages}) == 4)
    fields = {each.topic.split("/")[2]: json.loads(each.payload).keys() for each in admin.messages}
    assert [name for name in fields if "pressure" in fields[name]] == ["weather-07"]
    assert {name for name in fields if "humidity" not in fields[name]} == {"soil-1", "soil-2"}


def test_one_login_or_one_certificate_can_serve_the_fleet_and_a_wrong_one_is_named(tmp_path):
    gateway = AllTransportsGateway(tmp_path, anonymous=False)
    options = ["-c", gateway.server.config, "--write", "a/#", "--read", "a/#", "--password-file", "-"]
    run("user", "add", "fleet", *options, stdin="open sesame")
    cert, key = client_certificate(gateway.authority, "fleet")
    (password_file := tmp_path / "password").write_text("open sesame\n")
    with gateway:
        url, flags = gateway.urls["mqtts"], ["--site", "a", "--ca", gateway.authority.cert]
        assert delivered_all(live(url, *flags, "--user", "fleet", "--password-file", password_file))
        assert delivered_all(live(url, *flags, "--cert", cert, "--key", key))
        wrong = live(url, *flags, "--user", "fleet", "--password", "guess")
        untrusted = live(url, "--site", "a")
    assert wrong.returncode == 1 and "name and secret" in wrong.stderr
    assert untrusted.returncode == 1 and "is not trusted" in untrusted.stderr


def test_a_broker_that_is_not_there_is_reported_at_once():
    url = f"mqtt://127.0.0.1:{free_port()}"
    done = live(url, "--site", "a")
    assert (done.returncode, done.stderr) == (1, f"Error: Cannot connect to {url}: Connection refused.\n")


@pytest.mark.soak
def test_one_process_holds_five_thousand_devices(start_gateway):
    flags = ["--site", "acme/izmir", "--devices", 5000, "--interval", "20s", "--duration", "45s", "--json"]
    done = wakepost("sim", "--url", start_gateway().url, *flags)
    assert delivered_all(done) and json.loads(done.stdout)["readings"] >= 10_000
