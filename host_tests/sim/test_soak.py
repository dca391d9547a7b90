"""Harsh faults over five small sites. A failure names the command that replays it."""

import re

import pytest

from host_tests.support.programs.sim import SCENARIOS
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.run import simulate

SITES = sorted(SCENARIOS.glob("*.toml"))
# The firmware survives any exception, so a bug in it may show only as an error of another kind.
EXPECTED_ERRORS = re.compile(
    r"OSError|TimeoutError|MQTT reason code 0x(89|97)|the broker refused|damage in flash|.*(reset|hung)"
    r"|update: rolled back|.*the update broke it|Wi-Fi: still on its old network"
)


def run_and_check(seed):
    site = SITES[seed % len(SITES)]
    results = simulate(load_plan(str(site), seed=seed, faults="harsh")).results
    replay = f"wakepost sim {site} --faults harsh --seed {seed}"
    assert not results.violations, replay
    assert not [error for error in results.device_errors if not EXPECTED_ERRORS.match(error)], replay
    assert results.readings == results.delivered + results.pending + results.lost + results.cut_by_power, (
        replay
    )
    return results


def test_a_few_harsh_seeds_cover_every_kind_of_fault_and_pass_all_checks():
    faults = {fault for seed in range(10) for fault in run_and_check(seed).faults_injected}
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
@pytest.mark.parametrize("seed", range(1000))
def test_soak(seed):
    run_and_check(seed)
