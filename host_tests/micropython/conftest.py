import pytest

from host_tests.support.programs.processes import gateway_server, mosquitto_server
from host_tests.support.programs.site import site, workdir  # noqa: F401
from wakepost_tools.provision.certificates import Authority


@pytest.fixture(scope="module", params=[mosquitto_server, gateway_server])
def broker(request, tmp_path_factory):
    server = request.param(tmp_path_factory.mktemp("broker")).start()
    yield server
    server.kill()


@pytest.fixture
def tls_broker(start_mosquitto, tmp_path):
    """The port of a Mosquitto that is "gateway.local", its authority's certificate, and another authority's."""
    ours, other = Authority(tmp_path / "ours"), Authority(tmp_path / "other")
    for authority in (ours, other):
        authority.cert.parent.mkdir(parents=True, exist_ok=True)
        authority.create("acme")
    ours.issue(tmp_path / "server.pem", tmp_path / "server.key", ["gateway.local"])
    server = start_mosquitto(f"certfile {tmp_path}/server.pem\nkeyfile {tmp_path}/server.key")
    return server.port, ours.cert.read_bytes(), other.cert.read_bytes()
