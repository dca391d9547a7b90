"""A request happens once, covers only what was confirmed, and is answered with what really happened."""

from concurrent.futures import ThreadPoolExecutor

from host_tests.support.gateway.web import SITE, STATE, report, request
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually, wakepost


def post_once(server, path, key, **body):
    return request(server, "POST", f"/api/{path}", body, {"Idempotency-Key": key})


def outcomes(server, device):
    return [each["outcome"] for each in server.api.get("commands", device=device)["commands"]]


def test_a_request_that_is_repeated_with_its_key_happens_once(module_web):
    def reboot(key):
        return post_once(module_web, "commands", key, device="twice", command="reboot").json

    report(module_web, "twice", "state", STATE)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(reboot, ["a"] * 4))
    assert len({each["id"] for each in answers}) == 1
    assert sum(each.get("repeated", False) for each in answers) == 3
    assert outcomes(module_web, "twice") == ["queued"]
    assert post_once(module_web, "commands", "a", device="twice", command="read").status == 422
    assert "repeated" not in reboot("b")
    for _ in range(2):
        post_once(module_web, "publish", "c", topic=f"{SITE}/twice/command", payload="reboot")
    assert outcomes(module_web, "twice") == ["queued"] * 3


def test_a_request_that_failed_can_be_repeated_with_its_key(module_web):
    assert post_once(module_web, "commands", "d", device="late", command="read").status == 404
    report(module_web, "late", "state", STATE)
    assert "repeated" not in post_once(module_web, "commands", "d", device="late", command="read").json


def test_a_command_is_not_repeated_after_a_crash_has_lost_the_answer(start_web):
    server = start_web()
    report(server, "shed", "state", STATE)
    for _ in range(2):
        post_once(server, "commands", "a", device="shed", command="reboot")
        post_once(server, "commands", "b", all=True, command="reboot")
        assert outcomes(server, "shed") == ["queued"] * 2
        server.kill()
        server.start()


def test_a_withdrawn_command_never_reaches_its_device(module_web):
    report(module_web, "valve", "state", STATE)
    mistake, _ = (
        module_web.api.post("commands", device="valve", command=name) for name in ("reboot", "read")
    )
    command = ["withdraw", "valve", "--id", mistake["id"], "-c", module_web.config]
    assert wakepost(*command).stdout == "Withdrew 1 command.\n"
    with Paho(module_web.url, "valve") as valve:
        valve.subscribe(f"{SITE}/valve/command")
        assert valve.payloads(1) == [b'{"command":"read"}']
        eventually(lambda: outcomes(module_web, "valve") == ["delivered", "cancelled"])
    assert module_web.api.post("commands/withdraw", device="valve") == {"withdrawn": 0, "already_sent": 0}


def test_a_send_may_name_thousands_of_devices(start_web):
    server, name = start_web(), "cold-store-north-freezer-1"
    report(server, name, "state", STATE)
    devices = ",".join([name] * 5000)
    assert server.api.post("commands", devices=devices, command="read")["queued"] == 1
    assert server.api.post("config", devices=devices, changes={"interval_s": 600})["queued"] == 1
