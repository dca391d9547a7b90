import socket

import pytest

from host_tests.formats.released import DATABASES, UpgradedGateway
from host_tests.support.programs.site import site, workdir  # noqa: F401


@pytest.fixture(scope="module", params=DATABASES)
def database(request):
    return request.param


@pytest.fixture(scope="module")
def closed_port():
    """Reserved, but not listening, so a bridge that connects to it is refused."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture(scope="module")
def gateway(database, closed_port, tmp_path_factory):
    """One gateway for the tests of a module, each of which uses different records. Its cloud is unreachable."""
    with UpgradedGateway(database, tmp_path_factory.mktemp("site"), closed_port) as running:
        yield running
