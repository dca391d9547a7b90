"""Commands, config, alarms and counts."""

import json
import types

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from host_tests.support.board.node import Node, started
from wakepost_gateway.mqtt.packets import PUBACK, PUBLISH, PUBREC
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, decode_properties
from wakepost_node.config import check_config
from wakepost_node.payload import encode, number

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def reply_to(node, command):
    node.send_to_device("command", command)
    node.wake()
    return node.received("reply")[-1]


def test_a_command_is_answered_on_its_response_topic_with_its_correlation_data():
    node = started()
    node.send_to_device("command", {"command": "status"}, b"\x00\xff", "apps/ñ/answers")
    node.wake()
    [reply] = node.received("apps/ñ/answers")
    assert reply == {"command": "status", "ok": True, "result": node.received("state")[0]}
    [packet] = [each for each in node.messages if each.message.topic == "apps/ñ/answers"]
    assert decode_properties(packet.message.properties).get(CORRELATION_DATA) == b"\x00\xff"


@pytest.mark.parametrize("refusal", ["reason code", "silence"])
def test_a_reply_that_the_broker_will_not_take_goes_to_the_reply_topic(refusal):
    def guard(packet):
        if packet.kind != PUBLISH or packet.topic != "forbidden":
            return packet
        if refusal == "reason code":
            node.link.connections[-1].unread += bytes((0x40, 3, *packet.packet_id.to_bytes(2), 0x87))
        return None

    node = started()
    node.link.to_broker = guard
    node.send_to_device("command", b"reboot", b"1", "forbidden")
    node.run(3600)
    assert node.received("reply") == [{"command": "reboot", "ok": True}]


def test_a_refused_state_costs_nothing_more_until_the_next_connection_sends_it_again():
    def refuse_state(packet):
        sent = node.link.connections[-1].sent(PUBLISH)
        states = [each.packet_id for each in sent if each.topic.endswith("/state")]
        if packet.kind == PUBACK and packet.packet_id in states:
            return bytes((0x40, 3, *packet.packet_id.to_bytes(2), 0x87))
        return packet

    node, unloads = Node(mode="connected", interval_s=60, outputs={"valve": 26}), []
    node.link.to_device = refuse_state
    node.run(100)
    node.send_to_device("command", {"command": "set", "output": "valve", "value": True})  # `state` is due.
    node.run(100)
    node.unload_overlays = lambda: unloads.append(1)
    node.run(600)
    assert (len(unloads), len(node.received("state")), len(node.link.connections)) == (0, 1, 1)
    node.link.to_broker = lambda packet: None
    node.run(300)
    node.link.heal()
    node.run(600)
    assert [each["outputs"]["valve"] for each in node.received("state")] == [False, True]


def test_many_waiting_commands_all_run_in_one_wake_and_in_order():
    node = started()
    for count in range(30):
        node.send_to_device("command", b"read", b"%d" % count)
    node.wake()
    assert node.logged("command") == [b"%d" % count for count in range(30)]
    assert len(node.received("reply")) == 30


def test_a_command_sent_before_the_first_subscription_runs_at_the_first_wake():
    node = Node()
    node.send_to_device("command", b"status")
    node.wake()
    assert len(node.received("reply")) == 1


def test_a_redelivered_command_does_nothing_twice_even_across_a_power_cut():
    node = started(interval_s=60)
    node.send_to_device("command", b"read", b"once")
    node.link.lose(PUBREC)
    node.wake()
    node.power_cut()
    node.link.heal()
    node.wake(2)
    node.send_to_device("command", b"read", b"once")
    node.wake()
    assert node.logged("command") == [b"once"]


def test_an_output_is_set_reported_and_restored_after_a_power_cut():
    node = started(outputs={"valve": 26})
    assert node.pins.outputs == {26: 0}
    assert reply_to(node, {"command": "set", "output": "valve", "value": True})["result"] == {"valve": True}
    assert node.received("state")[-1]["outputs"] == {"valve": True}
    node.power_cut()
    node.pins.outputs.clear()
    node.wake()
    assert node.pins.outputs == {26: 1}


@pytest.mark.parametrize("mode", ["sleep", "connected"])
def test_reboot_answers_first_and_then_comes_back(mode):
    node = Node(mode=mode)
    node.send_to_device("command", b"reboot")
    node.run(10)
    assert node.received("reply") == [{"command": "reboot", "ok": True}]
    assert len(node.link.joins) == len(node.received("state")) == 2


def test_a_users_command_gets_its_request_and_its_failure_is_the_reply():
    async def run(board, request):
        return {"litres": 10 / request["seconds"]}

    node = started(commands=["water"])
    node.modules["water"] = types.SimpleNamespace(run=run)
    assert reply_to(node, {"command": "water", "seconds": 4})["result"] == {"litres": 2.5}
    assert reply_to(node, {"command": "water"})["error"] == "KeyError: 'seconds'"


@pytest.mark.parametrize(
    ("payload", "error"),
    [
        (b"dance", "no such command; there are: read, reboot, set, status"),
        (b'{"command":"set","output":"pump"}', "no output 'pump'; there are: valve"),
        (b'{"command":"set","output":"valve","value":"off"}', "value must be true or false"),
        (b'{"command":"\\ud800"}', "no such command"),
        (b'{"command":"set","output":"\\ud800"}', "no output"),
        *[(payload, "expected JSON") for payload in (b"", b"\xff", b"[1]", b'{"command":1}', b"[" * 900)],
    ],
)
def test_a_bad_command_gets_a_reply_with_the_cause(payload, error):
    reply = reply_to(started(outputs={"valve": 26}), payload)
    assert not reply["ok"] and reply["error"].startswith(error)


def test_config_changes_intervals_and_a_bad_one_leaves_the_last_good_one():
    node = started()
    node.send_to_device("config", {"interval_s": 600, "sample_s": 200})
    assert node.wake() == pytest.approx(200, abs=1)
    node.send_to_device("config", {"interval_s": 0})
    node.wake(3)
    state = node.received("state")[-1]
    assert (state["interval_s"], state["sample_s"]) == (600, 200)
    assert state["errors"] == {"config": "interval_s must be a whole number of seconds from 1 to 604800"}

    node.power_cut()
    node.wake()
    assert node.wake() == pytest.approx(200, abs=1)
    node.send_to_device("config", b"")
    assert node.wake(3) == pytest.approx(900, abs=1)
    assert "errors" not in node.received("state")[-1]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ([], "must be a JSON object"),
        ({"interval": 5}, "unknown key 'interval'"),
        ({"sample_s": True}, "sample_s must be a whole number"),
        ({"diagnostics": 1}, "true or false"),
        ({"thresholds": {"depth": {"above": 1}}}, "no such field; there are temperature"),
        ({"thresholds": {"temperature": {"hysteresis": 1}}}, "needs 'above' or 'below'"),
        ({"thresholds": {"temperature": {"above": "30"}}}, "above must be a number"),
        ({"thresholds": {"temperature": {"above": float("nan")}}}, "above must be a number"),
        ({"thresholds": {"temperature": {"above": 1, "below": 2}}}, "'below' must be less"),
        ({"thresholds": {"temperature": {"above": 1, "hysteresis": -1}}}, "cannot be negative"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(config, cause):
    with pytest.raises(ValueError, match=cause):
        check_config(config, ["temperature"])


@given(st.sampled_from(["command", "config"]), st.binary(max_size=40) | JSON)
@settings(max_examples=40)
def test_no_config_or_command_stops_the_readings(kind, payload):
    assume(payload not in (b"read", b"reboot"))  # These rightly add a reading, or a connection.
    node = started()
    node.send_to_device(kind, payload)
    node.wake(2)
    assert len(node.received("telemetry")) == len(node.link.joins) == 3


def test_an_alarm_goes_at_once_and_clears_only_past_its_hysteresis():
    node = started(sample_s=10, thresholds={"temperature": {"above": 30, "below": 2, "hysteresis": 1}})
    levels = []
    for node.temperature in (30.0, 30.5, 29.5, 30.5, 28.9, 1.0, 2.5, 31.0):
        node.wake()
        levels.append(len(node.received("alarm")))
    assert levels == [0, 1, 1, 1, 2, 3, 3, 4]
    assert [(alarm["level"], alarm.get("limit"), alarm["value"]) for alarm in node.received("alarm")] == [
        ("high", 30, 30.5),
        ("ok", None, 28.9),
        ("low", 2, 1.0),
        ("high", 30, 31.0),
    ]
    assert node.received("state")[-1]["alarms"] == {"temperature": "high"}


def test_a_refused_alarm_is_kept_and_one_accepted_behind_it_is_not_repeated():
    def refuse_first(packet):
        if packet.kind == PUBLISH and b'"level":"high"' in packet.message.payload:
            refusals.append(packet.packet_id)
            node.link.connections[-1].unread += bytes((0x50, 3, *packet.packet_id.to_bytes(2), 0x97))
            packet.qos, packet.message.payload = 0, b"{}"  # it still sets the alias
        return packet

    refusals = []
    node = started(sample_s=10, thresholds={"temperature": {"above": 30}})
    node.link.down = True
    for node.temperature in (31.0, 20.0):
        node.run(15)
    node.link.heal()
    node.link.to_broker = refuse_first
    node.run(200)
    node.link.heal()
    node.run(600)
    assert len(refusals) > 1
    assert [alarm["level"] for alarm in node.received("alarm") if alarm] == ["ok", "high"]


def test_counts_are_totals_that_go_only_when_they_change_and_survive_a_power_cut():
    node = started(sensors=[{"driver": "pulse", "pin": 4, "name": "rain"}], interval_s=60)
    node.pins.changes = 6
    node.wake(3)
    node.power_cut()
    node.wake()
    node.pins.changes = 2
    node.wake()
    assert [count["rain"] for count in node.received("count")] == [0, 3, 4]
    assert node.received("state")[0]["counters"] == {"rain": "pulses"}


@given(JSON)
def test_payloads_are_json(value):
    assert json.loads(encode(value).encode()) == value


@given(st.floats(-1e9, 1e9), st.integers(0, 6))
def test_a_number_is_within_half_of_its_last_place(value, decimals):
    text = number(value, decimals)
    assert json.loads(text) == pytest.approx(value, abs=0.51 * 10**-decimals + 2e-7)
    assert text not in ("-0", "-0.0")


def test_a_command_outlives_a_lost_session_and_one_too_large_does_not_block_it():
    node = started()
    node.send_to_device("command", {"command": "read", "padding": "x" * 2000}, b"large")
    node.send_to_device("command", b"read", b"small")
    node.rig.connect("d1").drop()
    node.wake()
    assert node.logged("command") == [b"small"]
