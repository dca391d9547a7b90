from compileall import compile_dir

import pytest
from hypothesis import HealthCheck, settings

from host_tests.support.programs.processes import gateway_server, mosquitto_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, each of the hundreds of processes that tests start would compile its modules."""
    if not hasattr(config, "workerinput"):
        for folder in "gateway/wakepost_gateway", "tools/wakepost_tools":
            compile_dir(config.rootpath / folder, quiet=1)


def server_factory(tmp_path_factory, make_server):
    """Yields a function that starts a server in a folder of its own, and kills them all afterwards."""
    servers = []

    def start(*arguments, **options):
        servers.append(make_server(tmp_path_factory.mktemp("server"), *arguments, **options))
        return servers[-1].start()

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def start_mosquitto(tmp_path_factory):
    yield from server_factory(tmp_path_factory, mosquitto_server)


@pytest.fixture
def start_gateway(tmp_path_factory):
    yield from server_factory(tmp_path_factory, gateway_server)
