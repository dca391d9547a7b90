"""The simulator keeps a backlog in a temporary file, not in memory."""

import json
import subprocess
import sys
import weakref

import pytest

from host_tests.support.programs.processes import WAKEPOST
from host_tests.support.programs.sim import SCENARIOS, write_scenario
from wakepost_tools.sim.device import flash
from wakepost_tools.sim.observe import undelivered
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual import disk, server
from wakepost_tools.sim.virtual.run import simulate

# The backlog first builds in the boards' flash. When the gateway is back, all of it moves to the gateway's spool.
TWO_DAY_OUTAGE = """
    duration = "53h"
    groups = [{ name = "sensor", devices = 10000, interval = "15m" }]
    events = [
        { kind = "gateway-crash", at = "30m", duration = "2d" },
        { kind = "outage", at = "30m", duration = "51h" },
    ]
"""
# Linux starts a child's peak at its parent's, so the simulator needs a parent that is smaller than pytest.
PRINT_PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def test_results_are_the_same_with_every_file_and_entry_swapped_out(monkeypatch):
    plan = load_plan(str(SCENARIOS / "full.toml"), faults="harsh", seed=8)
    in_memory = simulate(plan).results
    monkeypatch.setattr(undelivered, "MAX_IN_MEMORY", 0)
    monkeypatch.setattr(flash, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(disk, "BUFFER_BYTES", 5000)
    assert simulate(plan).results == in_memory
    assert in_memory.cut_by_power and in_memory.messages["telemetry"].lost_to["overflow"]


def test_a_crashed_gateway_is_freed_before_the_next_one_starts(tmp_path, monkeypatch):
    scenario = """
        duration = "1h"
        groups = [{ name = "sensor", devices = 3 }]
        events = [{ kind = "gateway-crash", at = "20m", duration = "20m" }]
    """
    made, alive, real_core = [], [], server.Core

    def make_core(*arguments):
        alive.append(sum(fleet() is not None for fleet in made))
        made.append(weakref.ref((core := real_core(*arguments)).fleet))
        return core

    monkeypatch.setattr(server, "Core", make_core)
    monkeypatch.setattr(server, "LARGE_FLEET", 3)
    simulate(load_plan(str(write_scenario(tmp_path, scenario))))
    assert alive == [0, 1, 1]  # The cloud starts first, and never stops.


@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.skipif(sys.platform != "linux", reason="Other systems give the peak in other units.")
def test_ten_thousand_devices_go_through_a_two_day_outage_in_500_mb(tmp_path):
    command = [*WAKEPOST, "sim", write_scenario(tmp_path, TWO_DAY_OUTAGE), "--json"]
    output = subprocess.check_output([sys.executable, "-c", PRINT_PEAK_KIB, *command])
    report, peak_kib = output.rsplit(maxsplit=1)
    results = json.loads(report)
    peak_mb, backlog = int(peak_kib) * 1024 / 1e6, results["uplink"]["largest_backlog"]
    print(f"\nPeak {peak_mb:.0f} MB, backlog {backlog:,}, {results['wakes']:,} wakes")
    assert results["delivered"] == results["readings"] and not results["violations"]
    assert backlog > 1_900_000 and peak_mb < 500
