"""How a topic's message type changes a message, and commands, which wait for their device and always expire."""

import pytest

from host_tests.support.gateway.rig import SITE, Rig, accounts_of
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import Ack, Packet
from wakepost_gateway.mqtt.properties import decode_properties

COMMAND = f"{SITE}/sensor/command"


@pytest.fixture
def rig():
    return Rig(accounts=accounts_of("sensor", "neighbour", operator=(["#"], [COMMAND, "answers/#"])))


def wake(rig, expiry_s=10**6, **options):
    """Connects the device, and subscribes it to its commands unless its session is still there."""
    device = rig.log_in("sensor", expiry_s=expiry_s, **options)
    if not device.connack.session_present:
        device.subscribe(COMMAND, 2)
    return device


def correlation_data(publish):
    return decode_properties(publish.message.properties).binary(props.CORRELATION_DATA)


@pytest.mark.parametrize(("kind", "retained"), [("state", True), ("config", True), ("telemetry", False)])
def test_the_message_type_decides_whether_a_message_is_retained(rig, kind, retained):
    rig.publish(f"{SITE}/sensor/{kind}")
    assert len(rig.subscriber("#").receive()) == retained


def test_a_types_expiry_applies_to_a_message_that_sets_none():
    rig = Rig('[types.telemetry]\nexpiry = "1m"')
    subscriber = rig.subscriber("#")
    rig.publish(f"{SITE}/sensor/telemetry")
    rig.publish(f"{SITE}/sensor/telemetry", expiry_s=500)
    assert [each.expiry_s for each in subscriber.receive()] == [60, 500]


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_command_waits_for_the_devices_first_subscription(rig, version, qos):
    for payload in (b"1", b"2", b"3"):
        rig.publish(COMMAND, payload, qos)
    rig.cut_power(5)
    assert wake(rig, version=version).payloads() == [b"1", b"2", b"3"]
    assert wake(rig, version=version).payloads() == []


@pytest.mark.parametrize("sent_before", [False, True], ids=["waiting", "sent and not acknowledged"])
def test_a_command_outlives_a_lost_session(rig, sent_before):
    device = wake(rig, expiry_s=10)
    if not sent_before:
        device.drop()
    rig.publish(COMMAND)
    device.drop()
    rig.wait(11)
    assert wake(rig).payloads() == [b"x"]


def test_another_subscriber_gets_a_copy_of_a_command_and_the_device_still_gets_it(rig):
    subscriber = rig.subscriber(f"{SITE}/#")
    rig.publish(COMMAND)
    assert subscriber.payloads() == wake(rig).payloads() == [b"x"]


def test_a_command_expires_after_an_hour_by_default_and_that_is_reported(rig):
    rig.publish(COMMAND, b"stale")
    rig.wait(3000)
    rig.publish(COMMAND, b"fresh")
    rig.wait(601)
    assert [(each.message.payload, each.expiry_s) for each in wake(rig).receive()] == [(b"fresh", 2999)]
    assert [event.client for event in rig.logged("drop")] == ["sensor"]


def test_a_command_sent_into_a_dead_connection_is_not_resent_once_expired(rig, version):
    wake(rig, version=version)
    rig.publish(COMMAND, expiry_s=5)
    rig.wait(6)
    device = wake(rig, version=version)
    assert device.payloads() == []
    rig.publish(COMMAND, b"next")
    assert device.payloads() == [b"next"]


def test_commands_come_before_the_pingresp_that_ends_a_wake(rig):
    rig.publish(COMMAND, b"1")
    rig.publish(COMMAND, b"2")
    device = wake(rig, properties=[(props.RECEIVE_MAXIMUM, 1)])
    (first,) = device.take()
    device.send(Ack(packets.PUBREC, first.packet_id))
    device.send(Ack(packets.PUBCOMP, first.packet_id), Packet(packets.PINGREQ))
    assert [each.kind for each in device.take()] == [packets.PUBREL, packets.PUBLISH, packets.PINGRESP]


def test_a_command_keeps_its_correlation_data_or_is_given_some_that_survives_a_restart(rig):
    rig.publish(COMMAND, properties=[(props.CORRELATION_DATA, b"mine")])
    rig.publish(COMMAND)
    rig.publish(COMMAND)
    first = [correlation_data(each) for each in wake(rig).take()]
    rig.cut_power(1)
    assert [correlation_data(each) for each in wake(rig, clean_start=True).take()] == first
    assert first[0] == b"mine" and all(first) and len(set(first)) == 3


def test_a_command_too_large_for_a_known_device_is_refused(rig):
    wake(rig, properties=[(props.MAXIMUM_PACKET_SIZE, 200)]).disconnect()
    ack = rig.publish(COMMAND, bytes(200))
    assert ack.reason == 0x83 and "200" in ack.detail


def test_a_command_found_too_large_only_later_is_reported_and_blocks_nothing(rig):
    rig.publish(COMMAND, bytes(200))
    rig.publish(COMMAND, b"small")
    assert wake(rig, properties=[(props.MAXIMUM_PACKET_SIZE, 200)]).payloads() == [b"small"]
    assert [(event.client, event.reason) for event in rig.logged("drop")] == [("sensor", 0x95)]


def test_a_delivered_command_lets_only_that_device_publish_on_its_response_topic(rig):
    operator = rig.log_in("operator")
    operator.publish(COMMAND, properties=[(props.RESPONSE_TOPIC, "answers/1")])
    assert rig.log_in("sensor").publish("answers/1").reason == 0x87
    wake(rig).receive()
    rig.cut_power(1)
    subscriber, device = rig.subscriber("answers/#"), wake(rig)
    assert device.publish("answers/1", b"done", retain=True).reason == 0
    assert device.publish("answers/2").reason == rig.log_in("neighbour").publish("answers/1").reason == 0x87
    assert subscriber.payloads() == [b"done"]
    assert rig.subscriber("answers/#").payloads() == []
    rig.wait(8 * 86_400)
    assert device.publish("answers/1").reason == 0x87


@pytest.mark.parametrize("topic", ["doors/open", f"{SITE}/neighbour/command", "$SYS/broker/uptime"])
def test_a_sender_cannot_have_a_device_write_where_it_could_not_itself(rig, topic):
    rig.log_in("operator").publish(COMMAND, properties=[(props.RESPONSE_TOPIC, topic)])
    device = wake(rig)
    assert device.payloads() == [b"x"]
    assert device.publish(topic).reason == 0x87


@pytest.mark.parametrize("sent_before", [False, True], ids=["waiting", "sent and not acknowledged"])
@pytest.mark.parametrize(("down_s", "delivered"), [(10, [b"x"]), (4000, [])])
def test_after_a_reboot_old_and_new_commands_wait_until_the_clock_is_trusted(
    rig, sent_before, down_s, delivered
):
    if sent_before:
        wake(rig)
    rig.publish(COMMAND, b"x")
    rig.machine.clock_trusted = False
    rig.cut_power(down_s)
    rig.wait(1)
    device = wake(rig)
    rig.publish(COMMAND, b"from after the reboot")
    rig.wait(60)
    assert device.payloads() == []
    rig.machine.clock_trusted = True
    rig.wait(11)
    assert device.payloads() == [*delivered, b"from after the reboot"]


def test_if_the_clock_never_comes_a_new_command_goes_once_the_older_has_expired(rig):
    rig.publish(COMMAND, b"open", expiry_s=100)
    rig.machine.clock_trusted = False
    rig.cut_power(10)
    device = wake(rig)
    rig.publish(COMMAND, b"close")
    rig.wait(90)
    assert device.payloads() == []
    rig.wait(21)
    assert device.payloads() == [b"close"]


def test_a_command_is_not_resent_ahead_of_an_older_one_that_waits_for_the_clock(rig):
    rig.publish(COMMAND, b"open")
    rig.machine.clock_trusted = False
    rig.cut_power(10)
    rig.machine.clock_trusted = True
    wake(rig)
    rig.publish(COMMAND, b"close")
    rig.machine.clock_trusted = False
    rig.crash(1)
    device = wake(rig)
    assert device.payloads() == []
    rig.machine.clock_trusted = True
    rig.wait(11)
    assert device.payloads() == [b"open", b"close"]


@pytest.mark.parametrize("restarts_again", [False, True])
def test_commands_that_are_held_after_a_reboot_keep_their_order(rig, restarts_again):
    wake(rig, properties=[(props.RECEIVE_MAXIMUM, 1)])
    rig.publish(COMMAND, b"open, sent and not acknowledged")
    rig.publish(COMMAND, b"close, waiting")
    rig.machine.clock_trusted = False
    rig.cut_power(10)
    assert wake(rig).payloads() == []
    rig.wait(1)
    if restarts_again:
        rig.crash(1)
    device = wake(rig)
    rig.machine.clock_trusted = True
    rig.wait(11)
    assert device.payloads() == [b"open, sent and not acknowledged", b"close, waiting"]


def test_a_restart_within_one_boot_needs_no_wall_clock(rig):
    rig.machine.clock_trusted = False
    rig.publish(COMMAND, expiry_s=100)
    rig.crash(30)
    assert [each.expiry_s for each in wake(rig).receive()] == [70]


def test_a_command_whose_age_can_never_be_known_is_not_delivered_and_holds_up_no_other(rig):
    rig.machine.clock_trusted = False
    rig.publish(COMMAND)
    rig.machine.clock_trusted = True
    rig.cut_power(10)
    device = wake(rig)
    rig.publish(COMMAND, b"new")
    assert device.payloads() == [b"new"]
    rig.wait(3601)
    assert device.payloads() == []
    assert rig.logged("drop")


def test_a_command_with_no_time_to_live_is_reported_as_expired_even_if_its_device_is_connected(rig):
    device = wake(rig)
    assert rig.publish(COMMAND, expiry_s=0).reason == 0
    assert device.payloads() == []
    assert [(event.client, "expired" in event.text) for event in rig.logged("drop")] == [("sensor", True)]


@pytest.mark.parametrize("subscribed", [True, False])
def test_every_command_that_is_accepted_fits_its_device_with_its_subscription_identifier(subscribed):
    rig, topic = Rig(), f"{SITE}/d1/command"
    device = rig.connect("d1", properties=[(props.MAXIMUM_PACKET_SIZE, 120)])
    if subscribed:
        device.subscribe(topic, identifier=300)
    accepted = [bytes(size) for size in range(50, 100) if rig.publish(topic, bytes(size)).reason == 0]
    device.subscribe(topic, identifier=300)
    assert 0 < len(accepted) < 50 and device.payloads() == accepted
