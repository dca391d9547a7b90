import pytest

from host_tests.support.gateway.rig import accounts_of
from host_tests.support.gateway.transports import AllTransportsGateway
from wakepost_gateway.store.folder import DataFolder


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    """One gateway for all these tests, with no anonymous listener. Each test uses its own names and topics."""
    folder = tmp_path_factory.mktemp("interop")
    with DataFolder(folder / "data").edit_accounts() as accounts:
        wanted = accounts_of("certified", "umqtt", ayse=(["#", "$SYS/#"], ["#"]))
        accounts.devices, accounts.users = wanted.devices, wanted.users
    with AllTransportsGateway(folder, anonymous=False) as running:
        yield running
        assert "Traceback" not in running.server.log


@pytest.fixture
def topic(request):
    return request.node.name
