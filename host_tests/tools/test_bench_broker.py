"""The broker benchmark runs, and rejects a run that loses messages. These tests assert nothing about speed."""

import pytest

from host_tests.support.programs.processes import program, wakepost
from wakepost_gateway.errors import UserError
from wakepost_tools.bench.broker import load
from wakepost_tools.bench.broker.throughput import measure
from wakepost_tools.bench.broker.workloads import Workload
from wakepost_tools.bench.servers import Server


def is_ratio(shown, dividend, divisor):
    """The rates are printed as whole numbers, and their ratio to two places."""
    shown, dividend, divisor = (float(each.replace(",", "")) for each in (shown, dividend, divisor))
    return (dividend - 0.5) / (divisor + 0.5) - 0.005 <= shown <= (dividend + 0.5) / (divisor - 0.5) + 0.005


def test_both_brokers_are_measured_and_compared(tmp_path):
    program("mosquitto")
    options = "--seconds", 0.2, "--rounds", 1
    done = wakepost(
        "bench", "broker", "qos2-durable", "payload-10kB-durable", "replay-10k", *options, cwd=tmp_path
    )

    ours, theirs = (line.split() for line in done.stdout.splitlines()[3:5])
    assert ours[:2] == ["qos2-durable", "Wakepost"]
    assert is_ratio(ours[-1], ours[2], theirs[1])
    stored, _, disk = (line.split() for line in done.stdout.splitlines()[5:8])
    assert disk[:2] == ["Disk", "alone"]
    assert is_ratio(disk[5], stored[2], disk[2])
    assert "until all have come" in done.stdout
    assert "failed" not in done.stdout
    assert not list(tmp_path.iterdir())


def test_secure_wakes_are_measured_with_keys_and_with_certificates_on_both_brokers(tmp_path):
    program("mosquitto")
    done = wakepost("bench", "broker", "tls-login-wakes", "--seconds", 0.1, "--rounds", 1, cwd=tmp_path)

    rows = [line.split() for line in done.stdout.splitlines()[3:]]
    assert [row[:2] for row in rows] == [
        [kind, broker] for kind in ("PSK", "certificate") for broker in ("Wakepost", "Mosquitto")
    ], done.stderr
    assert rows[1][-2] == rows[3][-1] == "1.00"


def test_a_run_that_loses_messages_does_not_count(start_gateway, monkeypatch):
    monkeypatch.setattr(load, "DRAIN_S", 0.5)
    lossy = start_gateway("[limits]\nqueue_messages = 1")

    with pytest.raises(UserError, match="went missing"):
        measure(Server(lossy.process, lossy.port), Workload(publishers=2), 0.2)


def test_an_unknown_workload_is_named():
    done = wakepost("bench", "broker", "qos3")

    assert done.returncode == 1
    assert "no workload called 'qos3'" in done.stderr
