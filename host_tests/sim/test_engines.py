"""The simulator runs the firmware on CPython by default, so it must behave there exactly as on MicroPython."""

import pytest

from host_tests.support.programs.processes import program
from host_tests.support.programs.sim import SCENARIOS
from wakepost_tools.sim.scenario.faults import FAULT_LEVELS
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.run import simulate


@pytest.mark.parametrize(("site", "duration_s"), [("alarms", 3 * 3600.0), ("kept", 15 * 60.0)])
def test_devices_send_the_same_bytes_on_real_micropython_through_harsh_faults(monkeypatch, site, duration_s):
    program("micropython")
    writes, write = [], VirtualLink.write

    def record(link, data, timeout_ms):
        writes.append((link.board.name, link.board.runtime.now, bytes(data)))
        return write(link, data, timeout_ms)

    def run(engine):
        writes.clear()
        plan = load_plan(str(SCENARIOS / f"{site}.toml"), duration=duration_s, faults="harsh", seed=3)
        return simulate(plan, engine).results, list(writes)

    # The cause of a rollback quotes an OSError, which each interpreter words in its own way.
    monkeypatch.setitem(FAULT_LEVELS, "harsh", FAULT_LEVELS["harsh"]._replace(updates=0))
    monkeypatch.setattr(VirtualLink, "write", record)
    (results, on_cpython), (_, on_micropython) = run("cpython"), run("micropython")

    assert on_micropython == on_cpython
    assert results.commands.answered and results.messages["alarm"].delivered
    assert any("power cut" in fault for fault in results.faults_injected)
