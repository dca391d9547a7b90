"""Ways in which other bridges have failed their users. Name resolution is in `interop/test_bridge.py`."""

from random import Random

import pytest

from host_tests.support.gateway.cloud import SLOW, World, backlog, is_message, reading, topic
from host_tests.support.gateway.rig import SITE, publish_packet
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt.packets import Disconnect

QOS_2_STEPS = [
    (packets.PUBLISH, True),
    (packets.PUBREC, False),
    (packets.PUBREL, True),
    (packets.PUBCOMP, False),
]


def arrived(world, messages):
    return set(messages) <= {(message.topic, message.payload) for message in world.received}


def close_on(world, poison, reason=None):
    """Makes the cloud close on each message for which `poison` is true, with DISCONNECT if `reason` is given."""

    def tamper(connection, packet, upward):
        if not (upward and is_message(packet) and poison(packet.message)):
            return True
        if reason is not None:
            connection.answer(Disconnect(reason))
        connection.cut(gracefully=reason is not None)
        return False

    world.tamper = tamper


def test_a_restart_in_mid_outage_and_a_cloud_that_has_forgotten_the_session():
    world = World()
    world.drain()
    world.drops_packets = True
    world.fill(messages := [*backlog(500), (topic("alarm"), b"fire")])
    world.outage()
    world.drops_packets = False
    world.restart()
    world.new_cloud()
    world.drain()
    assert arrived(world, messages)
    world.cloud.publish(topic("command"), b"read")
    world.run(1)
    assert world.gateway.broker.commands.held["d1"]


@pytest.mark.parametrize("pack", ["false", "true"])
def test_a_link_that_drops_every_packet_is_noticed_within_a_minute(pack):
    world = World(f"pack_messages = 100\n[types.telemetry]\npack = {pack}", reachable=False)
    world.fill(backlog(2000))
    world.reachable = True
    world.until(lambda: world.of_type("telemetry").delivered + world.status.unconfirmed > 200)
    world.drops_packets = True
    assert world.until(lambda: world.status.state != "connected") < 60
    assert "no answer" in world.status.failure.text
    world.drops_packets = False
    world.drain()
    assert (world.of_type("telemetry").delivered, world.status.refused) == (2000, 0)
    assert arrived(world, backlog(2000))


def test_an_idle_link_that_dies_is_noticed_by_its_keep_alive():
    world = World('keep_alive = "20s"')
    world.drain()
    world.run(300)
    assert len(world.connections) == 1
    world.drops_packets = True
    assert world.until(lambda: world.status.state != "connected") < 50


def test_the_backlog_drains_when_the_link_returns_though_all_sensors_are_silent():
    world = World(reachable=False)
    world.fill(backlog(300))
    world.run(3600)
    assert world.drain() < 31
    assert arrived(world, backlog(300))


@pytest.mark.parametrize("kind", ["telemetry", "alarm"])
@pytest.mark.parametrize(
    ("protocol", "reason"), [("5", None), ("5", reasons.NOT_AUTHORIZED), ("3.1.1", None)]
)
@pytest.mark.parametrize("session_kept", [True, False])
def test_a_message_on_which_the_cloud_closes_is_set_aside_and_the_rest_flow(
    kind, protocol, reason, session_kept
):
    limits = "" if session_kept else 'maximum_session_expiry = "0s"'
    world = World(f'protocol = "{protocol}"', limits, reachable=False)
    good = [(topic(kind), b"%d" % number) for number in range(300)]
    world.fill([*good[:40], (topic(kind), b"poison"), *good[40:]])
    close_on(world, lambda message: message.payload == b"poison", reason)
    assert world.drain() < 60
    assert arrived(world, good)
    (refused,) = world.refused
    assert (refused.preview, refused.reason) == ("poison", reason or 0)
    assert topic(kind) in world.gateway.logged("refusal")[0].text
    assert world.bytes < 70_000


def test_a_topic_on_which_the_cloud_always_closes_is_blocked():
    world = World(reachable=False)
    world.fill(messages := backlog(400, devices=4))
    close_on(world, lambda message: message.topic == topic("telemetry", "d3"))
    world.drain()
    assert arrived(world, [each for each in messages if "/d3/" not in each[0]])
    assert world.status.refused == 100
    assert len(world.connections) < 40


def test_a_type_on_which_the_cloud_always_closes_holds_up_no_alarm():
    world = World(reachable=False)
    world.fill(backlog(200))
    close_on(world, lambda message: message.topic.endswith("/telemetry"))
    world.reachable = True
    world.run(4 * 3600)
    world.publish([(topic("alarm"), b"fire")])
    assert world.until(lambda: world.payloads("alarm")) < 30
    assert len(world.connections) < 120


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("cut_when", ["any packet", "after some bytes", "after some time"])
def test_a_merely_flaky_link_sets_nothing_aside(cut_when, seed):
    world, random = World(reachable=False), Random(seed)
    world.fill(messages := backlog(150))
    world.bytes_per_second = SLOW
    lifetimes = {}

    def tamper(connection, packet, upward):
        lifetime = lifetimes.setdefault(connection, random.random())
        if {
            "any packet": random.random() < 0.12,
            "after some bytes": connection.bytes > 9000 * lifetime,
            "after some time": world.now - connection.opened_at > 2 * lifetime,
        }[cut_when]:
            connection.cut()
        return connection.alive

    world.tamper = tamper
    world.drain(within_s=100_000)
    assert world.status.refused == 0
    assert arrived(world, messages)


@pytest.mark.parametrize("kind", ["telemetry", "count"])
@pytest.mark.parametrize("reason", [reasons.QUOTA_EXCEEDED, reasons.SERVER_BUSY])
def test_what_a_busy_cloud_refuses_is_kept_and_tried_again_more_slowly(reason, kind):
    world = World()
    world.refuse(reason, lambda message: message.topic == topic(kind))
    world.fill([(topic(kind), b"%d" % number) for number in range(50)])
    world.run(200)
    world.restart()
    world.run(200)
    tries = len(world.sent())
    world.publish([(topic("alarm"), b"fire")])
    assert world.until(lambda: world.payloads("alarm")) < 1
    world.run(200)
    assert len(world.sent()) - tries < 6
    world.refuse(reason, lambda message: False)
    world.drain()
    assert world.payloads(kind) == [b"%d" % number for number in range(50)]


def test_when_one_acknowledgement_never_comes_the_bridge_reconnects_and_goes_on():
    world, lost = World(), iter([True])
    world.tamper = lambda connection, packet, upward: (
        not (packet.kind == packets.PUBACK and next(lost, False))
    )
    world.fill(backlog(100))
    assert world.drain() < 60
    assert (len(world.connections), world.status.refused) == (2, 0)
    assert len(world.payloads("telemetry")) == 101


def test_a_message_that_the_cloud_always_ignores_is_set_aside_in_the_end():
    world = World()
    world.tamper = lambda connection, packet, upward: (
        not (is_message(packet) and packet.message.payload == b"?")
    )
    world.publish([(topic("telemetry"), b"?")])
    for number in range(30):
        world.publish([reading(number)])
        world.run(10)
    assert [each.text for each in world.refused] == ["the cloud never acknowledges it"]
    assert len(set(world.payloads("telemetry"))) == 30


def test_a_cloud_that_stalls_for_ten_minutes_has_nothing_set_aside():
    world = World()
    world.tamper = lambda connection, packet, upward: packet.kind != packets.PUBACK
    world.fill(backlog(5))
    world.run(600)
    world.tamper = lambda *_: True
    world.drain()
    assert world.status.refused == 0


def test_receive_maximum_is_honoured_when_it_falls_resends_included():
    world = World(limits="receive_maximum = 10")
    world.drain()
    world.drops_packets = True
    world.fill(backlog(100))
    assert len(world.sent()) == 10
    world.cut()
    world.cloud.config.limits.receive_maximum = 2
    world.drops_packets, world.tamper = False, lambda connection, packet, upward: not is_message(packet)
    world.run(10)
    assert [packet.duplicate for packet in world.sent()[10:]] == [True, True]
    world.tamper = lambda *_: True
    world.drain()
    assert arrived(world, backlog(100))


def test_nothing_loops_when_the_cloud_ignores_no_local():
    def ignore_no_local(connection, packet, upward):
        for subscription in packet.subscriptions if packet.kind == packets.SUBSCRIBE else []:
            subscription.no_local = False
        return True

    world = World(f'[types.rest]\nway = "down"\ntopic = "{SITE}/#"')
    world.tamper = ignore_no_local
    listener = world.gateway.subscriber(f"{SITE}/+/+")
    world.drain()
    world.publish([(topic("alarm"), b"up"), (topic("state"), b"up")])
    world.cloud.publish(topic("config"), b"down")
    world.run(60)
    assert sorted(listener.payloads()) == [b"down", b"up", b"up"]
    assert [packet.message.payload for packet in world.sent()] == [b"up", b"up"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("also_lost", ["", "the power", "the next CONNACK"])
@pytest.mark.parametrize(("kind", "upward"), QOS_2_STEPS)
@pytest.mark.parametrize("way", ["up", "down"])
def test_a_cut_at_each_step_of_qos_2_gives_exactly_one_delivery(way, kind, upward, also_lost, protocol):
    world = World(f'protocol = "{protocol}"')
    listener = world.gateway.subscriber(topic("command"), expiry_s=1000, client_id="listener")
    world.drain()
    world.lose(kind, upward == (way == "up"))
    if way == "up":
        world.publish([(topic("alarm"), b"once")])
    else:
        world.cloud.publish(topic("command"), b"once", 2)
    world.until(lambda: world.status.state == "waiting")
    if also_lost == "the power":
        world.restart()
        listener = world.gateway.connect("listener", expiry_s=1000)
    elif also_lost:
        world.lose(packets.CONNACK, False)
    world.drain()
    world.run(5)
    assert (world.payloads("alarm") if way == "up" else listener.payloads()) == [b"once"]


@pytest.mark.parametrize("connack_lost", [0, 1])
def test_a_session_lost_between_pubrec_and_pubrel_loses_nothing(connack_lost):
    """Mosquitto passes a message on only at PUBREL."""
    world = World()
    world.publish([(topic("state"), b"s")])
    world.drain()
    world.lose(packets.PUBREL, True)
    world.publish([(topic("alarm"), b"fire")])
    world.until(lambda: world.status.state == "waiting")
    world.new_cloud()
    world.received.clear()
    world.lose(packets.CONNACK, False, connack_lost)
    world.drain()
    assert (world.payloads("alarm"), world.payloads("state")) == ([b"fire"], [b"s"])
    world.cloud.publish(topic("command"), b"read")
    world.run(1)
    assert world.gateway.broker.commands.held["d1"]


@pytest.mark.parametrize(("kind", "upward"), [(packets.SUBSCRIBE, True), (packets.SUBACK, False)])
def test_subscriptions_are_repeated_if_subscribe_or_suback_is_lost(kind, upward):
    world = World()
    world.lose(kind, upward)
    world.run(10)
    world.cloud.publish(topic("command"), b"read")
    world.run(1)
    assert world.gateway.broker.commands.held["d1"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_new_data_folder_does_not_inherit_the_old_one_s_packet_identifiers(protocol):
    old = World(f'protocol = "{protocol}"')
    old.lose(packets.PUBREL, True)
    old.publish([(topic("alarm"), b"old")])
    old.until(lambda: old.sent(packets.PUBREL) and old.status.state == "waiting")
    new = World(f'protocol = "{protocol}"', cloud=old.cloud)
    new.publish([(topic("alarm"), b"new")])
    new.drain()
    assert old.payloads("alarm") == [b"old", b"new"]
    new.outage()
    new.cloud.publish(topic("command"), b"read")
    new.drain()
    assert new.gateway.broker.commands.held["d1"]


def test_the_bridge_reconnects_after_the_cloud_breaks_the_protocol():
    world = World()
    world.drain()
    world.connection.answer(publish_packet(topic("command"), alias=1))
    world.until(lambda: world.status.state == "waiting")
    assert world.status.failure.kind == "protocol"
    world.drain()
