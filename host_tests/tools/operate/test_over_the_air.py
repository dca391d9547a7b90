"""`wakepost update` on the default path: `init`, `flash --output`, a real gateway and real MicroPython."""

import json
import subprocess

import pytest

from host_tests.support.board.micropython import micropython
from host_tests.support.gateway.web import STATE
from host_tests.support.programs.processes import WAKEPOST
from host_tests.support.programs.site import run, run_failing, site, workdir  # noqa: F401

INTERVAL_MS = 900_000
MAX_WAKES = 12
FLASH_OPTIONS = ["--wifi", "home", "--sensor", "tank.py", "--group", "tanks"]
DRIVER = 'UNITS = {{"level": "m"}}\n{top}\nasync def read(board, options):\n    return {{"level": {level}}}\n'


class Boards:
    """Boards that are flashed with the driver `tank.py`, which reads 1."""

    def __init__(self, gateway, *names):
        self.site, self.names, self.api = gateway, names, gateway.api
        self.write_driver(1)
        run("flash", *names, *FLASH_OPTIONS, "--output", "boards")
        gateway.start()
        self.wake()

    def write_driver(self, level, top=""):
        (self.site.folder / "tank.py").write_text(DRIVER.format(level=level, top=top))

    def wake(self, *names):
        for name in names or self.names:
            micropython("-m", "wakepost_node.hw.unix", self.site.folder / "boards" / name, INTERVAL_MS)

    def wake_until_ended(self, number):
        for _ in range(MAX_WAKES):
            if not (rollout := self.api.get("rollout", number=number))["unfinished"]:
                return rollout
            self.wake()
        raise AssertionError(rollout)

    def phases(self, number):
        return {each["name"]: each["phase"] for each in self.api.get("rollout", number=number)["devices"]}

    def column(self, key):
        return [each[key] for each in json.loads(run("status", "--group", "tanks", "--json"))["devices"]]

    def levels(self):
        self.wake()
        return [readings["level"] for readings in self.column("readings")]


@pytest.fixture
def boards(site):  # noqa: F811
    return Boards(site, "tank-1", "tank-2")


def test_a_driver_reaches_a_canary_and_then_the_rest_across_a_restart_and_is_reverted(boards):
    with boards.site.admin(expiry_s=3600) as admin:
        admin.subscribe("acme/izmir/tank-1/telemetry")
    before = boards.column("build")
    boards.write_driver(2)
    assert "Nothing was sent" in run("update", "--all", "--sensor", "tank.py", "--dry-run")
    assert "Rollout 1 goes to 2 devices" in run("update", "-g", "tanks", "--sensor", "tank.py", "--canary", 1)
    assert "Nothing to send" in run("update", "--all", "--sensor", "tank.py")
    boards.wake("tank-2")
    assert boards.phases(1) == {"tank-1": "waiting", "tank-2": "held"}
    assert "update (held)" in run("status")

    boards.site.kill()
    boards.site.start()
    with subprocess.Popen([*WAKEPOST, "rollout", "show", "1", "--wait"], stdout=subprocess.PIPE) as waiting:
        assert boards.wake_until_ended(1)["state"] == "done"
        assert b"2 of 2 devices confirmed" in waiting.communicate(timeout=20)[0]
    assert waiting.returncode == 0
    assert boards.levels() == [2, 2]
    assert len({*boards.column("build")} - {*before}) == 1

    run("rollout", "revert", 1)
    assert boards.wake_until_ended(2)["phases"] == {"confirmed": 2}
    assert boards.levels() == [1, 1]
    assert boards.column("build") == before

    with boards.site.admin(expiry_s=3600) as admin:
        admin.publish("acme/izmir/tank-1/telemetry", b"{}")
        numbers = []
        while reading := json.loads(admin.payloads(1)[0]):
            numbers.append(reading["seq"])
    assert numbers == list(range(numbers[0], numbers[-1] + 1))


def test_a_canary_that_rolls_back_stops_the_rollout_and_raises_a_problem_until_it_is_fixed(boards):
    boards.write_driver(2, top="import no_such_module")
    run("update", "--all", "--sensor", "tank.py", "--canary", 1)
    assert boards.wake_until_ended(1)["state"] == "stopped"
    assert boards.phases(1) == {"tank-1": "rolled back", "tank-2": "cancelled"}
    assert boards.levels() == [1, 1]
    assert "no_such_module" in run_failing("rollout", "show", 1, "--wait")
    (problem,) = [each for each in boards.api.get("status")["problems"] if each["key"] == "rollback/1"]
    assert "rolled back on tank-1, so it has stopped" in problem["text"]

    boards.write_driver(3)
    run("update", "--all", "--sensor", "tank.py")
    assert boards.wake_until_ended(2)["phases"] == {"confirmed": 2}
    assert boards.levels() == [3, 3]
    assert "Rollout 1" not in run("status")


def test_an_update_is_checked_before_it_is_sent_and_its_password_is_never_shown(boards, monkeypatch):
    boards.write_driver("(")
    assert "tank.py" in run_failing("update", "--all", "--sensor", "tank.py")
    assert "50" in run_failing("update", "--all", "--sensor", "ds18b20:pin=50")
    assert boards.api.get("rollouts")["rollouts"] == []

    boards.api.post("publish", topic="acme/izmir/old/state", payload=json.dumps(STATE))
    assert "over USB once" in run_failing("update", "old")
    assert "USB" in run("status", "old")
    monkeypatch.setenv("WAKEPOST_WIFI_PASSWORD", "the new password")
    shown = run("update", "--all", "--wifi", "home")
    assert "Left out old" in shown
    shown += json.dumps([boards.wake_until_ended(1), boards.api.get("descriptions", all=True)])
    shown += run("status", "tank-1") + run("retained", "list", "--json") + boards.site.log
    assert "the new password" not in shown
    assert boards.phases(1) == {"tank-1": "confirmed", "tank-2": "confirmed"}
    assert boards.levels() == [1, 1]  # Only the network has changed.


def test_a_board_that_has_never_reported_is_updated_when_it_first_wakes(boards):
    run("flash", "tank-3", *FLASH_OPTIONS, "--output", "boards/tank-3")
    boards.write_driver(2)
    assert "NAME --wait" in run_failing("update", "tank-3", "--sensor", "tank.py")
    assert "tank-3: not reported yet" in run("update", "--all", "--sensor", "tank.py")
    assert "update (not reported)" in run("status", "tank-3")
    boards.wake("tank-3")
    assert boards.phases(1)["tank-3"] == "trial"
    boards.wake("tank-3")
    assert boards.column("readings") == [{"level": 1}, {"level": 1}, {"level": 2}]


def test_a_setting_that_configure_would_override_is_refused(boards):
    run("configure", "tank-2", "interval=5m", "level.above=3")
    for interval in ("1h", "15m"):  # The second is what the boards were flashed with.
        assert "configure tank-2 interval=`" in run_failing("update", "--all", "--interval", interval)
    assert "configure tank-2 thresholds=`" in run_failing("update", "--all", "--threshold", "level:above=4")
    for harmless in (["--interval", "5m"], ["--sample", "1m"], ["--threshold", "level:above=3"]):
        assert "would go to 2 devices" in run("update", "--all", *harmless, "--dry-run")
    run("configure", "tank-2", "interval=")
    assert "goes to 2 devices" in run("update", "--all", "--interval", "1h")
