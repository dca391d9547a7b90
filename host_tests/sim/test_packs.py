"""Packs in the simulator, where the real `unpack` runs and the real firmware makes the payloads."""

import pytest

from host_tests.support.programs.sim import run_scenario

GATEWAY = """
types.telemetry.pack = true
types.count.pack = true
[bridge]
urls = ["mqtts://cloud.invalid"]
"""


@pytest.mark.soak
def test_a_steady_reading_costs_25_billed_bytes_or_fewer(tmp_path):
    scenario = 'duration = "7d"\n[[groups]]\nname = "node"\ndevices = 50\ninterval = "15m"'
    results = run_scenario(tmp_path, scenario, GATEWAY + 'pack_age = "5m"')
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
    results = run_scenario(tmp_path, scenario, GATEWAY + bridge[seed % 3], seed=seed, faults="harsh")
    assert not results.violations and results.faults_injected["unpack crash"] and results.delivered
