"""The whole firmware on unix MicroPython: a wake as a process, and its flash."""

import json
import shutil
import struct

import pytest

from host_tests.micropython import littlefs_cases
from host_tests.support.board.micropython import call, cases, micropython
from host_tests.support.board.node import settings
from host_tests.support.board.relay import RecordingRelay
from host_tests.support.programs.paho import Paho
from wakepost_node.payload import encode

SENSOR = 'UNITS = {"level": "m³"}\nasync def read(board, options):\n    return {"level": %r}'


def tank_in(folder, port, level=1 / 3, **values):
    """Writes the settings and the driver of a board that measures `level`."""
    (folder / "user").mkdir(parents=True, exist_ok=True)
    (folder / "user" / "tank.py").write_text(SENSOR % level, encoding="utf-8")
    values = settings(port=port, sensors=[{"driver": "tank"}], **values)
    (folder / "wakepost.json").write_text(json.dumps(values))
    return folder


@pytest.mark.parametrize("start", ["start_mosquitto", "start_gateway"])
def test_wakes_as_fresh_processes_report_raise_an_alarm_and_run_a_command(start, request, tmp_path):
    def wake():
        events = micropython("-m", "wakepost_node.hw.unix", tmp_path, 900_000)
        return [json.loads(line)[0] for line in events.splitlines()]

    server = request.getfixturevalue(start)()
    tank_in(tmp_path, server.port)
    assert wake() == ["telemetry", "sleep"]
    with Paho(server.url) as cloud:
        cloud.subscribe("answers")
        cloud.subscribe("acme/izmir/d1/alarm", qos=2)
        cloud.publish("acme/izmir/d1/config", b'{"thresholds":{"level":{"below":0.5}}}', retain=True)
        cloud.publish("acme/izmir/d1/command", b"read", qos=2, ResponseTopic="answers", CorrelationData=b"7")
        events = wake() + wake()
        assert (events.count("command"), events.count("alarm"), events.count("error")) == (1, 1, 0)
        received = {message.topic: message for message in cloud.receive(2)}
    assert received["answers"].payload == b'{"command":"read","ok":true,"result":{"level":0.33}}'
    assert received["answers"].properties.CorrelationData == b"7"
    assert json.loads(received["acme/izmir/d1/alarm"].payload)["level"] == "low"


def test_copies_of_a_board_never_share_a_seq_on_mosquitto(start_mosquitto, tmp_path):
    server = start_mosquitto()
    new = tank_in(tmp_path / "new", server.port)
    with Paho(server.url) as consumer:
        consumer.subscribe("acme/izmir/d1/telemetry")
        for name, original in [("a", new), ("b", new), ("c", tmp_path / "a"), ("d", tmp_path / "a")]:
            shutil.copytree(original, tmp_path / name, ignore=shutil.ignore_patterns("rtc"))
            # A different skip for each, as boards are not swapped within a second.
            for _ in range(1 if original == new else 2):
                micropython("-m", "wakepost_node.hw.unix", tmp_path / name, ord(name) * 900_000)
        assert len({json.loads(payload)["seq"] for payload in consumer.payloads(4)}) == 4


def test_calibration_a_change_and_a_delayed_alarm_last_from_process_to_process(start_gateway, tmp_path):
    server = start_gateway()
    rule = {"above": 32.1, "hysteresis": 1, "for": 120, "change": 5, "scale": 2, "offset": 0.1}
    with Paho(server.url) as consumer:
        consumer.subscribe("acme/izmir/d1/alarm", qos=2)
        sent = []
        for level in (10, 12, 12.5, 17, 17, 17, 15.51, 15.5):
            tank_in(tmp_path, server.port, level, interval_s=21_600, sample_s=60, thresholds={"level": rule})
            micropython("-m", "wakepost_node.hw.unix", tmp_path, 60_000)
            sent.append(not any(tmp_path.glob("data/telemetry*")))
        alarms = [json.loads(payload) for payload in consumer.payloads(2)]
    assert sent == [True, False, True, True, False, True, False, True]
    assert [(each["level"], each["value"]) for each in alarms] == [("high", 34.1), ("ok", 31.1)]


def test_an_alarm_survives_mosquitto_losing_the_session_and_the_link_losing_the_connack(
    start_mosquitto, tmp_path
):
    def wake(cut_at=None):
        with relay.relaying(cut_at):
            micropython("-m", "wakepost_node.hw.unix", tmp_path, 900_000)

    server = start_mosquitto()
    with RecordingRelay(server.port) as relay, Paho(server.url) as cloud:
        tank_in(tmp_path, relay.port, thresholds={"level": {"below": 0.5}})
        cloud.subscribe("acme/izmir/d1/alarm", qos=2)
        wake(cut_at=0x62)  # PUBREL
        Paho(server.url, client_id="d1").close()  # a clean start, which ends the device's session
        wake(cut_at=0x20)  # CONNACK
        assert not cloud.messages
        wake()
        assert json.loads(cloud.payloads()[0])["level"] == "low"


def test_payloads_are_the_same_bytes_on_both_interpreters():
    value = {"z": [0.1 + 0.2, -1e-9, 2.675, 1e14, 7, True, None], "°": 'ñ"\n\x7f', "a": {"b": 0.125, "B": ()}}
    script = f"from wakepost_node.payload import encode; print(encode({value!r}))"
    assert micropython("-c", script) == encode(value) + "\n"


@pytest.mark.parametrize("typed", ["0.0005", "21.3", "-9.7", "1006.53", "9999.9", "101325.3"])
def test_a_threshold_in_single_precision_reads_as_it_was_typed(typed):
    assert encode(struct.unpack("f", struct.pack("f", float(typed)))[0]) == typed


def test_a_link_that_is_slow_but_moving_times_out_no_write_and_starves_no_watchdog():
    script = """
from wakepost_node.hw.link import Link

class Slow(Link):
    now_ms = 0
    def ticks_ms(self):
        return self.now_ms
    def _wait(self, event, deadline_ms):
        self.now_ms += 400
        return self.now_ms < deadline_ms

class Socket:
    write = readinto = lambda self, data: 1

link = Slow(None, "")
link._socket, link._dialled, link.feed = Socket(), "", lambda: print("fed")
link.send(bytes(10), 1000)
print(link.now_ms, link.recv(bytearray(1), 1000))
"""
    assert micropython("-c", script).split() == ["fed", "3600", "1"]


@pytest.mark.parametrize("case", cases(littlefs_cases))
def test_on_littlefs(case):
    call(case)
