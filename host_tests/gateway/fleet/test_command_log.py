"""The history of each device's commands and their replies."""

import pytest

from host_tests.support.gateway.rig import SITE
from wakepost_gateway.fleet.commands import MAX_ENTRIES
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, RESPONSE_TOPIC

COMMAND = f"{SITE}/shed/command"
REPLY = f"{SITE}/shed/reply"
ID = (CORRELATION_DATA, b"one")


@pytest.fixture
def operator(rig):
    rig.join("shed")
    return rig.connect("operator")


def outcomes(rig):
    return [(entry.outcome, entry.reply) for entry in rig.fleet.commands.of("shed")]


def subscribed_device(rig):
    device = rig.wake("shed")
    device.subscribe(COMMAND, qos=2)
    return device


def test_a_command_is_queued_delivered_and_answered_and_the_outcome_survives_a_crash(rig, operator):
    operator.publish(COMMAND, b"read", properties=[ID])
    assert outcomes(rig) == [("queued", b"")]
    device = subscribed_device(rig)
    device.receive()
    assert outcomes(rig) == [("delivered", b"")]
    device.publish(REPLY, b"not this one", properties=[(CORRELATION_DATA, b"two")])
    device.publish(REPLY, b"done", properties=[ID])
    rig.wait(1)
    rig.crash()
    assert outcomes(rig) == [("answered", b"done")]


def test_a_reply_that_arrives_before_the_acknowledgement_is_kept(rig, operator):
    operator.publish(COMMAND, b"read", properties=[ID])
    device = subscribed_device(rig)
    device.publish(REPLY, b"done", properties=[ID])
    assert outcomes(rig) == [("answered", b"done")]
    device.receive()
    assert outcomes(rig) == [("answered", b"done")]


def test_a_command_that_went_out_unacknowledged_is_known_as_sent_after_a_crash(rig, operator):
    operator.publish(COMMAND, b"reboot")
    assert not rig.fleet.commands.held("shed")[0].record.sent
    subscribed_device(rig)
    rig.crash()
    assert rig.fleet.commands.held("shed")[0].record.sent


def test_an_answer_on_a_response_topic_is_found(rig, operator):
    operator.publish(COMMAND, b"read", properties=[ID, (RESPONSE_TOPIC, "desk/answers")])
    device = subscribed_device(rig)
    device.receive()
    device.publish("desk/answers", b"done", properties=[ID])
    assert outcomes(rig) == [("answered", b"done")]


def test_only_the_last_commands_are_kept_newest_first(rig, operator):
    for number in range(MAX_ENTRIES + 5):
        operator.publish(COMMAND, b"%d" % number, expiry_s=1)
        rig.wait(2)
    entries = rig.fleet.commands.of("shed")
    assert [int(entry.payload) for entry in entries] == list(range(MAX_ENTRIES + 4, 4, -1))
    assert {entry.outcome for entry in entries} == {"expired"}


def test_commands_to_unknown_devices_leave_no_record(rig, operator):
    operator.publish(f"{SITE}/typo/command", b"read", expiry_s=1)
    rig.wait(2)
    assert list(rig.database.scan("fleet/commands/")) == []
