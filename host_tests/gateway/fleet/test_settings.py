"""Merging and checking changes to a device's config."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import State
from wakepost_gateway.fleet.settings import apply_changes, base_config, check
from wakepost_node.config import FIELD_KEYS, check_config

STATE = State(
    interval_s=900,
    battery=3.7,
    sensors={"temperature": "°C", "humidity": "%"},
    thresholds={"humidity": {"above": 90, "hysteresis": 2}},
)


def test_a_change_keeps_the_other_settings():
    assert apply_changes(
        {"interval_s": 60, "sample_s": 30}, {"diagnostics": True, "sample_s": None}, STATE
    ) == {
        "interval_s": 60,
        "diagnostics": True,
    }


def test_a_new_threshold_keeps_those_that_were_flashed():
    config = apply_changes({}, {"thresholds": {"battery": {"below": 3.3}}}, STATE)
    assert config["thresholds"] == {"humidity": {"above": 90, "hysteresis": 2}, "battery": {"below": 3.3}}


def test_removing_a_thresholds_last_limit_removes_the_threshold():
    assert apply_changes({}, {"thresholds": {"humidity": {"above": None}}}, STATE) == {"thresholds": {}}


def test_removing_an_alarm_keeps_the_fields_calibration():
    config = {"thresholds": {"humidity": {"above": 90, "for": 60, "offset": 2}}}
    changed = apply_changes(config, {"thresholds": {"humidity": {"above": None}}}, STATE)
    assert changed == {"thresholds": {"humidity": {"offset": 2}}}


@pytest.mark.parametrize("key", ["for", "change", "offset", "scale"])
def test_the_first_releases_firmware_is_not_sent_a_setting_that_it_would_refuse(key):
    changes = {"thresholds": {"humidity": {"above": 1, key: 5}}}
    with pytest.raises(UserError, match=f"too old for humidity.{key}"):
        apply_changes({}, changes, State(firmware="0.1.0"))
    assert apply_changes({}, changes, State(firmware="0.1.0", config_version=2)) == changes


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"intervall_s": 5}, "Did you mean interval_s"),
        ({"colour": None}, "There are: interval_s"),
        ({"interval_s": 0}, "from 1 to 604800"),
        ({"thresholds": {"temp": {"above": 1}}}, "It has: temperature, humidity, battery"),
        ({"thresholds": {"humidity": {"below": 95}}}, "below must be less than"),
        ({"thresholds": {"temperature": {"for": "10m"}}}, "needs above or below too"),
        ({"thresholds": {"humidity": {"for": "soon"}}}, "humidity.for: 'soon' is not a duration"),
        ({"thresholds": {"humidity": {"for": "8d"}}}, "at most 7d"),
        ({"thresholds": {"humidity": {"change": 0}}}, "more than 0"),
        ({"thresholds": {"humidity": {"scale": 0}}}, "cannot be 0"),
        ({"thresholds": {"humidity": {"abov": 95}}}, "Did you mean above"),
        ({"thresholds": {"humidity": {"above": "30,5"}}}, "humidity.above must be a number"),
        ({"sample_s": 3600}, "which is every 15m"),
        ({"sample_s": 120, "interval_s": 60}, "which is every 1m"),
    ],
)
def test_a_bad_change_names_its_cause(changes, cause):
    with pytest.raises(UserError, match=cause):
        apply_changes({}, changes, STATE)


IN_FORCE = {"interval_s": 600, "diagnostics": False, "thresholds": {"humidity": {"above": 80}}}
REPORTED = json.dumps(IN_FORCE | {"sample_s": 600, "sensors": {"humidity": "%"}}).encode()


@pytest.mark.parametrize("refused", [b'{"interval": 2}', b'{"interval_s": 0}', b"interval=2"])
def test_after_a_bad_config_from_elsewhere_a_change_starts_from_what_the_device_runs(refused):
    assert base_config(refused, REPORTED) == IN_FORCE


@pytest.mark.parametrize("good", [b"", b"{ }", b'{"interval_s": 60}'])
def test_a_valid_config_is_the_base_even_before_the_device_has_received_it(good):
    assert base_config(good, REPORTED) == json.loads(good or b"{}")


def test_the_config_of_another_firmware_is_not_thrown_away():
    assert base_config(b'{"gain": 2}', b'{"firmware": "theirs"}') == {"gain": 2}


VALUES = st.sampled_from([0, 1, 5, -1, 2.5, 60.0, 604_800, 604_801, 1e15, True, False, None, "5", []])
RULES = st.dictionaries(st.sampled_from([*FIELD_KEYS, "x"]), st.integers(-2, 2) | VALUES)
THRESHOLDS = st.dictionaries(st.sampled_from(["temperature", "battery", "x"]), RULES | VALUES, max_size=1)
CONFIGS = st.fixed_dictionaries({"thresholds": THRESHOLDS}) | st.dictionaries(
    st.sampled_from(["interval_s", "sample_s", "diagnostics", "thresholds", "x"]), VALUES, max_size=2
)


def passes(check, *arguments):
    try:
        check(*arguments)
    except (UserError, ValueError):
        return False
    return True


@settings(max_examples=600)
@given(CONFIGS)
def test_the_gateway_accepts_exactly_the_configs_that_the_firmware_accepts(config):
    assert passes(check, config, STATE) == passes(
        check_config, config, ["temperature", "humidity", "battery"]
    )


def test_changes_of_any_depth_are_refused_by_name():
    value = 1
    for _ in range(5000):
        value = {"deeper": value}
    with pytest.raises(UserError, match=r"humidity\.above must be a number"):
        apply_changes({}, {"thresholds": {"humidity": {"above": value}}}, STATE)
