"""The fleet's benchmark runs, and checks what it sent. These tests assert nothing about speed."""

from contextlib import ExitStack

import pytest

from host_tests.support.programs.processes import free_port, program, wakepost
from wakepost_gateway.errors import UserError
from wakepost_tools.bench.broker.secure_wakes import run_wakes
from wakepost_tools.bench.fleet import Fleet, Gateway
from wakepost_tools.bench.uplink.testbed import issue_certificates


def test_both_brokers_carry_the_fleet_to_the_cloud(tmp_path):
    program("mosquitto")
    done = wakepost("bench", "fleet", "--devices", 20, "--interval", 1, "--seconds", 0.2, cwd=tmp_path)

    assert "Every reading reached the cloud" in done.stdout, done.stderr
    assert "Real pace: wakes a second 20 20" in " ".join(done.stdout.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.soak
def test_a_run_does_not_count_if_the_history_lacks_a_reading(tmp_path):
    issue_certificates(tmp_path)
    (tmp_path / "gateway").mkdir()
    with ExitStack() as stack:
        gateway = Gateway(stack, tmp_path / "gateway", free_port(), fleet := Fleet(3))
        run_wakes(gateway.server.port, "PSK", fleet.next_wakes(3))
        gateway.check_history(fleet)

        fleet.next_wakes(1)
        with pytest.raises(UserError, match="the history differs"):
            gateway.check_history(fleet)
