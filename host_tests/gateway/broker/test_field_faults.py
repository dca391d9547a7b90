"""Situations in which other brokers have failed their users. A damaged database is in `store/test_damage.py`."""

import tracemalloc

import pytest

from host_tests.support.gateway.rig import SITE, Rig, publish_packet, will_of
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.packets import V311

COMMAND = f"{SITE}/sensor/command"
YEAR_S = 365 * 86_400


@pytest.mark.parametrize("qos", [1, 2])
def test_a_message_survives_a_power_cut_just_after_its_acknowledgement(rig, version, qos):
    rig.subscriber("t", 2, "a", version=version, expiry_s=60).disconnect()
    sender = rig.connect("b", version)
    sender.send(publish_packet("t", qos=qos, retain=True))
    assert sender.take()[0].reason == 0
    rig.cut_power()
    client = rig.connect("a", version, expiry_s=60)
    assert client.connack.session_present
    assert client.payloads() == rig.subscriber("t").payloads() == [b"x"]


@pytest.mark.parametrize("qos", [1, 2])
def test_a_full_disk_refuses_messages_until_it_has_room_again(rig, qos):
    rig.subscriber("t", 2, "a", expiry_s=600).disconnect()
    first, second, old = rig.connect("first"), rig.connect("second"), rig.connect("old", V311)
    rig.disk = "full"
    assert first.publish("t", b"its commit fails", qos) is None and first.closed
    rig.wait(30)
    refusal = second.publish("t", b"refused", qos)
    assert refusal.reason == 0x97 and "disk" in refusal.detail
    assert old.publish("t", b"refused", qos) is None and old.closed
    assert rig.connect("newcomer", expiry_s=60).close_reason == 0x89
    assert len(rig.logged("alert")) == 1

    rig.disk = "ok"
    rig.wait(2)
    assert second.publish("t", b"accepted", qos).reason == 0
    rig.cut_power()
    received = rig.connect("a", expiry_s=600).payloads()
    assert received[-1] == b"accepted" and b"refused" not in received


def test_while_the_disk_is_full_queued_and_unstored_messages_are_still_delivered(rig):
    rig.subscriber("stored", 1, "a", expiry_s=600).disconnect()
    rig.publish("stored", b"from before")
    rig.disk = "full"
    rig.publish("retained", retain=True)
    subscriber, reconnected = rig.subscriber("live"), rig.connect("a", expiry_s=600)
    rig.wait(5)
    assert rig.publish("live", qos=2).reason == 0
    assert (subscriber.payloads(), reconnected.payloads()) == ([b"x"], [b"from before"])


@pytest.mark.parametrize("step_s", [YEAR_S, -YEAR_S])
@pytest.mark.parametrize("restart", [False, True])
def test_a_wall_clock_step_of_a_year_changes_no_timer(rig, step_s, restart):
    rig.subscriber("#", 1, "away", expiry_s=600).disconnect()
    rig.connect("sleeper", expiry_s=600, will=will_of("will", delay_s=300)).disconnect(0x04)
    rig.publish("reading", b"queued", expiry_s=300)
    rig.publish(COMMAND, b"expired", expiry_s=3)
    rig.wait(5)
    connected = rig.connect("connected", keep_alive_s=60)
    rig.machine.unix += step_s
    rig.wait(30)
    assert not connected.closed
    if restart:
        rig.crash(1)
    assert rig.subscriber(COMMAND, 2, "sensor").payloads() == []
    assert rig.connect("away", expiry_s=600).payloads() == [b"queued"]


@pytest.mark.parametrize("step_s", [YEAR_S, -YEAR_S])
def test_booting_with_the_date_wrong_by_a_year_expires_nothing(rig, step_s):
    rig.subscriber("reading", 1, "away", expiry_s=600).disconnect()
    rig.publish("reading", expiry_s=300)
    rig.machine.unix += step_s
    rig.machine.clock_trusted = False
    rig.cut_power(10)
    rig.wait(20)
    rig.machine.unix -= step_s
    rig.machine.clock_trusted = True
    rig.wait(20)
    assert rig.connect("away", expiry_s=600).payloads() == [b"x"]


@pytest.mark.parametrize("sent_before", [False, True], ids=["waiting", "sent and not acknowledged"])
@pytest.mark.parametrize("restart", ["same boot", "reboot", "reboot with no clock", "reboot a year behind"])
def test_a_command_with_3_s_to_live_expires_during_a_5_s_restart(rig, restart, sent_before):
    device = rig.subscriber(COMMAND, 2, "sensor", expiry_s=600)
    if not sent_before:
        device.disconnect()
    rig.publish(COMMAND, expiry_s=3)
    rig.machine.clock_trusted = restart != "reboot with no clock"
    rig.machine.unix -= YEAR_S * (restart == "reboot a year behind")
    rig.crash(5, reboot=restart != "same boot")
    device = rig.connect("sensor", expiry_s=600)
    rig.machine.clock_trusted = True
    rig.wait(60)
    assert device.payloads() == []


def test_a_command_published_with_the_retain_flag_is_not_retained(rig, version):
    rig.publish(COMMAND, retain=True)
    device = rig.subscriber(COMMAND, 2, "sensor", version=version)
    assert [each.retain for each in device.receive()] == [False]
    assert rig.subscriber(COMMAND, 2, "sensor", version=version).payloads() == []
    assert rig.subscriber("#").payloads() == []


@pytest.mark.parametrize("reboot", [False, True])
def test_will_delays_restart_after_an_outage_that_was_longer_than_them(rig, reboot):
    def wake(name):
        return rig.connect(name, expiry_s=1000, will=will_of("will", name.encode(), delay_s=100))

    wake("returns").disconnect(0x04)
    wake("dead").disconnect(0x04)
    rig.wait(50)
    rig.subscriber("will", 1, "subscriber", expiry_s=10**6)
    rig.crash(5000, reboot)
    rig.wait(99)
    subscriber = rig.connect("subscriber", expiry_s=10**6)
    assert wake("returns").connack.session_present
    assert subscriber.payloads() == []
    rig.wait(2)
    assert subscriber.payloads() == [b"dead"]


def test_a_delayed_will_is_published_at_once_if_the_session_expiry_is_0(rig):
    subscriber = rig.subscriber("will")
    rig.connect("a", will=will_of("will", delay_s=100)).drop()
    assert subscriber.payloads() == [b"gone"]


def test_reconnecting_over_a_half_open_connection_loses_nothing_and_publishes_no_will(rig):
    subscriber, options = rig.subscriber("will"), {"expiry_s": 600, "will": will_of("will", delay_s=100)}
    old = rig.subscriber("t", 2, "a", **options)
    for qos in (1, 2):
        rig.publish("t", b"%d" % qos, qos)
    new = rig.connect("a", **options)
    rig.wait(200)
    assert old.close_reason == 0x8E
    assert (new.payloads(), subscriber.payloads()) == ([b"1", b"2"], [])


@pytest.mark.parametrize("qos", [0, 1])
def test_a_subscriber_that_stops_reading_uses_bounded_memory_and_holds_up_no_other(qos):
    rig = Rig('[limits]\nmemory_queue_size = "1 MB"')
    stuck, reader, sender = rig.subscriber("t", 1, "stuck"), rig.subscriber("t"), rig.connect("sender")
    stuck.stop_reading()
    tracemalloc.start()
    for _ in range(200):
        assert sender.flood("t", [bytes(10_000)] * 10, qos) == [0] * 10 * qos
        assert len(reader.receive()) == 10
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated < 3_000_000
    assert {event.client for event in rig.logged("drop")} == {"stuck"}
    stuck.resume_reading()
    stuck.receive()
    sender.publish("t", b"caught up", qos)
    assert [each.message.payload for each in stuck.take(packets.PUBLISH)] == [b"caught up"]
