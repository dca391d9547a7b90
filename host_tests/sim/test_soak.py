"""Harsh faults over five small sites. A failure names the command that replays it."""

import re
from functools import cache

import pytest

from host_tests.support.programs.sim import run_harsh, site_of
from wakepost_tools.sim.workers import map_on_every_core

# The firmware survives any exception, so a bug in it may show only as an error of another kind.
EXPECTED_ERRORS = re.compile(
    r"OSError|TimeoutError|MQTT reason code 0x(89|97)|the broker refused|damage in flash|.*(reset|hung)"
    r"|update: rolled back|.*the update broke it|Wi-Fi: still on its old network"
)


run_here = cache(run_harsh)


def passes(results):
    return (
        not results.violations
        and all(map(EXPECTED_ERRORS.match, results.device_errors))
        and results.readings == results.delivered + results.pending + results.lost + results.cut_by_power
    )


def failing_commands(runs):
    seeds = [each.seed for each in runs if not passes(each)]
    return [f"wakepost sim {site_of(seed)} --faults harsh --seed {seed}" for seed in seeds]


def test_a_few_harsh_seeds_cover_every_kind_of_fault_and_pass_all_checks():
    runs = list(map(run_here, range(10)))
    assert not failing_commands(runs)
    faults = {fault for each in runs for fault in each.faults_injected}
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


@pytest.mark.parametrize("count", [10, pytest.param(100, marks=pytest.mark.soak)])
def test_the_compiled_firmware_gives_the_same_results_as_its_source(count):
    """Worker processes use the compiled build, if it is current. This process never does."""
    assert list(map_on_every_core(run_harsh, range(count))) == list(map(run_here, range(count)))


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_soak():
    assert not failing_commands(map_on_every_core(run_harsh, range(1000)))
