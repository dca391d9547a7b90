import pytest

from host_tests.support.gateway.rig import Rig
from wakepost_gateway.mqtt.packets import V5, V311


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture(params=[V5, V311], ids=["5", "3.1.1"])
def version(request):
    return request.param
