"""A field's `for`, `change`, `offset` and `scale`, and its limits in single and double precision."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from host_tests.support.board.node import Node
from wakepost_node import config, payload
from wakepost_node.sensing import alarms

HOUR = 3600


class Single(float):
    """An ESP32's float: the result of each operation is rounded to single precision."""

    def __new__(cls, value):
        return super().__new__(cls, struct.unpack("f", struct.pack("f", float(value)))[0])

    def __abs__(self):
        return Single(abs(float(self)))


for _name in ("__add__", "__radd__", "__sub__", "__rsub__", "__mul__", "__rmul__"):
    setattr(Single, _name, lambda self, other, name=_name: Single(getattr(float, name)(self, Single(other))))


@pytest.fixture(params=[float, Single])
def real(request, monkeypatch):
    for module in (config, payload):
        monkeypatch.setattr(module, "float", request.param, raising=False)
    return request.param


def started(rule, temperature=21.0, **settings):
    node = Node(thresholds={"temperature": rule}, **{"sample_s": 60, "interval_s": 6 * HOUR} | settings)
    node.temperature = temperature
    node.wake()
    return node


def sample(node, *temperatures):
    """Takes a sample at each temperature. Returns, for each, whether the device connected."""
    connected = []
    for node.temperature in temperatures:
        before = len(node.link.joins)
        node.wake()
        connected.append(len(node.link.joins) > before)
    return connected


def levels(node):
    return [alarm["level"] for alarm in node.received("alarm")]


@pytest.mark.parametrize(("key", "limit", "readings"), [
    ("above", 32.1, [32.1, 32.11, 31.11, 31.1]),
    ("below", 0.3, [0.3, 0.29, 1.29, 1.3]),
    ("below", -18.3, [-18.3, -18.31, -17.31, -17.3]),
    ("above", 12345.67, [12345.67, 12345.68, 12344.68, 12344.67]),
])  # fmt: skip
def test_an_alarm_is_raised_and_cleared_at_exactly_the_values_that_were_typed(real, key, limit, readings):
    node = started({key: real(limit), "hysteresis": 1}, real(limit))
    assert sample(node, *map(real, readings)) == [False, True, False, True]
    assert (
        node.received("alarm")[0]["limit"]
        == node.received("state")[-1]["thresholds"]["temperature"][key]
        == limit
    )


@given(st.integers(-999_999, 999_999), st.integers(0, 8))
def test_a_setting_of_six_digits_is_exact_in_single_precision(digits, places):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(payload, "float", Single, raising=False)
        assert alarms.from_setting(Single(f"{digits}e-{places}")) == digits * 10 ** (12 - places)


def test_an_alarm_waits_until_the_value_has_been_past_its_limit_for_that_long():
    node = started({"above": 30, "below": 0, "hysteresis": 2, "for": 180})
    assert not any(sample(node, 31, 31, 31, 29, 31, 31, 31))
    assert sample(node, 31, 29, 31) == [True, False, False]
    sample(node, -1, -1, -1)
    assert levels(node) == ["high", "ok"]
    sample(node, -1, 5)
    assert levels(node) == ["high", "ok", "low", "ok"]


@pytest.mark.parametrize("step_s", [-HOUR, HOUR])
def test_setting_the_clock_neither_shortens_nor_lengthens_the_wait(step_s):
    node = started({"above": 30, "for": 180}, interval_s=60)
    node.rig.machine.clock_trusted = False
    node.set_time_ms(node.time_ms() + step_s * 1000)
    sample(node, 21, 31)
    node.rig.machine.clock_trusted = True
    sample(node, 31, 31)
    assert levels(node) == []
    sample(node, 31)
    assert levels(node) == ["high"]


def test_a_raised_alarm_stays_raised_through_a_power_cut():
    node = started({"above": 30, "for": 60})
    sample(node, 31, 31)
    node.power_cut()
    node.run(600)
    assert levels(node) == ["high"]


def test_a_change_from_the_last_reported_value_is_reported_at_once(real):
    node = started({"change": real(0.5)}, real(21.1))
    readings = [21.3, 21.59, 21.6, 21.6, 21.2, 21.1]
    assert sample(node, *map(real, readings)) == [False, False, True, False, False, True]
    assert [each["temperature"] for each in node.received("telemetry")] == [21.1, *readings]
    assert not node.received("alarm")


def test_a_routine_report_is_what_the_next_change_is_measured_from():
    node = started({"change": 1}, interval_s=180)
    assert sample(node, 21.3, 21.6, 21.9, 22.2, 22.9) == [False, False, True, False, True]


def test_changes_in_an_outage_do_not_defeat_the_back_off():
    node = started({"change": 1})
    node.link.down = True
    for minute in range(300):
        node.temperature = 30 + minute % 2 * 5
        node.run(60)
    assert len(node.link.joins) < 20


def test_a_change_that_is_configured_counts_from_the_reading_of_that_wake():
    node = started({"above": 99}, interval_s=180)
    node.send_to_device("config", {"thresholds": {"temperature": {"change": 1}}})
    assert sample(node, 21, 21, 21, 22) == [False, False, True, True]


def test_twelve_fields_with_long_names_keep_their_timers_beside_a_full_tail():
    names = [f"{'x' * 30}{number:02}" for number in range(12)]
    rules = {name: {"above": 30, "for": 20, "change": 1000} for name in names}
    sensors = [{"driver": "thermometer", "name": name} for name in names]
    node = Node(sensors=sensors, thresholds=rules, sample_s=1)
    node.temperature = 12345.67
    node.run(25)
    assert levels(node) == ["high"] * 12


def test_calibration_applies_to_readings_and_alarms_and_outlasts_a_config_that_leaves_it_out():
    node = started({"scale": 1.5, "offset": -0.25}, interval_s=60)
    node.send_to_device("config", {"thresholds": {"temperature": {"above": 31}}})
    node.wake(2)
    assert node.received("alarm")[0]["value"] == 31.25
    node.send_to_device("config", {"thresholds": {"temperature": {"offset": 0}}})
    node.wake(2)
    assert [each["temperature"] for each in node.received("telemetry")] == [31.25] * 4 + [31.5]
    assert node.received("state")[-1]["thresholds"] == {"temperature": {"offset": 0, "scale": 1.5}}


def test_a_calibrated_battery_is_reported_so_but_cannot_keep_the_radio_off():
    node = Node(battery={"pin": 35}, thresholds={"battery": {"scale": 0.5}})
    node.wake(2)
    assert (node.received("state")[-1]["battery"], len(node.link.joins)) == (1.95, 2)
