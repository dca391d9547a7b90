"""Groups, and `DEVICES` in the commands and the API, against a real gateway."""

import json
import subprocess

import pytest

from host_tests.support.gateway.web import SITE, STATE, add_user, basic_auth, report, request
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import WAKEPOST
from host_tests.support.programs.site import run, run_failing


def add(gateway, *names, state=STATE):
    for name in names:
        report(gateway, name, "state", state)


def selected(*words):
    return [each["name"] for each in json.loads(run("status", *words, "--json"))["devices"]]


def test_devices_are_chosen_by_name_pattern_and_group(gateway):
    add(gateway, "freezer-1", "freezer-2", "freezer-10", "fridge-1")
    assert selected("freezer-*") == ["freezer-1", "freezer-2", "freezer-10"]
    assert selected("fridge-1, freezer-?") == ["freezer-1", "freezer-2", "fridge-1"]
    assert run("group", "add", "cold", "fr*-1", "freezer-10") == "cold has 3 devices.\n"
    assert run("group", "remove", "cold", "fridge-1") == "cold has 2 devices.\n"
    assert selected("--group", "cold") == ["freezer-1", "freezer-10"]
    assert "cold" in run("status", "freezer-1")
    run("device", "remove", "freezer-10")
    assert json.loads(run("group", "list", "--json")) == [{"name": "cold", "devices": ["freezer-1"]}]
    run("group", "remove", "cold", "--all")
    assert run("group", "list", "--json") == "[]\n"


def test_many_devices_are_added_listed_and_removed_at_once(gateway, tmp_path):
    run("device", "add", *[f"pump-{number}" for number in range(30)], "--group", "pumps", "-o", tmp_path)
    assert len(list(tmp_path.glob("pump-*.provisioning.toml"))) == 30
    assert selected("pump-1", "pump-2") == ["pump-1", "pump-2"]
    assert "Add --yes" in run_failing("device", "remove", "--group", "pumps")
    assert "and 15 more" in run("device", "remove", "pump-??", "--yes")
    assert run("device", "list", "--group", "pumps").split() == [f"pump-{number}" for number in range(10)]
    run("device", "remove", "--group", "pumps", "--yes")
    assert "No device matches" in run_failing("status", "pump-*")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tank-1,tnak-2"], "There is no device 'tnak-2'"),
        (["tnak-*"], "No device matches 'tnak-*'"),
        (["--group", "tnaks"], "There is no group 'tnaks'"),
        ([""], "The name is empty"),
        ([","], "No device matches"),
        (["--group", ""], "The name is empty"),
        (["tank-1.provisioning.toml"], "Put it in quotes"),
    ],
)
def test_a_mistake_in_devices_changes_nothing(gateway, words, message):
    add(gateway, "tank-1")
    assert message in run_failing("configure", *words, "interval=1m")
    assert gateway.api.get("device", name="tank-1")["config"] == {}


def test_a_setting_goes_to_all_of_the_devices_or_to_none(gateway):
    add(gateway, "room-1", "room-2")
    add(gateway, "room-3", state=STATE | {"sensors": {"level": "m"}})
    run("configure", "room-1", "interval=5m")
    refusal = run_failing("configure", "room-*", "temperature.above=30")
    assert "1 of 3 devices cannot take it" in refusal
    assert "room-3: The device measures no 'temperature'" in refusal
    assert gateway.api.get("device", name="room-2")["config"] == {}

    assert "It goes to 2 devices" in run("configure", "room-[12]", "temperature.above=30")
    thresholds = {"thresholds": {"temperature": {"above": 30}}}
    assert gateway.api.get("device", name="room-1")["config"] == {"interval_s": 300, **thresholds}
    assert gateway.api.get("device", name="room-2")["config"] == thresholds
    assert gateway.api.get("devices", devices="room-*", only="config_waits")["found"] == 2


def test_configure_waits_until_the_devices_have_the_setting(gateway):
    add(gateway, "vent-1")
    command = [*WAKEPOST, "configure", "vent-*", "interval=1m", "--wait"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as waiting:
        assert waiting.stderr.readline() == "0 of 1 have received it\n"
        with Paho(gateway.url, "vent-1") as device:
            device.subscribe(f"{SITE}/vent-1/config", 1)
            assert waiting.wait(20) == 0


def test_send_to_a_group_lists_every_reply_and_fails_if_one_does(gateway):
    add(gateway, "valve-1", "valve-2")
    run("group", "add", "valves", "valve-*")
    command = [*WAKEPOST, "send", "--group", "valves", "set", "value=1", "--wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sender:
        for name, reply in [("valve-1", '{"ok":true}'), ("valve-2", '{"ok":false}')]:
            with Paho(gateway.url, name) as device:
                device.subscribe(f"{SITE}/{name}/command", 2)
                (message,) = device.receive()
                assert message.payload == b'{"command":"set","value":1}'
                device.publish(
                    f"{SITE}/{name}/reply", reply, CorrelationData=message.properties.CorrelationData
                )
        rows = [line.split() for line in sender.communicate(timeout=20)[0].splitlines()[1:]]
    assert rows == [["valve-1", "answered", '{"ok":true}'], ["valve-2", "failed", '{"ok":false}']]
    assert sender.returncode == 1
    run("group", "remove", "valves", "--all")


def test_a_user_selects_only_among_the_devices_that_they_may_see(start_web):
    server = start_web()
    add(server, "mine", "theirs")
    run("group", "add", "secret", "theirs", "-c", server.config)
    add_user(server, "ada", [f"{SITE}/mine/#"], [f"{SITE}/#"])

    def configure(**selector):
        body = {"changes": {"interval_s": 60}, **selector}
        return request(server, "POST", "/api/config", body, basic_auth("ada"))

    assert configure(all=True).json["queued"] == 1
    assert server.api.get("device", name="theirs")["config"] == {}
    selectors = {"group": "secret"}, {"devices": "t*"}, {}
    assert [configure(**each).status for each in selectors] == [404, 404, 400]
    assert request(server, "GET", "/api/devices", None, basic_auth("ada")).json["groups"] == {}
