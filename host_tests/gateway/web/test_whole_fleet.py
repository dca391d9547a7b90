"""Requests that concern many devices at once."""

import random

from host_tests.support.gateway.web import STATE, report, request
from wakepost_gateway.fleet.selector import SORTED_AT_ONCE, naturally_sorted


def test_a_command_that_only_some_devices_have_room_for_goes_to_none(start_web):
    def send(key, **body):
        return request(server, "POST", "/api/commands", {"command": "read", **body}, {"Idempotency-Key": key})

    server = start_web(settings='[limits]\ncommand_size = "2 kB"')
    for name in "abcd":
        report(server, name, "state", STATE)
    error = send("all", all=True).json["error"]
    assert (
        "for 4 devices, and limits.command_size is 2 kB. Send it to fewer devices at a time, or raise"
        in error
    )
    assert server.api.get("commands", all=True)["commands"] == []
    assert send("three", devices="a,b,c").json["queued"] == 3
    assert "of which waiting commands take" in send("two", devices="c,d").json["error"]
    server.kill()
    server.start()
    assert send("three", devices="a,b,c").json["queued"] == 3
    assert len(server.api.get("commands", all=True)["commands"]) == 3


def test_a_long_list_of_names_is_in_natural_order():
    names = [f"{'sS'[number % 2]}ensor-{number}" for number in range(2 * SORTED_AT_ONCE + 1)]
    assert naturally_sorted(random.Random(1).sample(names, len(names))) == names
