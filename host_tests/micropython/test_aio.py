"""The asyncio client on both interpreters, against Mosquitto."""

import pytest

from host_tests.micropython import aio_cases
from host_tests.support.board.micropython import call, cases
from host_tests.support.programs.processes import free_port
from wakepost_tools.provision.certificates import Authority


@pytest.fixture(params=["cpython", "micropython"])
def run(request):
    return aio_cases.run if request.param == "cpython" else lambda *arguments: call(aio_cases.run, *arguments)


@pytest.mark.parametrize("name", [case.__name__ for case in cases(aio_cases)])
def test_against_mosquitto(name, run, start_mosquitto):
    run(name, start_mosquitto().port, free_port())


def test_tls_verifies_the_server(run, start_mosquitto, tmp_path):
    ours, other = Authority(tmp_path / "ours"), Authority(tmp_path / "other")
    for authority in (ours, other):
        authority.cert.parent.mkdir(parents=True, exist_ok=True)
        authority.create("acme")
    ours.issue(tmp_path / "server.pem", tmp_path / "server.key", ["gateway.local"])
    server = start_mosquitto(f"certfile {tmp_path}/server.pem\nkeyfile {tmp_path}/server.key")
    run("tls_verifies_the_server", server.port, ours.cert.read_bytes(), other.cert.read_bytes())
