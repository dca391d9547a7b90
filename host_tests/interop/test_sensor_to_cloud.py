"""From a sleeping sensor to the cloud, with real parts: MicroPython, the gateway's process, Mosquitto and paho."""

import json

import pytest

from host_tests.support.gateway.rig import SITE
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import program
from host_tests.support.programs.sim import LiveFleet

NAMES = [f"sensor-{number}" for number in range(1, 6)]


@pytest.fixture
def cloud(start_mosquitto):
    return start_mosquitto("persistence true")


@pytest.fixture
def gateway(start_gateway, cloud):
    return start_gateway(f'[bridge]\nurls = ["{cloud.url}"]')


def fleet_on_micropython(gateway, devices, interval):
    program("micropython")
    return LiveFleet(gateway.url, "--engine", "micropython", "--devices", devices, "--interval", interval)


def readings(client):
    """Each reading's device, and its `seq` counted from that device's first."""
    telemetry = [message for message in client.messages if message.topic.endswith("/telemetry")]
    seqs = {(message.topic.split("/")[2], json.loads(message.payload)["seq"]) for message in telemetry}
    first = dict(sorted(seqs, reverse=True))
    return {(name, seq - first[name] + 1) for name, seq in seqs}


def has_no_gaps(arrived):
    return all(seq == 1 or (name, seq - 1) in arrived for name, seq in arrived)


def test_five_devices_report_to_mosquitto_and_a_late_subscriber_gets_their_state(cloud, gateway):
    with Paho(cloud.url) as consumer:
        consumer.subscribe(f"{SITE}/+/telemetry")
        with fleet_on_micropython(gateway, 5, "1s") as fleet:
            consumer.wait_until(lambda: {(name, 3) for name in NAMES} <= readings(consumer))
            results = fleet.stop()
        consumer.wait_until(lambda: len(readings(consumer)) == results["readings"])
    assert results["delivered"] == results["readings"] and has_no_gaps(readings(consumer))
    assert json.loads(consumer.messages[0].payload).keys() == {"seq", "time", "temperature", "humidity"}

    with Paho(cloud.url) as late_subscriber:
        late_subscriber.subscribe(f"{SITE}/+/state")
        states = late_subscriber.receive(5)
    assert sorted(state.topic for state in states) == [f"{SITE}/{name}/state" for name in NAMES]
    assert all(state.retain and json.loads(state.payload)["interval_s"] == 1 for state in states)


def test_a_command_for_a_sleeping_device_runs_once_at_its_next_wake_and_is_answered(cloud, gateway):
    request = b'{"command":"set","output":"relay","value":true}'
    with (
        Paho(cloud.url) as operator,
        Paho(gateway.url) as local,
        fleet_on_micropython(gateway, 1, "1s") as fleet,
    ):
        operator.subscribe("operator/answers")
        operator.subscribe(f"{SITE}/sensor-1/telemetry")
        local.subscribe(f"{SITE}/sensor-1/#")
        operator.receive()
        fleet.wait_for("sleeps")

        operator.publish(
            f"{SITE}/sensor-1/command", request, 2, ResponseTopic="operator/answers", CorrelationData=b"42"
        )
        fleet.wait_for("command: b'42'")
        fleet.wait_for("wakes")
        fleet.wait_for("sleeps")
        fleet.stop()
        operator.wait_until(lambda: any(each.topic == "operator/answers" for each in operator.messages))

    (answer,) = [each for each in operator.messages if each.topic == "operator/answers"]
    assert json.loads(answer.payload) == {"command": "set", "ok": True, "result": {"relay": True}}
    assert answer.properties.CorrelationData == b"42"
    assert sum("command: b'42'" in line for line in fleet.trace) == 1
    # At the gateway, no more than one reading lies between the command and the state that shows its effect.
    kinds = [each.topic.rpartition("/")[2] for each in local.messages]
    since_command = kinds[kinds.index("command") :]
    assert since_command[: since_command.index("state")].count("telemetry") <= 1


def test_nothing_acknowledged_is_missing_after_an_outage_and_kill_9(cloud, gateway):
    with Paho(cloud.url, "consumer", expiry_s=3600) as consumer:
        consumer.subscribe(f"{SITE}/+/telemetry")
    with fleet_on_micropython(gateway, 5, "1s") as fleet:
        fleet.wait_for("makes telemetry 2")
        cloud.stop()
        for _ in range(2):  # With the cloud down, only the gateway holds what it acknowledges.
            fleet.wait_for("session-present")
            fleet.wait_for("<- PUBACK")
            gateway.kill()
            gateway.start()
        with Paho(gateway.url) as local:
            local.subscribe(f"{SITE}/+/telemetry")
            local.wait_until(lambda: {(name, 2) for name in NAMES} <= readings(local))
        results = fleet.stop()
    gateway.kill()

    cloud.start()
    gateway.start()
    with Paho(cloud.url, "consumer", expiry_s=3600) as consumer:
        consumer.wait_until(
            lambda: len(readings(consumer)) >= results["delivered"] and has_no_gaps(readings(consumer))
        )
    assert results["delivered"] > 10 and results["lost"] == 0
