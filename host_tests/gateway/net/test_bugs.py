"""Wherever a bug raises in a turn, the change that it left half made never reaches the disk."""

import sys
from contextlib import closing, suppress

import pytest

from host_tests.support.gateway.raw_client import RawClient, connect_packet
from host_tests.support.gateway.rig import publish_packet
from host_tests.support.programs.paho import Paho
from wakepost_gateway.errors import UserError
from wakepost_gateway.store.database import Database

# A watcher runs after a message has been retained, and before it has reached every subscriber.
WITH_BUGS = """
import runpy
from wakepost_gateway.process import app

def new_core(*arguments, real=app.Core):
    core = real(*arguments)
    services = core.services

    def half_make(*_):
        services.journal.put("half made", b"")
        services.journal.require()
        raise RuntimeError("a bug")

    core.broker.watch("bug/now", half_make)
    core.broker.watch("bug/later", lambda _: services.timers.new(half_make).set(services.clock.now + 0.1))
    core.fleet.names_in_parts = lambda: 1 / 0
    return core

app.Core = new_core
runpy.run_module("wakepost_tools", run_name="__main__")
"""


@pytest.fixture
def gateway(start_gateway):
    return start_gateway(command=[sys.executable, "-c", WITH_BUGS])


@pytest.mark.parametrize(("via", "topic"), [("mqtt", "bug/now"), ("mqtt", "bug/later"), ("api", "bug/now")])
def test_a_bug_stops_the_gateway_before_its_change_is_committed(gateway, via, topic):
    if via == "mqtt":
        with RawClient(gateway.port) as raw_client:
            raw_client.ask(connect_packet("sender"))
            raw_client.ask(publish_packet(topic))
    else:
        with suppress(UserError):
            gateway.api.post("publish", topic=topic, payload="x")
    assert gateway.process.wait(20) != 0 and "RuntimeError: a bug" in gateway.log
    with closing(Database(gateway.folder / "data/wakepost.db")) as database:
        assert database.get("half made") is None


def test_a_bug_that_only_spoils_an_answer_does_not_stop_it(gateway):
    with pytest.raises(UserError):
        gateway.api.get("devices")
    with Paho(gateway.url) as client:
        assert client.publish("t", retain=True) < 0x80
