"""The asyncio client on both interpreters, against Mosquitto."""

import pytest

from host_tests.micropython import aio_cases
from host_tests.support.board.micropython import call, cases
from host_tests.support.programs.processes import free_port


@pytest.fixture(params=["cpython", "micropython"])
def run(request):
    return aio_cases.run if request.param == "cpython" else lambda *arguments: call(aio_cases.run, *arguments)


@pytest.mark.parametrize("name", [case.__name__ for case in cases(aio_cases)])
def test_against_mosquitto(name, run, start_mosquitto):
    run(name, start_mosquitto().port, free_port())


def test_tls_verifies_the_server(run, tls_broker):
    run("tls_verifies_the_server", *tls_broker)
