"""The `update` event, and the check that no device is stranded."""

import pytest

from host_tests.support.programs.sim import run_scenario, write_scenario
from wakepost_gateway.fleet.updates.queues import Updates
from wakepost_gateway.fleet.updates.records import ENDED
from wakepost_node.update import trial
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.run import simulate

SITE = """
    duration = "2h"
    [[groups]]
    name = "probe"
    devices = 1
    interval = "5m"
    link = "{link}"
    [[events]]
    kind = "update"
    at = "0s"
    change = "{change}"
"""


@pytest.fixture
def outcomes(monkeypatch):
    """The last phase of each update."""
    ended, start = [], Updates.__init__

    def start_and_listen(updates, broker):
        start(updates, broker)
        updates.listeners.append(lambda _, update: update.phase in ENDED and ended.append(update.phase))

    monkeypatch.setattr(Updates, "__init__", start_and_listen)
    return ended


@pytest.mark.parametrize(
    ("change", "link", "engine", "outcome"),
    [
        ("good", "wifi", "cpython", "confirmed"),
        ("good", "wifi", "micropython", "confirmed"),
        ("crash", "wifi", "cpython", "rolled back"),
        ("hang", "wifi", "cpython", "rolled back"),
        ("broken-driver", "wifi", "cpython", "rolled back"),
        ("wrong-address", "wifi", "cpython", "rolled back"),
        ("wrong-password", "wifi", "cpython", "confirmed"),
        ("wrong-password", "lte-m", "cpython", "rolled back"),
    ],
)
def test_an_update_is_kept_only_if_it_works(tmp_path, outcomes, change, link, engine, outcome):
    scenario = write_scenario(tmp_path, SITE.format(change=change, link=link))
    results = simulate(load_plan(str(scenario)), engine).results
    assert (outcomes, results.violations, results.lost) == ([outcome], [], 0)


def test_a_sensor_file_may_have_the_name_of_one_of_the_simulators_own(tmp_path, outcomes):
    (tmp_path / "disk.py").write_text(
        'UNITS = {"free": "%"}\nasync def read(board, options):\n    return {"free": 1}'
    )
    site = SITE.format(change="good", link="wifi").replace("[[events]]", 'sensors = ["disk.py"]\n[[events]]')
    results = simulate(load_plan(str(write_scenario(tmp_path, site))), "micropython").results
    assert (outcomes, results.violations, list(results.device_errors)) == (["confirmed"], [], [])


def test_a_device_that_keeps_broken_code_is_found_stranded(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "_load_error", lambda *arguments: "")
    monkeypatch.setattr(trial, "_new_sensor_error", lambda *arguments: "")
    results = run_scenario(tmp_path, SITE.format(change="broken-driver", link="wifi"))
    assert [violation.check for violation in results.violations] == ["stranded"]
