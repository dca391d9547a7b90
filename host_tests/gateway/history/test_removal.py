"""What is kept of a removed device, and what `--purge` deletes."""

import pytest

from host_tests.support.gateway.web import STATE, report
from host_tests.support.programs.processes import wakepost
from host_tests.support.programs.site import run, run_failing


@pytest.mark.parametrize("running", [True, False])
def test_the_record_of_a_removed_device_stays_until_it_is_purged(start_web, running):
    server = start_web()
    config = ["-c", server.config]
    for name in ("shed", "shed-2"):
        report(server, name, "state", STATE)
        report(server, name, "telemetry", {"seq": 1, "level": 7})
        report(server, name, "alarm", {"seq": 2, "field": "level", "level": "high", "value": 7})
    server.api.post("alarms/acknowledge", ids=[1], note="door left open")

    assert "acknowledgement notes" in run("device", "remove", "shed", *config)
    for devices in ("shed", "sh?d"):
        (alarm,) = server.api.get("alarms", devices=devices)["alarms"]
        assert alarm["ended"] and alarm["acknowledged"]["note"] == "door left open"
    assert "door left open" in wakepost("export", "shed", "--alarms", *config).stdout
    assert "shed," in wakepost("export", "--all", *config).stdout

    if not running:
        server.kill()
    run("device", "remove", "shed", "--purge", *config)
    server.kill()
    server.start()
    assert [each["device"] for each in server.api.get("alarms")["alarms"]] == ["shed-2"]
    for kind in ([], ["--alarms"]):
        exported = wakepost("export", "--all", *kind, *config).stdout
        assert "shed," not in exported and "shed-2," in exported
    assert "There is no device" in run_failing("device", "remove", "shed", "--purge", *config)
