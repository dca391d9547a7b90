"""Starts a real gateway with its web server, and makes plain HTTP requests to it."""

import json
from base64 import b64encode
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlencode

import argon2
import pytest

from host_tests.conftest import server_factory
from host_tests.support.gateway.rig import SITE
from host_tests.support.programs.processes import free_port, gateway_server
from wakepost_gateway.config.schema import load_config
from wakepost_gateway.store.accounts import User
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.api import reload_gateway

PASSWORD = "corréct horse"
MARKUP = "<img src=x onerror=alert(1)>"
STATE = {
    "battery": 3.71,
    "commands": ["read", "reboot", "set", "status"],
    "firmware": "0.1.0",
    "interval_s": 900,
    "mode": "sleep",
    "sensors": {"humidity": "%", "temperature": "°C"},
    "signal": -67,
}


class Response(NamedTuple):
    status: int
    headers: Any
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def web_gateway(folder, settings="", web="", **options):
    """Configures a gateway without starting it. `web` adds lines to the `[web]` table, and `settings` adds tables."""
    port = free_port()
    table = web if "url =" in web else f'url = "http://127.0.0.1:{{port}}"\n{web}'
    server = gateway_server(folder, f"[web]\n{table.format(port=port)}\n{settings}", **options)
    server.config.write_text(f'clock = "trusted"\n{server.config.read_text()}')
    server.web_port, server.web_url = port, f"http://127.0.0.1:{port}"
    return server


def add_user(server, name, read=("#",), write=("#",)):
    config = load_config(server.config)
    hashed = argon2.PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(PASSWORD)
    with DataFolder(config.data_dir).edit_accounts() as accounts:
        accounts.users[name] = User(hashed, tuple(read), tuple(write))
    reload_gateway(config)


def basic_auth(name, password=PASSWORD):
    return {"Authorization": "Basic " + b64encode(f"{name}:{password}".encode()).decode()}


def open_request(server, method, path, body=None, headers=(), **query):
    """Returns the response, with its body still unread. A `body` that is not bytes is sent as JSON."""
    connection = HTTPConnection("127.0.0.1", server.web_port, timeout=20)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    sent = {"Content-Type": "application/json", "Connection": "close", **dict(headers)}
    connection.request(method, f"{path}?{urlencode(query)}", data, sent)
    return connection.getresponse()


def request(server, method, path, body=None, headers=(), **query):
    with open_request(server, method, path, body, headers, **query) as response:
        return Response(response.status, response.headers, response.read().decode())


def report(server, device, kind, payload):
    """Publishes as if from a device."""
    server.api.post("publish", topic=f"{SITE}/{device}/{kind}", payload=json.dumps(payload))


@pytest.fixture
def start_web(tmp_path_factory):
    yield from server_factory(tmp_path_factory, web_gateway)


@pytest.fixture(scope="module")
def module_web(tmp_path_factory):
    """One gateway for the tests of a module, each of which uses devices and topics of its own."""
    server = web_gateway(tmp_path_factory.mktemp("server")).start()
    yield server
    assert server.stop() == 0
    assert "Traceback" not in server.log
