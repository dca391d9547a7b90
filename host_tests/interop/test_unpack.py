"""`wakepost unpack`, as a process, on real Mosquitto."""

import re
import shlex
import signal
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection
from itertools import count

import pytest

from host_tests.support.gateway.cloud import backlog, topic
from host_tests.support.gateway.rig import SITE
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import (
    WAKEPOST_WITH_SHORT_BACKOFF,
    eventually,
    program,
    wakepost,
)
from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.packs import Entry, Pack
from wakepost_tools.bench.servers import free_port

PACKS = f"{SITE}/packs"
READINGS = f"{SITE}/+/telemetry"


@pytest.fixture
def start_unpack(tmp_path):
    processes, numbers = [], count()

    def start(cloud, *options):
        log = tmp_path / f"{next(numbers)}.log"
        usual = "--url", cloud.url, "--site", SITE, "--state", tmp_path / "state"
        command = [*WAKEPOST_WITH_SHORT_BACKOFF, "unpack", *usual, *options]
        with log.open("w") as output:
            processes.append(process := subprocess.Popen(command, stderr=output))
        process.log = log.read_text
        eventually(lambda: "unpacking" in process.log() or process.poll() is not None)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def pack(number, *entries, time=None):
    return packs.encode(Pack(b"%8d" % number, [Entry(*each) for each in entries], time))


def pack_of_one(number):
    return pack(number, (topic("telemetry"), b"%d" % number))


def test_unpack_stops_on_sigterm_though_a_script_started_it_in_the_background(start_mosquitto, start_unpack):
    cloud = start_mosquitto()
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # What a shell does for `&`.
    try:
        unpack = start_unpack(cloud)
    finally:
        signal.signal(signal.SIGINT, before)
    unpack.terminate()
    assert unpack.wait(10) == 0


def test_a_stop_finishes_the_pack_that_is_being_published(start_mosquitto, start_unpack):
    cloud = start_mosquitto()
    unpack = start_unpack(cloud)
    with Paho(cloud.url) as client:
        client.subscribe(topic("alarm"))
        client.publish(PACKS, pack(1, (topic("alarm"), b"first"), *backlog(2000)))
        client.receive()
    unpack.terminate()
    assert unpack.wait() == 0 and "packs=1 messages=2001" in unpack.log()


def test_packed_readings_come_out_as_they_went_in(start_mosquitto, start_gateway, start_unpack):
    cloud = start_mosquitto()
    start_unpack(cloud)
    gateway = start_gateway(
        f'[bridge]\nurls = ["{cloud.url}"]\npack_age = "0.2s"\n[types.telemetry]\npack = true'
    )
    with Paho(cloud.url) as consumer, Paho(gateway.url) as device:
        consumer.subscribe(READINGS)
        for message in (messages := backlog(100)):
            device.publish(*message)
        device.publish(topic("telemetry"), b"\0\xff", UserProperty=("ñ", "°"), MessageExpiryInterval=600)
        *plain, binary = consumer.receive(101)
    assert [(each.topic, each.payload) for each in plain] == messages
    assert (binary.payload, binary.properties.UserProperty) == (b"\0\xff", [("ñ", "°")])
    assert 500 < binary.properties.MessageExpiryInterval <= 600


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_packs_wait_for_unpack_and_repeats_are_dropped_across_a_restart(
    start_mosquitto, start_unpack, protocol
):
    cloud = start_mosquitto()
    unpack = start_unpack(cloud, "--protocol", protocol)
    with Paho(cloud.url) as client:
        client.subscribe(READINGS)
        for number in 1, 1, 2:
            client.publish(PACKS, pack_of_one(number))
        assert client.payloads(2) == [b"1", b"2"]
        unpack.terminate()
        assert unpack.wait() == 0 and "repeats=1" in unpack.log()
        for number in 1, 3:
            client.publish(PACKS, pack_of_one(number))
        start_unpack(cloud, "--protocol", protocol)
        client.wait_until(lambda: b"3" in [each.payload for each in client.messages])
        assert b"1" not in [each.payload for each in client.messages]


def test_a_bad_pack_is_refused_whole_and_kept(start_mosquitto, start_unpack, tmp_path):
    cloud = start_mosquitto()
    unpack = start_unpack(cloud)
    good = topic("telemetry"), b"in a bad pack"
    bad = [
        b"",
        pack_of_one(1)[:-1],
        b"WP\x03" + pack_of_one(1)[3:],
        pack(2, good, (f"{SITE}2/d1/telemetry", b"")),
        pack(3, good, (PACKS, pack_of_one(1))),
        pack(4, good, (f"{SITE}/#", b"")),
        pack(5, (*good, 1, False, b"\x23\x00\x01")),
        pack(6, good, (topic("telemetry"), bytes(9_000_000))),
    ]
    with Paho(cloud.url) as client:
        client.subscribe(READINGS)
        expired = pack(7, (topic("telemetry"), b"old", 1, False, b"", 60), time=int(time.time()) - 100)
        for payload in [*bad, expired, pack_of_one(8)]:
            client.publish(PACKS, payload)
        assert client.payloads(1) == [b"8"]
    assert {path.read_bytes() for path in (tmp_path / "state/refused").iterdir()} == set(bad)
    assert unpack.log().count("refusal: a pack is kept") == len(bad)
    assert unpack.log().count("connected to") == 1


@pytest.mark.parametrize("killed", [False, True])
def test_a_pack_is_acknowledged_only_once_its_contents_are_accepted(
    start_mosquitto, start_unpack, tmp_path, killed
):
    rights = tmp_path / "rights"
    rights.write_text(f"topic readwrite {PACKS}\ntopic read {READINGS}\n")
    cloud, port = start_mosquitto(f"acl_file {rights}"), free_port()
    unpack = start_unpack(cloud, "--http", str(port))
    with Paho(cloud.url) as client:
        client.subscribe(READINGS)
        client.publish(PACKS, pack(1, *(messages := backlog(50))))
        # By then no message is in flight, which the new rights would let overtake the refused ones.
        eventually(lambda: "refuses the messages" in get(port, "/health")[1])
        assert "not authorized" in unpack.log()
        if killed:
            unpack.kill()
            unpack.wait()
        rights.write_text("topic readwrite #\n")
        cloud.process.send_signal(signal.SIGHUP)
        if killed:
            start_unpack(cloud)
        assert [(each.topic, each.payload) for each in client.receive(50)] == messages


def test_a_pack_with_a_property_that_mosquitto_rejects_is_kept_and_published_with_it_escaped(
    start_mosquitto, start_unpack, tmp_path
):
    cloud = start_mosquitto()
    unpack = start_unpack(cloud)
    poison = pack(1, (topic("telemetry"), b"1", 1, False, b"\x26\0\2fw\0\x041.0\n"))
    with Paho(cloud.url) as client:
        client.subscribe(READINGS)
        for payload in poison, pack_of_one(2):
            client.publish(PACKS, payload)
        first, second = client.receive(2)
    assert (first.properties.UserProperty, second.payload) == ([("fw", "1.0\\n")], b"2")
    eventually(lambda: "a pack is kept" in unpack.log())
    assert [path.read_bytes() for path in (tmp_path / "state/refused").iterdir()] == [poison]
    assert unpack.log().count("connected to") == 1


def test_a_pack_that_gets_unpack_disconnected_is_set_aside_and_the_rest_goes_on(
    start_mosquitto, start_unpack, tmp_path
):
    cloud = start_mosquitto()
    unpack = start_unpack(cloud)
    too_deep = topic("telemetry") + "/x" * 300  # Mosquitto closes the connection on it.
    poison = pack(1, (topic("telemetry"), b"0"), (too_deep, b"poison"), (topic("telemetry"), b"1"))
    with Paho(cloud.url) as client:
        client.subscribe(READINGS)
        for payload in poison, pack_of_one(2):
            client.publish(PACKS, payload)
        client.wait_until(lambda: b"2" in [each.payload for each in client.messages])
    eventually(lambda: "a pack is kept" in unpack.log())
    assert list(dict.fromkeys(each.payload for each in client.messages)) == [b"0", b"1", b"2"]
    assert [path.read_bytes() for path in (tmp_path / "state/refused").iterdir()] == [poison]
    assert "ends the connection" in unpack.log()


def test_a_group_shares_the_work(start_mosquitto, start_unpack):
    cloud = start_mosquitto()
    members = [start_unpack(cloud, "--group", "g") for _ in range(2)]
    with Paho(cloud.url) as client:
        client.subscribe(READINGS)
        for number in range(10):
            client.publish(PACKS, pack_of_one(number))
        assert sorted(client.payloads(10)) == [b"%d" % number for number in range(10)]
    assert "give each a --group" in start_unpack(cloud).log()
    for member in members:
        member.terminate()
        member.wait()
        assert "messages=5" in member.log()


def test_unpack_exits_with_the_cause_if_its_login_is_refused(start_mosquitto, tmp_path):
    cloud = start_mosquitto("allow_anonymous false")
    result = wakepost("unpack", "--url", cloud.url, "--site", SITE, "--state", tmp_path)
    assert result.returncode == 1 and "not authorized" in result.stderr and "Traceback" not in result.stderr


def test_each_site_is_served_and_confined_to_its_own_topics(start_mosquitto, start_unpack):
    cloud = start_mosquitto()
    unpack = start_unpack(cloud, "--site", "b", "--site", "farms/+", "--site", "farms/1")
    sites = SITE, "b", "farms/1", "farms/2"
    with Paho(cloud.url) as client:
        client.subscribe("#")
        client.publish("farms/1/packs", pack(9, ("farms/2/d1/telemetry", b"forged")))
        client.publish("farms/1/packs", pack(8, ("farms/1/receipts", b"forged")))
        for site in sites:  # The same id in each.
            client.publish(f"{site}/packs", pack(1, (f"{site}/d1/telemetry", b"real")))
        receipts = {f"{site}/receipts" for site in sites}
        client.wait_until(
            lambda: receipts <= {each.topic for each in client.messages if b"done" in each.payload}
        )
    published = [
        (each.topic, each.payload) for each in client.messages if each.payload in (b"real", b"forged")
    ]
    assert published == [(f"{site}/d1/telemetry", b"real") for site in sites]
    assert unpack.log().count("a pack is kept") == 2


def test_a_site_that_unpack_may_not_publish_does_not_hold_up_the_others(
    start_mosquitto, start_unpack, tmp_path
):
    rights = tmp_path / "rights"
    rights.write_text(f"topic readwrite {SITE}/#\ntopic readwrite b/+\n")
    cloud = start_mosquitto(f"acl_file {rights}")
    start_unpack(cloud, "--site", "b")
    with Paho(cloud.url) as client:
        client.subscribe("#")
        client.publish("b/packs", pack(1, ("b/d1/telemetry", b"1")))
        client.publish(PACKS, pack_of_one(2))
        client.wait_until(lambda: any(b"done" in each.payload for each in client.messages))
    assert [each.topic for each in client.messages if b"done" in each.payload] == [f"{SITE}/receipts"]


def test_packs_that_only_a_logger_received_arrive_once_unpack_starts(
    start_mosquitto, start_gateway, start_unpack
):
    cloud = start_mosquitto()
    gateway = start_gateway(
        f'[bridge]\nurls = ["{cloud.url}"]\npack_age = "0.1s"\n[types.telemetry]\npack = true'
    )
    with Paho(cloud.url) as logger, Paho(gateway.url) as device:
        logger.subscribe("#")
        for message in (messages := backlog(20)):
            device.publish(*message)
        eventually(lambda: gateway.api.get("uplink")["unconfirmed"] == 20)
        start_unpack(cloud, "--site", "acme/+")
        eventually(lambda: gateway.api.get("uplink")["waiting"] == 0, 10)
        logger.wait_until(lambda: messages[-1] in [(each.topic, each.payload) for each in logger.messages])
    assert [
        (each.topic, each.payload) for each in logger.messages if each.topic.endswith("/telemetry")
    ] == messages


def test_health_and_metrics_follow_the_broker(start_mosquitto, start_unpack):
    cloud, port = start_mosquitto(), free_port()
    start_unpack(cloud, "--http", str(port))
    assert get(port, "/health") == (200, '{"ok": true}')
    with Paho(cloud.url) as client:
        client.publish(PACKS, pack(1, *backlog(7)))
    eventually(lambda: "\nwakepost_unpack_messages_total 7.0\n" in get(port, "/metrics")[1])
    assert "Cannot listen" in start_unpack(cloud, "--group", "g", "--http", str(port)).log()
    cloud.process.kill()
    eventually(lambda: get(port, "/health")[0] == 503)
    assert "\nwakepost_unpack_healthy 0.0\n" in get(port, "/metrics")[1]


def test_the_unit_passes_systemds_checks_and_its_command_unpacks(start_mosquitto, tmp_path):
    cloud, unit = start_mosquitto(), tmp_path / "wakepost-unpack.service"
    options = "--url", cloud.url, "--site", "a", "--site", "b/+", "--group", "g", "-o", unit
    assert wakepost("systemd", "unpack", *options).returncode == 0
    assert "StateDirectory=wakepost-unpack\n" in unit.read_text()
    for check in ["verify"], ["security", "--offline=true", "--threshold=30"]:
        assert subprocess.run([program("systemd-analyze"), *check, unit], capture_output=True).returncode == 0
    assert wakepost("systemd", "unpack", *options, "--state", tmp_path).returncode == 0
    (command,) = re.findall("^ExecStart=(.*)", unit.read_text(), re.MULTILINE)
    with subprocess.Popen(shlex.split(command), stderr=subprocess.PIPE, text=True) as process:
        line = next(line for line in process.stderr if "unpacking" in line)
        process.terminate()
    assert "$share/g/a/packs, $share/g/b/+/packs" in line
