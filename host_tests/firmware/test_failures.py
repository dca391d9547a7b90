"""Refusals, silence, outages, power cuts and damage."""

import contextlib
import itertools
import types

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from host_tests.support.board.node import Node, offline_for, started
from host_tests.support.gateway.rig import Rig
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import (
    CONNACK,
    CONNECT,
    PUBACK,
    PUBCOMP,
    PUBLISH,
    PUBREC,
    PUBREL,
    Ack,
    Connack,
)
from wakepost_tools.sim.device.power import PowerLost

HOUR = 3600
HOT = {"temperature": {"above": 30, "hysteresis": 1}}


def started_on_another_broker(**settings):
    node = Node(**settings)
    node.link.hides_user_properties = True
    node.wake()
    return node


def seqs(node, kind="telemetry"):
    return [message["seq"] for message in node.received(kind)]


def refuse(node, reason):
    """The broker answers each PUBLISH with `reason`, and takes none."""

    def answer(packet):
        if packet.kind != PUBLISH:
            return packet
        refusals.append(Ack(PUBREC if packet.qos == 2 else PUBACK, packet.packet_id, reason))
        return None

    def after_connack(packet):
        return b"".join(encode(each) for each in [packet] + [refusals.pop(0) for _ in refusals[:]])

    refusals = []
    node.link.to_broker, node.link.to_device = answer, after_connack


def sample_offline(node, count):
    """Takes that many readings in an outage."""
    offline_for(node, count * node.settings.config["sample_s"])


@pytest.mark.parametrize("stall", [None, b"\x40\x02\x00"], ids=["withheld", "cut short"])
def test_with_no_puback_the_wake_ends_by_its_deadline_and_the_reading_is_kept(stall):
    node = started()
    node.link.to_device = lambda packet: stall if packet.kind == PUBACK else packet
    node.wake()
    assert node.rig.machine.uptime - node.link.joins[-1] == pytest.approx(10, abs=0.1)
    node.link.heal()
    node.wake()
    assert seqs(node) == [1, 2, 2]


def test_a_wake_that_is_never_finished_ends_at_its_deadline():
    node = started(wake_s=5, timeout_s=20)
    node.link.lose(PUBACK)
    node.wake()
    assert node.rig.machine.uptime - node.link.joins[-1] == pytest.approx(5, abs=0.1)


def test_retries_start_at_a_second_and_double_with_jitter_to_a_cap():
    node = Node()
    node.link.down = True
    node.run(6 * HOUR)
    gaps = [later - earlier for earlier, later in itertools.pairwise(node.link.joins)]
    nominal = [min(2**failures, 1800) for failures in range(len(gaps))]
    assert gaps == pytest.approx(nominal, rel=0.26)
    assert len(set(gaps[-5:])) == 5


@pytest.mark.parametrize("reason", [0x89, 0x97])
def test_a_busy_broker_is_retried_later_and_the_data_is_kept(reason):
    node = started()
    refuse(node, reason)
    assert 24 <= node.wake() <= 40
    assert f"0x{reason:02X}" in node.logged("error")[0]
    node.link.heal()
    node.wake()
    assert seqs(node) == [1, 2]


def test_bad_credentials_are_signalled_and_retried_only_rarely_even_for_alarms():
    node = Node(thresholds=HOT)
    node.link.to_device = lambda packet: Connack(0x86) if packet.kind == CONNACK else None
    node.wake()
    node.temperature = 40.0
    node.run(2.9 * HOUR)
    assert (node.logged("rejected"), len(node.link.joins)) == ([0x86], 1)
    node.link.heal()
    node.run(2.2 * HOUR)
    assert sorted(seqs(node) + seqs(node, "alarm"))[:13] == list(range(1, 14))


def test_a_fleet_that_loses_power_together_does_not_reconnect_together():
    rig = Rig()
    fleet = [started(rig=rig, name=f"d{seed}", seed=seed, interval_s=60) for seed in range(20)]
    for node in fleet:
        node.power_cut()
    waits = [node.wake() for node in fleet]
    assert all(len(node.link.joins) == 1 for node in fleet)
    assert min(waits) < 15 and 45 < max(waits) < 60


def test_the_backlog_holds_over_5000_readings_and_drains_oldest_first_behind_alarms():
    node = started(sample_s=10, thresholds=HOT)
    sample_offline(node, 5100)
    assert node.flash.writes < 5100 / 6 * 3.1  # an append and both copies of its count, once a minute
    node.temperature = 31.0
    node.wake()
    published = [each for each in node.link.connections[-1].sent(PUBLISH) if b"seq" in each.message.payload]
    assert b'"high"' in published[0].message.payload
    assert seqs(node) == list(range(1, 5102))
    assert not [name for name in node.flash.files if name.startswith(("telemetry", "alarm"))]


@pytest.mark.parametrize("limit", ["capacity", "flash"])
def test_on_overflow_the_oldest_telemetry_goes_and_state_counts_it(limit):
    node = started(sample_s=10, backlog=300 if limit == "capacity" else 6000, thresholds=HOT)
    node.flash.capacity = 12_000 if limit == "flash" else 10**9
    node.link.down, node.temperature = True, 31.0
    sample_offline(node, 1000)
    node.run(HOUR)
    dropped = node.received("state")[-1]["dropped"]
    assert 600 < dropped < 900
    taken = node.logged("telemetry")
    assert seqs(node)[1:400] == taken[1 + dropped :][:399]
    assert len(node.received("alarm")) == 1


@given(st.data())
@hypothesis_settings(max_examples=25)
def test_damage_anywhere_costs_a_few_readings_at_most(data):
    node = started(sample_s=10)
    sample_offline(node, 150)
    place = data.draw(st.sampled_from(["memory", *sorted(node.flash.files)]))
    content = bytearray(node.flash.files.get(place, node.memory))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    if place == "memory":
        node.memory = bytes(content)
    else:
        node.flash.files[place] = bytes(content)
    joins = len(node.link.joins)
    while len(node.link.joins) == joins:
        node.wake()
    assert seqs(node) == sorted(set(seqs(node)))
    assert len(set(range(1, 151)) - set(seqs(node))) <= (6 if place == "memory" else 1)
    assert not [name for name in node.flash.files if name.startswith("telemetry")]


@pytest.mark.parametrize("interruption", ["power_cut", "reset"])
def test_a_reset_or_power_cut_at_any_step_neither_loses_nor_repeats_an_alarm_or_a_command(interruption):
    for step in itertools.count():
        node = started(interval_s=60, thresholds=HOT, outputs={"valve": 26})
        node.send_to_device("command", {"command": "set", "output": "valve", "value": True}, b"one")
        node.temperature = 31.0
        node.cut_power_after(step)
        with contextlib.suppress(PowerLost):
            node.wake()
            break
        getattr(node, interruption)()
        node.run(200)
        node.temperature = 20.0
        node.run(200)

        assert seqs(node, "alarm") == sorted(set(seqs(node, "alarm"))), step
        levels = [level for level, _ in itertools.groupby(alarm["level"] for alarm in node.received("alarm"))]
        assert levels == ["high", "ok"], step
        replies = {reply.get("error") for reply in node.received("reply")}
        assert replies in ({None}, {"interrupted by a reset"}), step
        assert len(node.logged("command")) == 1 or (not node.logged("command") and None not in replies), step
        assert node.received("status")[-1] == {"online": True}
    assert step > 20


@pytest.mark.parametrize("lost", [PUBLISH, PUBREC, PUBREL, PUBCOMP])
def test_after_a_power_cut_qos_2_resumes_and_reuses_no_identifier(lost):
    node = started(interval_s=60, thresholds=HOT)
    node.link.lose(lost)
    node.temperature = 31.0
    node.wake()
    node.power_cut()
    node.link.heal()
    node.temperature = 20.0
    node.wake(2)
    assert [alarm["level"] for alarm in node.received("alarm")] == ["high", "ok"]
    assert not node.link.connections[-1].up[0].clean_start


def test_with_no_record_of_its_session_it_starts_clean_until_that_is_answered():
    node = started()
    del node.flash.files["session"]
    node.power_cut()
    node.link.lose(CONNECT)
    node.wake(2)
    node.link.heal()
    node.wake(2)
    assert [connection.up[0].clean_start for connection in node.link.connections] == [True, True, True, False]


def test_a_session_lost_during_qos_2_sends_again_with_the_same_seq():
    node = started(thresholds=HOT)
    node.link.lose(PUBREL)
    node.temperature = 31.0
    node.wake()
    node.rig.connect("d1").drop()
    node.link.heal()
    node.wake()
    first, again = node.received("alarm")
    assert first == again


@pytest.mark.parametrize("power_cut", [False, True])
def test_if_a_lost_connack_may_hide_a_lost_session_another_broker_gets_the_alarm_again(power_cut):
    """Mosquitto passes it on only at PUBREL, so the first would have gone with the session."""
    node = started_on_another_broker(thresholds=HOT)
    node.link.lose(PUBREL)
    node.temperature = 31.0
    node.wake()
    node.rig.connect("d1").drop()
    node.link.heal()
    node.link.to_device = lambda packet: None
    node.wake()
    if power_cut:
        node.power_cut()
    node.link.heal()
    node.run(200)
    first, again = node.received("alarm")
    assert first == again


@pytest.mark.parametrize(("gateway", "lost"), [(True, PUBREL), (True, PUBCOMP), (False, PUBREL)])
def test_a_lost_connack_repeats_no_alarm_where_that_can_be_avoided(gateway, lost):
    rig = Rig()
    rig.machine.clock_trusted = False  # The device must know the gateway though it has never sent the time.
    node = started(rig=rig, thresholds=HOT) if gateway else started_on_another_broker(thresholds=HOT)
    node.link.lose(lost)
    node.temperature = 31.0
    node.wake()
    node.link.to_device = lambda packet: None
    node.wake()
    node.link.heal()
    node.wake()
    assert len(node.received("alarm")) == 1 and not node.link.connections[-1].up[0].clean_start


def test_a_device_knows_the_gateway_by_its_pre_shared_key_alone():
    node = Node(thresholds=HOT)
    node.link.hides_user_properties = node.link.uses_psk = True
    node.wake()
    node.link.lose(PUBCOMP)
    node.temperature = 31.0
    node.wake()
    node.reset()
    node.link.heal()
    node.run(1000)
    assert not [each for each in node.link.connections[2].sent(PUBLISH) if each.qos == 2]
    assert len(node.received("alarm")) == 1


def test_a_fault_ahead_of_the_schedule_backs_off_and_does_not_boot_again_at_once():
    node = Node(sensors=[{"driver": "pulse", "pin": 4}])
    node.pins.watch = None
    node.wake(6)
    assert node.wake() > 20


def test_a_read_gives_the_same_digits_as_the_telemetry():
    node = started(sensors=[{"driver": "thermometer", "decimals": 5}])
    node.temperature = 38.42371
    node.send_to_device("command", b"read")
    node.wake()
    assert node.received("reply")[0]["result"] == {"temperature": 38.42371}


def test_a_failed_sensor_is_reported_and_the_others_go_on():
    async def read(board, options):
        return {"depth": depth}

    node = Node(sensors=[{"driver": "gauge"}, {"driver": "thermometer"}, {"driver": "thermometer"}])
    node.modules["gauge"] = types.SimpleNamespace(UNITS={"depth": "cm"}, read=read)
    depth = float("nan")
    node.wake()
    depth = 12
    node.wake()
    assert [sorted(each) for each in node.received("telemetry")] == [
        ["seq", "temperature", "time"],
        ["depth", "seq", "temperature", "time"],
    ]
    clash = {"thermometer": "the field 'temperature' is taken; give this sensor a name"}
    assert [state["errors"] for state in node.received("state")] == [
        {"gauge": "a value is not a finite number", **clash},
        clash,
    ]


def test_a_flat_battery_keeps_the_radio_off_and_saves_what_waits():
    node = started(sample_s=60, battery={"pin": 35})
    node.wake(5)
    node.pins.battery_v = 3.0
    assert node.wake(2) == pytest.approx(HOUR)
    assert len(node.link.joins) == 1
    node.power_cut()
    node.pins.battery_v = 4.1
    node.run(200)
    assert seqs(node)[:6] == [1, 2, 3, 4, 5, 6]


def test_a_clock_that_steps_back_delays_neither_samples_nor_retries():
    node = started(interval_s=60)
    node.link.down = True
    node.run(600)
    node.link.heal()
    node.set_time_ms(node.time_ms() - 365 * 86_400_000)
    node.run(400)
    assert len(seqs(node)) >= 15


def test_one_reset_in_a_sensor_does_not_get_it_left_out():
    node = started()
    node.cut_power_after(2)
    with pytest.raises(PowerLost):
        node.wake()
    node.reset()
    node.run(1000)
    assert len(seqs(node)) == 2
    assert node.wake() == pytest.approx(900, abs=0.1)
