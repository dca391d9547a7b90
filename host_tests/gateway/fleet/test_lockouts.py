"""A device whose login is refused is a problem until it is seen again."""

from host_tests.support.gateway.fleet import FleetRig
from host_tests.support.gateway.rig import accounts_of
from wakepost_gateway.fleet.lockouts import CHECK_EVERY_S

ACCOUNTS = accounts_of("shed")


def problems(rig):
    return [each.text for each in rig.problems.current()]


def test_a_locked_out_device_is_a_problem_through_a_restart_until_it_logs_in():
    rig = FleetRig(accounts=ACCOUNTS)
    for name in "shed", "stranger":
        rig.log_in(name, password=b"wrong")
    rig.wait(3600)
    rig.crash()
    rig.wait(CHECK_EVERY_S + 1)
    (text,) = problems(rig)
    assert text.startswith("shed cannot log in: the name 'shed' or its password is wrong")
    rig.log_in("shed", expiry_s=3600).disconnect()
    rig.wait(CHECK_EVERY_S + 1)
    assert problems(rig) == []


def test_a_wrong_login_in_the_name_of_a_connected_device_is_no_problem():
    rig = FleetRig(accounts=ACCOUNTS)
    rig.log_in("shed")
    rig.log_in("shed", password=b"wrong")
    assert problems(rig) == []
