import pytest

from host_tests.support.gateway.fleet import FleetRig


@pytest.fixture
def rig():
    return FleetRig()
