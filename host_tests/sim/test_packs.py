"""Packs in the simulator, where the real `unpack` runs and the real firmware makes the payloads."""

import pytest

from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.run import simulate

GATEWAY = """
site = "acme/izmir"
types.telemetry.pack = true
types.count.pack = true
[bridge]
urls = ["mqtts://cloud.invalid"]
"""


def run_fleet(tmp_path, bridge, scenario, **options):
    (tmp_path / "gateway.toml").write_text(GATEWAY + bridge)
    (tmp_path / "site.toml").write_text(f'gateway = "gateway.toml"\n{scenario}')
    return simulate(load_plan(str(tmp_path / "site.toml"), **options)).results


@pytest.mark.soak
def test_a_steady_reading_costs_25_billed_bytes_or_fewer(tmp_path):
    scenario = 'duration = "7d"\n[[groups]]\nname = "node"\ndevices = 50\ninterval = "15m"'
    results = run_fleet(tmp_path, 'pack_age = "5m"', scenario)
    assert results.delivered == results.readings and results.uplink.bytes <= 25 * results.readings


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.soak) for n in range(3, 120))]
)
def test_harsh_faults_and_a_dying_unpack_pass_all_checks(tmp_path, seed):
    bridge = ['pack_age = "2m"\nbudget = "20 MB"', 'pack_age = "20s"', 'protocol = "3.1.1"\nbudget = "5 MB"']
    scenario = (
        'duration = "150m"\n[[groups]]\nname = "node"\ndevices = 4\ninterval = "1m"\n'
        '[[events]]\nkind = "unpack-crash"\nat = "1h"\nduration = "20m"\nlose_state = true'
    )
    results = run_fleet(tmp_path, bridge[seed % 3], scenario, seed=seed, faults="harsh")
    assert not results.violations and results.faults_injected["unpack crash"] and results.delivered
