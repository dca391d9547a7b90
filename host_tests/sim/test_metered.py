"""Simulated sites on a metered uplink."""

import pytest

from host_tests.support.programs.sim import run_scenario, site_of
from wakepost_gateway.bridge.budget import Budget
from wakepost_gateway.bridge.uplink.pacer import UNPACED, Pacer
from wakepost_gateway.config.units import parse_size
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.run import simulate

BUDGETS = ["300 kB", "2 MB", "5 MB", "15 MB", "50 MB", "1 GB", "8 MB"]


def run_fleet(folder, budget, duration, devices=50, interval="15m"):
    scenario = (
        f'duration = "{duration}"\n[[groups]]\nname = "sensor"\ndevices = {devices}\ninterval = "{interval}"'
    )
    return run_scenario(
        folder, scenario, f'bridge = {{ urls = ["mqtts://cloud.invalid"], budget = "{budget}" }}'
    )


def test_fifty_devices_every_quarter_hour_fit_in_25_mb_as_plain_mqtt(tmp_path):
    results = run_fleet(tmp_path, "25 MB", "16h")
    assert results.uplink.bytes_a_month < 25e6 and results.delivered == results.readings
    assert results.latency_s["telemetry"].p90 < 450 and not results.violations


def test_traffic_that_cannot_fit_is_told_what_would(tmp_path):
    results = run_fleet(tmp_path, "50 MB", "90m", devices=60, interval="5m")
    assert results.uplink.pacing.state == "short" and 60e6 < results.uplink.pacing.needed < 100e6
    assert "It would fit with a budget of" in results.uplink.pacing.text and not results.violations


def test_readings_that_the_budget_holds_back_are_pending(tmp_path):
    results = run_fleet(tmp_path, "10 kB", "1d", devices=2)
    assert results.uplink.budget_spent and results.pending > 50
    assert (results.lost, results.violations) == (0, [])


def test_overspending_with_no_warning_is_a_violation(tmp_path, monkeypatch):
    monkeypatch.setattr(Pacer, "next_round", lambda *arguments: UNPACED)
    monkeypatch.setattr(Pacer, "_describe", lambda *arguments: ("within", ""))
    assert [each.check for each in run_fleet(tmp_path, "500 kB", "8h", devices=10).violations] == ["budget"]


def test_giving_up_on_a_budget_that_can_be_met_is_a_violation(tmp_path, monkeypatch):
    monkeypatch.setattr(Budget, "needed_bytes", lambda *arguments: 10**9)
    assert [each.check for each in run_fleet(tmp_path, "25 MB", "2h", devices=5).violations] == ["budget"]


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.soak) for n in range(3, 210))]
)
def test_harsh_faults_pass_all_checks_under_any_budget(seed):
    plan = load_plan(str(site_of(seed)), seed=seed, faults="harsh")
    plan.config.bridge.budget = parse_size(BUDGETS[(seed + 1) % len(BUDGETS)])
    assert not simulate(plan).results.violations


@pytest.mark.soak
@pytest.mark.parametrize(("budget", "fits"), [("4 MB", True), ("2 MB", False)])
def test_a_month_and_its_end_keep_to_the_budget(tmp_path, budget, fits):
    results = run_fleet(tmp_path, budget, "30d", devices=5)
    assert results.uplink.bytes < 1.02 * parse_size(budget) and not results.violations
    assert (results.delivered == results.readings and not results.uplink.pacing.falls_short) == fits
