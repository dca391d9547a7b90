"""`wakepost status`, `send`, `configure`, `retained` and `device remove`, against a real gateway."""

import json
import subprocess

import pytest

from host_tests.support.gateway.web import SITE, STATE, report
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import WAKEPOST, gateway_server
from host_tests.support.programs.site import run, run_failing
from wakepost_gateway.config.schema import load_config
from wakepost_gateway.errors import UserError
from wakepost_tools.provision.accounts import remove_devices


def test_status_shows_the_fleet_and_its_problems(gateway):
    report(gateway, "cellar", "state", STATE | {"alarms": {"humidity": "high"}})
    report(gateway, "cellar", "telemetry", {"seq": 1, "humidity": 97.5})
    lines = run("status").splitlines()
    assert "! cellar: humidity high" in lines
    (row,) = [line for line in lines if line.startswith("cellar")]
    assert all(cell in row for cell in ("asleep", "in 15m", "3.71 V", "-67 dBm", "humidity 97.5 %"))
    devices = {each["name"]: each for each in json.loads(run("status", "--json"))["devices"]}
    assert devices["cellar"]["readings"] == {"humidity": 97.5}
    assert '"firmware": "0.1.0"' in run("status", "cellar")


def test_control_characters_from_a_client_are_escaped(gateway):
    report(gateway, "sly\u202e", "telemetry", {"\x1b]0;owned\x07\nfake": 1})
    gateway.api.post("publish", topic="sly", payload="a\rb\x9b", retain=True)
    output = run("status") + run("retained", "list")
    assert output.replace("\n", "").isprintable()
    assert r"\x1b]0;owned\x07\nfake 1" in output


def test_send_says_when_the_device_wakes_and_warns_of_a_short_expiry(gateway):
    report(gateway, "barn", "state", STATE)
    assert run("send", "barn", "read") == "Queued read, for up to 1h. barn should wake in 15m.\n"
    assert "may never arrive" in run("send", "barn", "set", "output=valve", "value=False", "--expiry", "1m")
    run("send", "barn", '{"command": "set", "value": 2}')
    assert [each["payload"] for each in gateway.api.get("commands", device="barn")["commands"]] == [
        '{"command":"set","value":2}',
        '{"command":"set","output":"valve","value":false}',
        '{"command":"read"}',
    ]


@pytest.mark.parametrize(("reply", "exit_code"), [('{"ok":true,"result":7}', 0), ('{"ok":false}', 1)])
def test_send_waits_for_the_reply(gateway, reply, exit_code):
    report(gateway, "pump", "state", STATE)
    command = [*WAKEPOST, "send", "pump", "read", "--wait"]
    with Paho(gateway.url, "pump") as device, subprocess.Popen(command, stdout=subprocess.PIPE) as sender:
        device.subscribe(f"{SITE}/pump/command", 2)
        (message,) = device.receive()
        device.publish(f"{SITE}/pump/reply", reply, CorrelationData=message.properties.CorrelationData)
        assert sender.communicate(timeout=20)[0].decode() == reply + "\n"
    assert sender.returncode == exit_code


def test_waiting_continues_across_a_restart_of_the_gateway(start_web):
    server = start_web()
    report(server, "pump", "state", STATE)
    command = [*WAKEPOST, "send", "pump", "read", "--wait", "--expiry", "1m", "-c", server.config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as sender:
        assert sender.stderr.readline().startswith("Queued")
        server.kill()
        assert any("The gateway has stopped" in line for line in sender.stderr)
        with Paho(server.start().url, "pump") as device:
            device.subscribe(f"{SITE}/pump/command", 2)
            (message,) = device.receive()
            device.publish(f"{SITE}/pump/reply", "done", CorrelationData=message.properties.CorrelationData)
            assert sender.communicate(timeout=20)[0] == "done\n"
    assert sender.returncode == 0


def test_waiting_ends_when_the_command_expires(gateway):
    report(gateway, "well", "state", STATE)
    assert "expired before well received it" in run_failing(
        "send", "well", "read", "--wait", "--expiry", "1s"
    )


def test_configure_takes_settings_as_people_write_them_and_keeps_the_rest(gateway):
    report(gateway, "loft", "state", STATE)
    run("configure", "loft", "interval=10m", "sample_s=60", "diagnostics=On", "temperature.above=30.5")
    run("configure", "loft", "sample=", "thresholds.temperature.below=-2")
    with Paho(gateway.url) as device:
        device.subscribe(f"{SITE}/loft/config")
        assert json.loads(device.payloads()[0]) == {
            "interval_s": 600,
            "diagnostics": True,
            "thresholds": {"temperature": {"above": 30.5, "below": -2}},
        }


def test_configure_takes_a_delay_a_change_and_a_calibration(gateway):
    report(gateway, "attic", "state", STATE | {"config_version": 2})
    keys = ["above=30", "for=10m", "change=0.5", "offset=-0.4", "scale=1.02"]
    saved = json.loads(run("configure", "attic", *(f"temperature.{key}" for key in keys), "--json"))
    rule = {"above": 30, "for": 600, "change": 0.5, "offset": -0.4, "scale": 1.02}
    assert saved["config"] == {"thresholds": {"temperature": rule}}


def test_status_explains_a_config_that_is_too_new_for_the_firmware(gateway):
    report(gateway, "pantry", "config", {"thresholds": {"temperature": {"offset": 1}}})
    report(gateway, "pantry", "state", STATE | {"firmware": "0.1.0", "errors": {"config": "needs 'above'"}})
    assert "too old for temperature.offset" in " ".join(run("status", "pantry").split())


def test_configure_replaces_a_config_that_the_device_refused(gateway):
    report(gateway, "dairy", "state", STATE | {"sample_s": 60, "diagnostics": False})
    report(gateway, "dairy", "config", {"interval": 2})
    assert json.loads(run("configure", "dairy", "interval=5m", "--json"))["config"] == {
        "interval_s": 300,
        "sample_s": 60,
        "diagnostics": False,
        "thresholds": {},
    }


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("configure yard intervl=5m", "Did you mean interval_s?"),
        ("configure yard interval=soon", "not a duration"),
        ("configure yard interval=0.5s", "whole number of seconds"),
        ("configure yard interval 5m", "not KEY=VALUE"),
        ("configure yard interval=5m interval_s=6", "given twice"),
        ("configure yard temperature.above=30,5", "must be a number with no unit"),
        ("configure yard temprature.above=30", "It has: humidity, temperature, battery"),
        ("configure yrad interval=5m", "no device 'yrad'"),
        ("send yard raed", "It takes: read, reboot, set, status"),
        ("send yard {command:read}", "or JSON such as"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_sent(gateway, command_line, cause):
    report(gateway, "yard", "state", STATE)
    assert cause in run_failing(*command_line.split())
    device = gateway.api.get("device", name="yard")
    assert not device["config"] and not device["commands"]


def test_clearing_retained_messages_asks_first(gateway):
    for topic in ("old/a", "old/b", "kept"):
        gateway.api.post("publish", topic=topic, payload="x" * 5000, retain=True)
    assert "Nothing was cleared" in run_failing("retained", "clear", "old/#", stdin="n\n")
    assert "--yes" in run_failing("retained", "clear", "old/#")
    old = json.loads(run("retained", "list", "old/#", "--json"))
    assert [len(each["payload"]) for each in old] == [5000, 5000]
    assert "Cleared 2 retained messages." in run("retained", "clear", "old/#", stdin="y\n")
    listed = run("retained", "list")
    assert "kept" in listed and "old/" not in listed


def test_a_device_is_removed_whether_or_not_the_gateway_runs_in_a_deep_folder(tmp_path):
    folder = tmp_path / ("deep" * 30)
    folder.mkdir()
    server = gateway_server(folder, "[home_assistant]").start()
    try:
        config = load_config(server.config)
        for name in ("shed", "barn", "loft"):
            report(server, name, "state", STATE)
            server.api.post("commands", device=name, command="read")
        with pytest.raises(UserError, match="not a device's name"):
            remove_devices(config, ["+"], purge=False)
        assert [remove_devices(config, ["shed"]) for _ in "12"] == [["shed"], []]
        server.kill()
        assert "No gateway is running" in run_failing("status", "-c", server.config)
        assert [remove_devices(config, ["barn"]) for _ in "12"] == [["barn"], []]
        server.start()
        assert [each["name"] for each in server.api.get("devices")["devices"]] == ["loft"]
        assert all("loft" in each["topic"] for each in server.api.get("retained")["messages"])
    finally:
        server.kill()


def test_removing_a_device_while_stopped_clears_it_in_the_cloud_too(start_web, start_mosquitto):
    cloud = start_mosquitto()
    server = start_web(f'[bridge]\nurls = ["{cloud.url}"]')
    with Paho(cloud.url) as watcher:
        watcher.subscribe(f"{SITE}/shed/#")
        report(server, "shed", "state", STATE)
        watcher.receive()
        assert f"Uplink to {cloud.url}: connected" in run("status", "-c", server.config)
        server.stop()
        remove_devices(load_config(server.config), ["shed"], purge=False)
        server.start()
        cleared = f"{SITE}/shed/state", b""
        watcher.wait_until(lambda: cleared in [(each.topic, each.payload) for each in watcher.messages])
    with Paho(cloud.url) as late_subscriber:
        late_subscriber.subscribe(f"{SITE}/shed/#")
        late_subscriber.publish(f"{SITE}/shed/end", "end")
        assert late_subscriber.payloads() == [b"end"]
