"""The alarm log through the API and the command line, and events through a restart."""

import subprocess

from host_tests.support.gateway.web import SITE, add_user, basic_auth, report, request
from host_tests.support.programs.processes import WAKEPOST

ALARM = {
    "seq": 1,
    "time": 1_700_000_000,
    "field": "temperature",
    "level": "high",
    "value": -12.5,
    "limit": -15,
}


def test_users_see_and_acknowledge_only_what_their_rights_allow(start_web):
    gateway = start_web()
    for device in ("freezer", "vault"):
        report(gateway, device, "alarm", ALARM)
    add_user(gateway, "cook", read=[f"{SITE}/freezer/#"], write=[f"{SITE}/freezer/#"])
    add_user(gateway, "auditor", write=[])

    def acknowledge(user, *ids):
        body = {"ids": ids, "note": "door shut", "by": "someone else"}
        return request(gateway, "POST", "/api/alarms/acknowledge", body, basic_auth(user))

    seen = request(gateway, "GET", "/api/alarms", headers=basic_auth("cook")).json
    assert ([each["device"] for each in seen["alarms"]], seen["counts"]["all"]) == (["freezer"], 1)
    assert request(gateway, "GET", "/api/alarms", headers=basic_auth("cook"), devices="vault").status == 403
    assert (acknowledge("cook", 1, 2).status, acknowledge("auditor", 1).status) == (404, 403)
    assert acknowledge("cook", 1).json == {"acknowledged": [1], "already": []}
    assert acknowledge("cook", 1).json == {"acknowledged": [], "already": [1]}
    gateway.kill()
    (alarm,) = gateway.start().api.get("alarms", devices="free*")["alarms"]
    assert (alarm["acknowledged"]["by"], alarm["acknowledged"]["note"]) == ("cook", "door shut")


def test_the_command_line_lists_and_acknowledges_alarms(start_web):
    gateway = start_web()

    def alarms(*arguments):
        return subprocess.check_output([*WAKEPOST, "alarms", *arguments, "-c", gateway.config], text=True)

    report(gateway, "freezer", "alarm", ALARM)
    report(gateway, "freezer", "alarm", {**ALARM, "seq": 2, "time": ALARM["time"] + 720, "level": "ok"})
    assert alarms("ack", "--all", "--by", "cook", "-m", "door shut") == "1 alarm acknowledged.\n"
    row = " ".join(alarms("list", "freezer").splitlines()[1].split())
    assert row.startswith("1 freezer temperature high -12.5 -15 2023-11-1") and row.endswith(
        "12m by cook door shut"
    )


def test_events_survive_a_restart_and_are_not_logged_again(start_web):
    gateway = start_web()
    add_user(gateway, "cook")
    for _ in range(2):
        request(gateway, "GET", "/api/status", headers=basic_auth("cook", "wrong"))
        assert gateway.stop() == 0
        gateway.start()
    events = gateway.api.get("events", search="web login")["events"]
    assert len(events) == 2 and events[0]["number"] > events[1]["number"]
    assert gateway.log.count("web login failed") <= 2
