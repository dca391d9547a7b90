"""Home Assistant's MQTT discovery."""

import json
import re

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import structs

from host_tests.support.gateway.fleet import FleetRig
from host_tests.support.gateway.rig import SITE


@pytest.fixture
def rig():
    return FleetRig("[home_assistant]")


def announced(rig):
    """The retained discovery messages, by device name."""
    rig.wait(1)
    messages = rig.broker.retained.matching("homeassistant/device/+/config")
    assert all(re.fullmatch(r"[\w/-]+", message.topic, re.ASCII) for message in messages)
    configs = [json.loads(message.payload) for message in messages]
    return {config["dev"]["name"]: config for config in configs}


def components(rig, name):
    return {each["name"]: each for each in announced(rig)[name]["cmps"].values()}


def rendered(template, payload):
    return ImmutableSandboxedEnvironment().from_string(template).render(value_json=payload)


def test_a_device_appears_with_units_and_classes(rig):
    rig.join("shed", sensors={"temperature": "°C", "humidity": "%", "fill": "%"}, counters={"meter": "kWh"})
    found = components(rig, "shed")
    assert {
        name: (each.get("device_class"), each.get("unit_of_measurement")) for name, each in found.items()
    } == {
        "Temperature": ("temperature", "°C"),
        "Humidity": ("humidity", "%"),
        "Fill": (None, "%"),
        "Meter": ("energy", "kWh"),
        "Battery": ("voltage", "V"),
        "Alarm": ("problem", None),
    }
    assert found["Temperature"]["state_topic"] == f"{SITE}/shed/telemetry"
    assert rendered(found["Temperature"]["value_template"], {"temperature": 21.5}) == "21.5"
    assert rendered(found["Temperature"]["value_template"], {}) == "None"
    assert rendered(found["Alarm"]["value_template"], {"alarms": {"fill": "low"}}) == "ON"


def test_a_device_is_available_while_asleep_but_not_once_offline(rig):
    rig.join("shed")
    config = announced(rig)["shed"]

    def availability():
        status = rig.broker.retained.get(config["availability_topic"])
        return rendered(config["availability_template"], json.loads(status.payload))

    rig.wait(1800)
    assert availability() == "online"
    rig.wait(1000)
    assert availability() == "offline"


def test_names_cannot_inject_templates_and_similar_names_stay_distinct(rig):
    field = 'x") }}{{ 7*7 }}{{ ("\\'
    rig.join("çatu", sensors={field: ""})
    rig.join("şatu")
    (template,) = [each["value_template"] for each in components(rig, "çatu").values() if "7" in each["name"]]
    assert rendered(template, {field: 5}) == "5"
    assert announced(rig).keys() == {"çatu", "şatu"}


def test_only_a_change_is_announced_and_a_lost_sensor_is_removed(rig):
    rig.join("shed", sensors={"a": "", "b": ""})
    rig.wait(1)
    home = rig.connect("home")
    home.subscribe("homeassistant/#", retain_handling=2)
    rig.join("shed", sensors={"a": "", "b": ""}, battery=3.2)
    rig.wait(1)
    assert home.payloads() == []
    rig.join("shed", sensors={"a": ""})
    rig.wait(1)
    first, last = [json.loads(payload)["cmps"] for payload in home.payloads()]
    assert [first[key] for key in first.keys() - last.keys()] == [{"p": "sensor"}]


def test_a_removed_device_disappears(rig):
    rig.join("shed")
    rig.join("barn")
    rig.fleet.forget("shed")
    assert announced(rig).keys() == {"barn"}


def test_the_setting_applies_to_devices_that_are_already_there(rig):
    rig.join("shed")
    rig.connect("lamp").publish("homeassistant/device/lamp/config", b'{"dev":{"name":"lamp"}}', retain=True)
    on = rig.config
    assert announced(rig).keys() == {"lamp", "shed"}
    rig.config = structs.replace(on, home_assistant=None)
    rig.restart_cleanly(down_s=1)
    assert announced(rig).keys() == {"lamp"}
    rig.config = on
    rig.restart_cleanly(down_s=1)
    assert announced(rig).keys() == {"lamp", "shed"}
