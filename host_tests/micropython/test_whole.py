"""The whole firmware on unix MicroPython: a wake as a process, its flash, and its targets."""

import json

import pytest

from host_tests.micropython import littlefs_cases
from host_tests.support.micropython import call, cases, micropython
from host_tests.support.node import settings
from host_tests.support.paho import Paho
from wakepost_node.payload import encode
from wakepost_tools.bench.device.report import measure

SENSOR = 'UNITS = {"level": "m³"}\nasync def read(board, options):\n    return {"level": 1 / 3}'


@pytest.mark.parametrize("broker", ["start_mosquitto", "start_gateway"])
def test_wakes_as_fresh_processes_report_raise_an_alarm_and_obey(broker, request, tmp_path):
    def wake():
        notes = micropython("-m", "wakepost_node.hw.unix", tmp_path, 900_000)
        return [json.loads(line)[0] for line in notes.splitlines()]

    server = request.getfixturevalue(broker)()
    (tmp_path / "user").mkdir()
    (tmp_path / "user" / "tank.py").write_text(SENSOR, encoding="utf-8")
    (tmp_path / "wakepost.json").write_text(
        json.dumps(settings(port=server.port, sensors=[{"driver": "tank"}]))
    )
    assert wake() == ["telemetry", "sleep"]
    with Paho(server.url) as cloud:
        cloud.subscribe("answers")
        cloud.subscribe("acme/izmir/d1/alarm", qos=2)
        cloud.publish("acme/izmir/d1/config", b'{"thresholds":{"level":{"below":0.5}}}', retain=True)
        cloud.publish("acme/izmir/d1/command", b"read", qos=2, ResponseTopic="answers", CorrelationData=b"7")
        notes = wake() + wake()
        assert (notes.count("command"), notes.count("alarm"), notes.count("error")) == (1, 1, 0)
        heard = {message.topic: message for message in cloud.receive(2)}
    assert heard["answers"].payload == b'{"command":"read","ok":true,"result":{"level":0.33}}'
    assert heard["answers"].properties.CorrelationData == b"7"
    assert json.loads(heard["acme/izmir/d1/alarm"].payload)["level"] == "low"


def test_payloads_are_the_same_bytes_on_both_interpreters():
    value = {"z": [0.1 + 0.2, -1e-9, 2.675, 1e14, 7, True, None], "°": 'ñ"\n\x7f', "a": {"b": 0.125, "B": ()}}
    script = f"from wakepost_node.payload import encode; print(encode({value!r}))"
    assert micropython("-c", script) == encode(value) + "\n"


@pytest.mark.parametrize("case", cases(littlefs_cases))
def test_on_littlefs(case):
    call(case)


def test_the_benchmark_meets_every_target():
    """It counts bytes, writes and round trips, and times nothing."""
    assert [row for row in measure() if row.target and row.ours > row.target] == []
