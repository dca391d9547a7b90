"""The HTTP API's endpoints, on a real gateway process."""

import json
import re
import resource
import time
from http.client import IncompleteRead
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from host_tests.support.gateway.raw_client import RawClient, connect_packet
from host_tests.support.gateway.rig import publish_packet
from host_tests.support.gateway.web import SITE, STATE, open_request, report, request
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually
from wakepost_gateway.errors import UserError
from wakepost_gateway.web.api.topics import SAMPLE_MESSAGES, WRITE_TIMEOUT_S
from wakepost_gateway.web.routes import owner_routes, public_routes, user_routes

DOCS = Path(__file__).parents[3] / "docs"


def metrics(server):
    families = text_string_to_metric_families(request(server, "GET", "/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_devices_are_listed_with_trouble_first_and_can_be_sorted_and_paged(module_web):
    states = {
        "row-10": STATE | {"battery": 3.1},
        "row-2": STATE,
        "row-3": {"errors": {"dht22": "no answer"}},
        "row-4": STATE | {"alarms": {"humidity": "low"}},
        "row-5": STATE | {"battery": 4.0},
    }
    for name, state in states.items():
        report(module_web, name, "state", state)
    report(module_web, "row-5", "status", {"online": False})

    def order(**query):
        return [
            int(each["name"][4:]) for each in module_web.api.get("devices", search="ROW-", **query)["devices"]
        ]

    assert order() == [4, 5, 3, 2, 10]
    assert order(sort="name", offset=3) == [5, 10]
    assert order(sort="battery") == [10, 2, 4, 5, 3]
    assert order(sort="battery", reverse=True, limit=2) == [5, 2]
    assert order(only="offline") == [5]
    problems = [each["text"] for each in module_web.api.get("status")["problems"]]
    assert problems[:2] == ["row-4: humidity low", "row-5 is offline"]


def test_a_command_lives_long_enough_for_a_device_that_sleeps_a_day(module_web):
    report(module_web, "daily", "state", STATE | {"interval_s": 86_400})
    sent = module_web.api.post("commands", device="daily", command="read")
    assert sent["wake_in_s"] == pytest.approx(86_400, abs=30)
    assert sent["expires_in_s"] > 2 * 86_400
    assert "warning" not in sent
    short_lived = module_web.api.post("commands", device="daily", command="read", expiry_s=3600)
    assert "may never arrive" in short_lived["warning"]


def test_a_confirmed_change_survives_a_kill(start_web):
    server = start_web()
    report(server, "shed", "state", STATE)
    server.api.post("config", device="shed", changes={"interval_s": 60})
    server.api.post("commands", device="shed", command="set", arguments={"output": "valve", "value": True})
    server.kill()
    device = server.start().api.get("device", name="shed")
    assert (device["status"], device["config"], device["config_waits"]) == (
        "asleep",
        {"interval_s": 60},
        True,
    )
    assert device["commands"][0]["payload"] == '{"command":"set","output":"valve","value":true}'


def test_a_retained_message_comes_with_its_properties_and_binary_as_hex(module_web):
    with Paho(module_web.url) as client:
        properties = {"ContentType": "image/png", "UserProperty": ("room", "7"), "CorrelationData": b"\x01"}
        client.publish("tree//photo", b"\x89PNG\0", 2, True, MessageExpiryInterval=600, **properties)
        client.publish("tree/long", "€" * 500, 1, True)
    assert [
        (each["level"], each["count"]) for each in module_web.api.get("topics", parent="tree")["levels"]
    ] == [
        ("", 1),
        ("long", 1),
    ]
    photo, long = module_web.api.get("retained", filter="tree/#")["messages"]
    assert (photo["payload"], photo["encoding"], photo["qos"]) == ("89504e4700", "hex", 2)
    assert 500 < photo["expiry_s"] <= 600
    assert photo["properties"] == {
        "content_type": "image/png",
        "correlation_data": "01",
        "user": [["room", "7"]],
    }
    assert (long["payload"], long["size"], long["truncated"]) == ("€" * 333, 1500, True)


def test_a_large_binary_publish_arrives_whole(module_web):
    payload = bytes(range(256)) * 4000
    with Paho(module_web.url) as client:
        client.subscribe("large")
        assert module_web.api.post("publish", topic="large", payload=payload.hex(), encoding="hex")["heard"]
        assert client.payloads() == [payload]


def test_an_overloaded_message_stream_gets_samples_that_end_with_the_newest(module_web):
    with open_request(module_web, "GET", "/api/messages", filter="flood/#") as stream:
        assert json.loads(stream.readline()) == {"messages": [], "skipped": False}
        with RawClient(module_web.port) as raw_client:
            flood = [publish_packet("flood/x", b"%d" % number, 0) for number in range(3000)]
            raw_client.ask(connect_packet("flood"))
            raw_client.ask(*flood, publish_packet("flood/x", b"last"))
        samples = [json.loads(stream.readline())]
        while not any(each["payload"] == "last" for each in samples[-1]["messages"]):
            samples.append(json.loads(stream.readline()))
    assert max(len(sample["messages"]) for sample in samples) == SAMPLE_MESSAGES
    assert any(sample["skipped"] for sample in samples)


@pytest.mark.soak
def test_a_message_stream_that_is_not_read_is_closed(module_web):
    with open_request(module_web, "GET", "/api/messages", filter="stall/#") as stream:
        with Paho(module_web.url) as client:
            until = time.monotonic() + 3 * WRITE_TIMEOUT_S
            while time.monotonic() < until:
                client.publish("stall/" + "x" * 60_000)
                time.sleep(0.005)
        with pytest.raises((IncompleteRead, ConnectionError)):
            stream.read()


@pytest.mark.parametrize(
    ("route", "arguments", "status", "cause"),
    [
        ("GET /api/devices", {"sort": "colour"}, 400, "sort"),
        ("GET /api/devices", {"limmit": 1}, 400, "limmit"),
        ("GET /api/device", {"name": "nobody"}, 404, "no device 'nobody'"),
        ("GET /api/device", {"name": "+"}, 404, "no device"),
        ("GET /api/retained", {"filter": "a/#/b"}, 400, "# the whole last level"),
        ("GET /api/messages", {"filter": "$share/group/#"}, 400, "shared subscription"),
        ("DELETE /api/retained", {}, 400, "filter"),
        ("GET /api/uplink", {}, 404, "no uplink"),
        ("GET /api/nothing", {}, 404, "Not Found"),
        ("POST /api/publish", {"topic": "a/+"}, 400, "holds + or #"),
        ("POST /api/publish", {"topic": "a\0"}, 400, "topic"),
        ("POST /api/publish", {"topic": "a" * 70_000}, 400, "65,535"),
        ("POST /api/publish", {"topic": "$SYS/a"}, 403, "$SYS"),
        ("POST /api/publish", {"topic": "a", "payload": "xyz", "encoding": "hex"}, 400, "pairs"),
        ("POST /api/publish", {"topic": "a", "payload": "x" * 2_000_001}, 400, "maximum_packet_size"),
        ("POST /api/publish", b'{"topic": "\\ud800"}', 400, "not valid"),
        ("POST /api/config", b'{"changes": ' + b'{"a":' * 5000, 400, "not valid"),
        ("POST /api/login", b" " * 100_000, 413, "Too Large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_error_for_a_bad_request_names_its_cause(module_web, route, arguments, status, cause):
    method, path = route.split()
    if method == "POST":
        response = request(module_web, method, path, arguments)
    else:
        response = request(module_web, method, path, **arguments)
    assert response.status == status
    assert cause in response.json["error"]


def test_metrics_count_what_happened(start_web):
    server = start_web()
    report(server, "shed", "state", STATE)
    with Paho(server.url, "script") as client:
        client.publish(f"{SITE}/shed/telemetry", b'{"level":1}')
        client.publish("$SYS/forged")
        found = metrics(server)
    assert found["wakepost_connections",] == 1
    assert found["wakepost_messages_total", "telemetry"] == 1
    assert found["wakepost_message_bytes_total", "telemetry"] == 11
    assert found["wakepost_refusals_total", "0x87 not authorized"] == 1
    assert found["wakepost_devices", "asleep"] == 1
    assert found["wakepost_commit_seconds_bucket", "+Inf"] == found["wakepost_commit_seconds_count",] >= 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_the_health_check_fails_while_the_disk_cannot_be_written(start_web):
    server = start_web()
    assert request(server, "GET", "/healthz").json == {"ok": True}
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, before[1]))
    with pytest.raises(UserError, match=r"cannot write to its disk|disk is full"):
        server.api.post("publish", topic="note", payload="x" * 5000, retain=True)
    assert request(server, "GET", "/healthz").status == 503
    assert "disk" in server.api.get("status")["problems"][0]["text"]
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)
    eventually(lambda: request(server, "GET", "/healthz").status == 200)


def test_every_route_and_metric_is_documented(start_web, start_mosquitto):
    server = start_web(f'[bridge]\nurls = ["{start_mosquitto().url}"]\nbudget = "1 MB"')
    page = (DOCS / "reference/api.md").read_text()
    routes = {*public_routes(guard=None), *user_routes(guard=None, snapshots=None), *owner_routes()}
    assert set(re.findall(r"`((?:GET|POST|DELETE) /\S+)`", page)) == routes
    served = re.findall(r"^# TYPE wakepost_(?!process)(\w+)", request(server, "GET", "/metrics").text, re.M)
    assert [name for name in served if f"`{name}`" not in page] == []
