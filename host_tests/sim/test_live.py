"""`wakepost sim --url`, against real brokers."""

import json

import pytest

from host_tests.support.gateway.transports import AllTransportsGateway, client_certificate
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import free_port, program, wakepost
from host_tests.support.programs.sim import LiveFleet
from host_tests.support.programs.site import run, site, workdir  # noqa: F401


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
def test_devices_log_in_over_tls_with_the_files_that_device_add_saves(site, engine):  # noqa: F811
    program("micropython")
    run("device", "add", "north")
    run("device", "add", "south")
    site.start()
    trust = ["--ca", site.ca] if engine == "micropython" else []
    with site.admin() as admin:
        admin.subscribe("acme/izmir/+/telemetry")
        assert delivered_all(live(site.tls_url, "--logins", site.folder, "--engine", engine, *trust))
        admin.wait_until(lambda: {each.topic.split("/")[2] for each in admin.messages} == {"north", "south"})


def test_one_login_or_one_certificate_can_serve_the_fleet_and_a_wrong_one_is_named(tmp_path):
    gateway = AllTransportsGateway(tmp_path, anonymous=False)
    run(
        "user",
        "add",
        "fleet",
        "-c",
        gateway.server.config,
        "--write",
        "a/#",
        "--read",
        "a/#",
        "--password-file",
        "-",
        stdin="open sesame",
    )
    cert, key = client_certificate(gateway.authority, "fleet")
    with gateway:
        url, flags = gateway.urls["mqtts"], ["--site", "a", "--ca", gateway.authority.cert]
        assert delivered_all(live(url, *flags, "--user", "fleet", "--password", "open sesame"))
        assert delivered_all(live(url, *flags, "--cert", cert, "--key", key))
        wrong, untrusted = (
            live(url, *flags, "--user", "fleet", "--password", "guess"),
            live(url, "--site", "a"),
        )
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
