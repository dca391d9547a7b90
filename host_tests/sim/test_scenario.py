"""Scenario files as people write them, mistakes included."""

import pytest

from host_tests.support.programs.sim import write_scenario
from wakepost_gateway.errors import UserError
from wakepost_tools.sim.scenario.plan import find_scenario, load_plan

GROUP = '[[groups]]\nname = "tank"\ndevices = 12\n'
EVENT = GROUP + '[[events]]\nat = "1h"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there are no devices"),
        ('duration = "1 fortnight"\n' + GROUP, "line 1: duration: '1 fortnight' is not a duration"),
        ('uplink = "3g"\n' + GROUP, "line 1: uplink: no link is called '3g'"),
        (GROUP + 'intervall = "5m"', "line 4: groups[1].intervall: unknown key. Did you mean interval?"),
        (GROUP + 'interval = "0.5s"', "line 4: groups[1].interval: must be a whole number of seconds"),
        (GROUP + 'sample = "1h"', "line 4: groups[1].sample: must not be longer than interval"),
        (GROUP + 'link = "nbiot"', "line 4: groups[1].link: no link is called 'nbiot'. Did you mean nb-iot?"),
        (
            GROUP + 'link = { profile = "wifi", loss_percent = 80 }',
            "line 4: groups[1].link.loss_percent: must be",
        ),
        (GROUP + 'board = "esp23"', "line 4: groups[1].board: No board is called 'esp23'"),
        (
            GROUP + 'sensors = ["bme28"]',
            "line 4: groups[1].sensors: no driver is called 'bme28'. Did you mean bme280?",
        ),
        (GROUP + 'sensors = ["gone.py"]', "line 4: groups[1].sensors: there is no Python file"),
        (GROUP + 'sensors = ["raw.py"]', "No module named 'machine'. Reach the hardware through board.pins"),
        (GROUP + 'sensors = ["sht4x", "ds18b20"]', "two of them measure temperature. Give one a name"),
        (GROUP + "signals.temp.mean = 3", "line 4: groups[1].signals: no sensor measures 'temp'"),
        (GROUP + "thresholds.heat.above = 3", "line 4: groups[1].thresholds.heat: no such field"),
        (GROUP + GROUP, "line 5: groups[2].name: another group has this name"),
        (EVENT + 'kind = "outtage"', "line 6: events[1].kind: 'outtage' is unknown. Did you mean outage?"),
        (EVENT + 'kind = "outage"', "line 4: events[1]: duration is missing"),
        (
            EVENT + 'kind = "failure"\ndevices = "tank-13"',
            "line 7: events[1].devices: there is no device 'tank-13'",
        ),
        (
            EVENT + 'kind = "config"\nconfig = { interval = 5 }',
            "line 7: events[1].config: unknown key 'interval'",
        ),
        (
            EVENT + 'kind = "heat-wave"\nduration = "1h"\nrise = 3\nfield = "soil"',
            "these devices measure no soil",
        ),
        ('duration = "30m"\n' + EVENT + 'kind = "failure"', "line 6: events[1].at: the run is over by then"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "raw.py").write_text("import machine")
    with pytest.raises(UserError) as raised:
        load_plan(str(write_scenario(tmp_path, text)))
    assert str(raised.value).startswith(str(tmp_path / "scenario.toml"))
    assert message in str(raised.value)


def test_a_file_as_windows_saves_it_reads_the_same(tmp_path):
    text = find_scenario("greenhouse").read_text()
    (tmp_path / "mine.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_plan(str(tmp_path / "mine.toml")).scenario == load_plan("greenhouse").scenario


def test_flags_override_the_file_and_devices_scale_its_groups():
    scenario = load_plan("greenhouse", devices=300, interval=120, seed=9).scenario
    assert [group.devices for group in scenario.groups] == [240, 40, 20]
    assert [(group.interval, group.sample) for group in scenario.groups] == [
        (120, 120),
        (120, None),
        (120, None),
    ]
    assert (scenario.seed, scenario.faults) == (9, "mild")


def test_a_device_is_found_with_or_without_its_leading_zeros(tmp_path):
    plan = load_plan(str(write_scenario(tmp_path, GROUP)))
    assert plan.find_device("tank-3") == plan.find_device("tank-03") == "tank-03"
