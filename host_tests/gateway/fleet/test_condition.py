"""Each device's status, alarms and readings, across time and restarts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from host_tests.support.gateway.fleet import FleetRig
from host_tests.support.gateway.rig import SITE
from wakepost_gateway.fleet import activity
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.store.accounts import Accounts, Device

KINDS = ["telemetry", "count", "diagnostics", "state", "status", "alarm", "reply", "config"]
HIGH = {"seq": 1, "field": "temperature", "level": "high", "limit": 30, "value": 31.4}


def test_a_device_is_awake_then_asleep_then_overdue_then_offline(rig):
    rig.join("shed")
    assert rig.status("shed") == "asleep"
    assert rig.fleet.condition("shed").due_at == pytest.approx(rig.core.services.clock.now + 900)
    rig.wait(1000)
    assert rig.status("shed") == "asleep"
    rig.wait(200)
    assert rig.status("shed") == "overdue"
    rig.wait(1520)
    assert rig.status("shed") == "offline"
    rig.wake("shed")
    assert rig.status("shed") == "awake"


def test_a_registered_device_is_new_until_it_connects():
    rig = FleetRig(accounts=Accounts(devices={"shed": Device("0" * 64)}))
    assert rig.fleet.names() == {"shed"}
    assert rig.status("shed") == "new"


def test_other_clients_and_topics_are_not_devices(rig):
    client = rig.connect("laptop", expiry_s=100)
    for topic in ("notes/x", "a/b/telemetry", "/telemetry", "typo/config", "/state"):
        client.publish(f"{SITE}/{topic}", b"{}", retain=True)
    assert rig.fleet.names() == set()


def test_a_device_that_should_stay_connected_is_overdue_as_soon_as_it_is_not(rig):
    rig.join("pump", mode="connected")
    assert rig.status("pump") == "overdue"


def test_a_device_with_no_will_still_goes_offline(rig):
    rig.connect("script").publish(f"{SITE}/shed/state", b'{"interval_s":60}')
    rig.wait(200)
    assert rig.status("shed") == "offline"


def test_each_status_is_still_correct_after_a_crash(rig):
    rig.join("gone")
    rig.wait(1600)
    rig.join("late")
    rig.wait(1200)
    rig.join("well")
    rig.wait(1)
    rig.crash(down_s=5)
    assert {name: rig.status(name) for name in rig.fleet.names()} == {
        "gone": "offline",
        "late": "overdue",
        "well": "asleep",
    }


def test_wakes_missed_while_the_gateway_was_off_do_not_make_a_device_overdue(rig):
    rig.join("shed")
    rig.restart_cleanly(down_s=20_000)
    assert rig.status("shed") == "asleep"
    rig.wait(1200)
    assert rig.status("shed") == "overdue"


def test_an_alarm_survives_a_crash_and_lasts_until_it_is_cleared(rig):
    rig.join("shed")
    rig.report("shed", alarm=HIGH)
    rig.wait(1)
    rig.crash()
    assert rig.fleet.condition("shed").alarms == {"temperature": "high"}
    rig.report("shed", alarm=HIGH | {"level": "ok"})
    assert not rig.fleet.condition("shed").alarms


@pytest.mark.parametrize("setting", ["retain = false", 'expiry = "1m"'])
def test_an_alarm_is_shown_though_the_state_that_holds_it_is_not_kept(setting):
    rig = FleetRig(f"[types.state]\n{setting}")
    rig.report("shed", alarm=HIGH)
    rig.join("shed", alarms={"temperature": "high"})
    rig.wait(120)
    rig.crash()
    assert rig.fleet.condition("shed").alarms == {"temperature": "high"}
    rig.join("shed")
    assert not rig.fleet.condition("shed").alarms


def test_a_later_state_overrules_an_alarm(rig):
    rig.report("shed", alarm=HIGH)
    rig.join("shed", alarms={"battery": "low"})
    rig.wait(1)
    rig.crash()
    assert rig.fleet.condition("shed").alarms == {"battery": "low"}


def test_the_battery_comes_from_the_later_of_state_and_diagnostics(rig):
    rig.join("shed")
    rig.wait(1)
    rig.report("shed", diagnostics={"battery": 3.65})
    assert rig.fleet.condition("shed").battery == 3.65
    rig.wait(1)
    rig.join("shed", battery=3.6)
    assert rig.fleet.condition("shed").battery == 3.6


def test_the_last_reading_survives_a_restart_with_its_age(rig):
    rig.report("shed", telemetry={"seq": 1, "temperature": 21.5}, count={"seq": 2, "rain": 7})
    rig.restart_cleanly(down_s=60)
    latest = rig.fleet.latest("shed")
    assert latest.values == {"temperature": 21.5, "rain": 7}
    assert rig.core.services.clock.now - latest.at == pytest.approx(60)


def test_readings_are_saved_after_a_delay_and_no_timer_is_left_running(rig):
    count = activity.SAVES_PER_SLICE + 5
    for number in range(2 * count):
        rig.broker.publish(Message(f"{SITE}/shed-{number % count}/telemetry", b'{"level":%d}' % number))
    rig.wait(activity.SAVE_AFTER_S - 1)
    assert rig.commits == []
    rig.wait(2)
    assert rig.core.deadline == float("inf")
    rig.crash()
    assert all(rig.fleet.latest(f"shed-{n}").values == {"level": count + n} for n in range(count))


def test_a_reading_from_a_backlog_has_its_own_age(rig):
    rig.report("shed", telemetry={"time": rig.machine.unix - 3600, "level": 1})
    assert round(rig.core.services.clock.now - rig.fleet.latest("shed").at) == 3600


def test_a_count_with_no_time_is_dated_by_its_own_arrival(rig):
    rig.report("shed", telemetry={"level": 1})
    rig.wait(600)
    rig.report("shed", count={"rain": 1284})
    rig.wait(1)
    rig.crash()
    telemetry, count = rig.fleet.latest_readings("shed")
    assert round(count.at - telemetry.at) == 600


def test_a_counters_total_survives_a_crash(rig):
    rig.report("shed", count={"rain": 1284})
    rig.wait(1)
    rig.crash()
    assert rig.fleet.latest("shed").values == {"rain": 1284}


def test_a_forgotten_device_leaves_nothing_behind(rig):
    rig.join("shed")
    rig.report("shed", telemetry={"level": 1}, alarm=HIGH)
    rig.connect("operator").publish(f"{SITE}/shed/command", b"read")
    rig.fleet.forget("shed")
    rig.fleet.alarms.purge("shed")
    rig.restart_cleanly(down_s=10_000)
    assert rig.fleet.names() == set()
    assert list(rig.database.scan("fleet/")) == []


KEYS = st.sampled_from(
    ["interval_s", "battery", "alarms", "sensors", "time", "field", "level", "online", "x"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just("high"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)
PAYLOADS = (
    st.binary(max_size=20)
    | st.dictionaries(KEYS, JSON).map(lambda value: json.dumps(value).encode())
    | st.sampled_from(
        [b'{"x":' + b"[" * 5000, b'{"x":"\xff"}', b'{"time":1e999}', b'{"x":%s}' % (b"9" * 500)]
    )
)


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(KINDS), PAYLOADS, min_size=3))
def test_any_bytes_on_any_type_leave_a_condition_that_can_be_shown(payloads):
    rig = FleetRig("[home_assistant]")
    rig.report("shed", **payloads)
    rig.restart_cleanly(down_s=1)
    assert rig.status("shed") in ("asleep", "offline")
    assert all(abs(value) < 1e15 for value in rig.fleet.latest("shed").values.values())
