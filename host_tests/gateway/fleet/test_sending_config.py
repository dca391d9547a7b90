"""A setting for many devices is stored once, and still reaches each device and every subscriber."""

import pytest

from host_tests.support.gateway.fleet import FleetRig
from host_tests.support.gateway.rig import SITE
from wakepost_gateway.broker.auth.identity import ANONYMOUS
from wakepost_gateway.broker.routing.retained import SHARED_PAYLOADS
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.store.blobs import blob_id

NAMES = ["a", "b", "c"]
FIRST, SECOND = b'{"interval_s":111}', b'{"interval_s":222}'


@pytest.fixture
def rig():
    rig = FleetRig()
    for name in NAMES:
        subscribe_and_sleep(rig, name, {"firmware": "0.1.0"})
    return rig


def subscribe_and_sleep(rig, name, state):
    device = rig.wake(name, state=state)
    device.subscribe(f"{SITE}/{name}/config")
    device.disconnect()


def configure(rig, payload, names=NAMES):
    rig.core.begin_turn()
    for name in names:
        rig.fleet.send_config(name, Message(f"{SITE}/{name}/config", payload, 1, True), ANONYMOUS)
    rig.settle()


def copies_on_disk(rig, payload):
    return sum(value.count(payload) for _, value in rig.database.scan(""))


def test_it_is_stored_once_and_each_device_gets_the_latest_once_after_a_power_cut(rig):
    configure(rig, FIRST)
    configure(rig, SECOND)
    rig.cut_power()
    assert (copies_on_disk(rig, FIRST), copies_on_disk(rig, SECOND)) == (0, 1)
    assert rig.subscriber(f"{SITE}/+/config").payloads() == [SECOND] * 3
    assert rig.fleet.condition("a").config_waits
    rig.wake("a").drop()  # It has not acknowledged.
    assert rig.fleet.condition("a").config_waits
    assert rig.wake("a").payloads() == [SECOND]
    assert not rig.fleet.condition("a").config_waits
    assert rig.wake("a").payloads() == []


def test_other_clients_and_connected_devices_get_every_one(rig):
    subscribe_and_sleep(rig, "other", {})
    rig.subscriber(f"{SITE}/a/config", client_id="recorder", expiry_s=60).disconnect()
    awake = rig.wake("b")
    for payload in (FIRST, SECOND):
        configure(rig, payload, ["a", "b", "other"])
    for client in (rig.wake("other"), rig.connect("recorder", expiry_s=60), awake):
        assert client.payloads() == [FIRST, SECOND]


def test_it_stays_until_its_last_topic_is_replaced_or_cleared(rig):
    configure(rig, FIRST)
    rig.publish(f"{SITE}/a/config", SECOND)
    rig.publish(f"{SITE}/b/config", b"", retain=True)
    rig.crash()
    assert [rig.fleet.retained(name, "config") for name in NAMES] == [SECOND, b"", FIRST]
    assert rig.wake("a").payloads()[-1] == SECOND
    rig.fleet.forget("c")
    rig.wait(1)
    assert copies_on_disk(rig, FIRST) == 0


def test_its_loss_is_reported_for_every_device(rig):
    configure(rig, FIRST)
    SHARED_PAYLOADS.delete(rig.core.services.journal, blob_id(FIRST))
    rig.restart_cleanly(1)
    assert rig.fleet.retained("a", "config") == b""
    assert [problem.text[-1] for problem in rig.problems.current()] == ["3"]
