"""Logins, topic rights and cross-site protection of the web server."""

import socket
import ssl
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from host_tests.support.gateway.rig import Rig
from host_tests.support.gateway.web import (
    PASSWORD,
    SITE,
    STATE,
    add_user,
    basic_auth,
    open_request,
    report,
    request,
    web_gateway,
)
from host_tests.support.programs.processes import wakepost
from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.store.accounts import Device, digest
from wakepost_gateway.store.folder import DataFolder
from wakepost_gateway.web.guard import Guard
from wakepost_gateway.web.routes import owner_routes, user_routes
from wakepost_gateway.web.site import MAX_CONNECTIONS
from wakepost_tools.provision.certificates import Authority

NOTE = {"topic": "notes", "payload": "hello"}


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A gateway with two devices, an administrator, and a tenant who may read one device and write nothing."""
    server = web_gateway(tmp_path_factory.mktemp("server")).start()
    add_user(server, "admin")
    add_user(server, "tenant", read=[f"{SITE}/shed/#", "rooms/+/public"], write=[])
    for name in ("shed", "vault"):
        report(server, name, "state", STATE)
    for topic in ("rooms/hall/public", "rooms/hall/private", "rooms/safe/private"):
        server.api.post("publish", topic=topic, payload="x", retain=True)
    yield server
    server.kill()


def log_in(server, name):
    token = request(server, "POST", "/api/login", {"name": name, "password": PASSWORD}).json["token"]
    return {"Authorization": f"Bearer {token}"}


def test_loopback_is_open_until_the_first_user_exists(start_web):
    server = start_web()
    assert request(server, "GET", "/api/status").status == 200
    add_user(server, "admin")
    assert request(server, "GET", "/api/status").status == 401
    assert request(server, "GET", "/api/status", headers=basic_auth("admin")).json["user"] == "admin"
    assert server.api.get("status")["user"] is None


def test_only_the_page_and_the_health_check_need_no_login(secured):
    routes = user_routes(guard=None, snapshots=None)
    assert {request(secured, *route.split(), b"{}").status for route in routes} == {401}
    assert [request(secured, "GET", path).status for path in ("/", "/app.js", "/healthz")] == [200] * 3


def test_the_owner_routes_are_served_only_on_the_unix_socket(secured):
    statuses = {
        request(secured, *route.split(), b"{}", basic_auth("admin")).status for route in owner_routes()
    }
    assert statuses <= {404, 405}


def test_a_token_ends_with_a_logout_or_a_change_to_its_account(secured):
    add_user(secured, "guest")
    first, second = log_in(secured, "guest"), log_in(secured, "guest")
    request(secured, "POST", "/api/logout", {}, first)
    assert [request(secured, "GET", "/api/status", headers=each).status for each in (first, second)] == [
        401,
        200,
    ]
    with open_request(secured, "GET", "/api/messages", headers=second, filter="#") as stream:
        stream.readline()
        add_user(secured, "guest", read=[])
        assert stream.read() == b""
    assert request(secured, "GET", "/api/status", headers=second).status == 401


def test_password_guessing_is_rate_limited_and_reported(secured):
    add_user(secured, "target")
    guesses = [request(secured, "GET", "/metrics", headers=basic_auth("target", n)).status for n in range(12)]
    assert guesses == [401] * 10 + [429] * 2
    assert secured.api.get("events", search="web login failed")["found"] >= 12


def test_a_device_secret_is_not_a_web_login(secured):
    with DataFolder(secured.folder / "data").edit_accounts() as accounts:
        accounts.devices["meter"] = Device(digest(b"secret"))
    secured.api.post("reload")
    assert request(secured, "GET", "/api/status", headers=basic_auth("meter", "secret")).status == 401


def test_a_user_sees_only_what_their_topic_rights_allow(secured):
    def get(path, **query):
        return request(secured, "GET", f"/api/{path}", headers=basic_auth("tenant"), **query)

    def levels(**query):
        return [(each["level"], each["count"]) for each in get("topics", **query).json["levels"]]

    request(secured, "GET", "/api/status", headers=basic_auth("somebody"))
    assert [each["name"] for each in get("devices").json["devices"]] == ["shed"]
    assert get("status").json["devices"]["all"] == 1
    assert get("status").json["problems"] == get("events").json["events"] == []
    assert [each["topic"] for each in get("retained").json["messages"]] == [
        f"{SITE}/shed/state",
        "rooms/hall/public",
    ]
    assert levels(parent=SITE) == [("shed", 1)]
    assert levels(parent="rooms") == [("hall", None)]
    assert levels(parent="rooms/hall") == [("public", None)]
    refused = [
        get("device", name="vault"),
        get("commands", device="vault"),
        get("messages", filter="vault/#"),
    ]
    assert [each.status for each in refused] == [403] * 3


def test_a_user_changes_only_what_their_topic_rights_allow(secured):
    tenant = basic_auth("tenant")
    responses = [
        request(secured, "POST", "/api/publish", NOTE, tenant),
        request(secured, "POST", "/api/commands", {"device": "shed", "command": "read"}, tenant),
        request(secured, "POST", "/api/config", {"device": "shed", "changes": {"interval_s": 5}}, tenant),
        request(secured, "POST", "/api/refused/discard", {"numbers": None}, tenant),
        request(secured, "DELETE", "/api/retained", headers=tenant, filter="#"),
    ]
    assert [response.status for response in responses] == [403] * 5
    assert secured.api.get("retained")["total"] == 5


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "evil.example", "Origin": "http://evil.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "127.0.0.1.evil.example"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
    ],
)
def test_cross_site_requests_are_refused(module_web, headers, status):
    assert request(module_web, "POST", "/api/publish", NOTE, headers).status == status


def test_behind_a_proxy_a_login_is_always_needed(start_web):
    server = start_web(web='hosts = ["pi.example.com"]')
    proxied = {"Host": "pi.example.com", "Origin": "https://pi.example.com"}
    assert "wakepost user add" in request(server, "GET", "/api/status", headers=proxied).json["error"]
    add_user(server, "admin")
    assert request(server, "POST", "/api/publish", NOTE, proxied | basic_auth("admin")).status == 200


def test_the_network_needs_tls_and_a_login_even_with_no_users():
    with pytest.raises(ValueError, match="in the clear"):
        WebSettings(url="http://0.0.0.0:8080")
    assert Guard(Rig(), WebSettings(url="https://0.0.0.0:8443", cert=Path("c"), key=Path("k"))).needs_login
    assert not Guard(Rig(), WebSettings()).needs_login


def test_tls_is_served_even_after_the_first_client_sends_plain_http(start_web, tmp_path):
    authority, cert, key = Authority(tmp_path), tmp_path / "server.pem", tmp_path / "server.key"
    authority.create(SITE)
    authority.issue(cert, key, [])
    server = start_web(web=f"url = 'https://127.0.0.1:{{port}}'\ncert = '{cert}'\nkey = '{key}'")
    with pytest.raises(OSError):
        request(server, "GET", "/healthz")
    trust = ssl.create_default_context(cafile=authority.cert)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
    )
    with opener.open(f"https://127.0.0.1:{server.web_port}/healthz", timeout=20) as response:
        assert response.status == 200
    key.unlink()
    assert "server.key" in wakepost("gateway", "--check", "-c", server.config).stderr


def test_idle_connections_and_malformed_requests_do_not_block_other_clients(module_web):
    address = ("127.0.0.1", module_web.web_port)
    with ExitStack() as stack:
        with socket.create_connection(address, 20) as garbage:
            garbage.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
            assert b" 400 " in garbage.recv(100)
        idle = []
        for number in range(MAX_CONNECTIONS + 20):
            idle.append(stack.enter_context(socket.create_connection(address, 20)))
            if number % 20 == 0:
                assert request(module_web, "GET", "/healthz").status == 200
        assert idle[0].recv(1) == b""
    assert "Traceback" not in module_web.log
