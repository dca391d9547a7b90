"""Harsh faults over five small sites. A failure names the command that replays it."""

import re
from functools import partial

import pytest

from host_tests.support.programs.sim import SCENARIOS
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.run import simulate_seed
from wakepost_tools.sim.workers import map_on_every_core

SITES = sorted(SCENARIOS.glob("*.toml"))
# The firmware survives any exception, so a bug in it may show only as an error of another kind.
EXPECTED_ERRORS = re.compile(
    r"OSError|TimeoutError|MQTT reason code 0x(89|97)|the broker refused|damage in flash|.*(reset|hung)"
    r"|update: rolled back|.*the update broke it|Wi-Fi: still on its old network"
)


def runner(site):
    return partial(simulate_seed, partial(load_plan, str(site), faults="harsh"), "cpython")


def passes(results):
    return (
        not results.violations
        and all(map(EXPECTED_ERRORS.match, results.device_errors))
        and results.readings == results.delivered + results.pending + results.lost + results.cut_by_power
    )


def failing_commands(site, runs):
    return [f"wakepost sim {site} --faults harsh --seed {each.seed}" for each in runs if not passes(each)]


def test_a_few_harsh_seeds_cover_every_kind_of_fault_and_pass_all_checks():
    faults = set()
    for first, site in enumerate(SITES):
        runs = list(map(runner(site), range(first, 10, len(SITES))))
        assert not failing_commands(site, runs)
        faults.update(*(each.faults_injected for each in runs))
    assert faults >= {
        "link cut",
        "link silent",
        "uplink cut",
        "uplink silent",
        "device power cut",
        "power cut in a flash write",
        "device clock step",
        "clock step",
        "gateway crash",
        "gateway power cut",
        "disk full",
        "greedy device",
        "outage",
        "session loss",
        "replacement",
        "flash damage",
        "update",
    }


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("site", SITES, ids=lambda site: site.stem)
def test_soak(site):
    seeds = range(SITES.index(site), 1000, len(SITES))
    assert not failing_commands(site, map_on_every_core(runner(site), seeds))
