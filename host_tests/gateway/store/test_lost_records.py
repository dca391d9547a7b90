"""Whichever records a salvage fails to save, each queue steps over the gap, and counts what was in it."""

import pytest

from host_tests.support.gateway.cloud import World, backlog, reading, topic
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.reasons import SERVER_BUSY
from wakepost_gateway.store.journal import Batch

WEEK_S = 7 * 86_400


def lose(rig, prefix, count=1):
    """Deletes records behind the core's back, as a salvage might."""
    keys = sorted(key for key, _ in rig.database.scan(prefix))[:count]
    assert keys
    rig.database.commit(Batch(0, dict.fromkeys(keys) | {"needs-repair": b"\xc3"}, True))


@pytest.mark.parametrize("bridge", ["", "[types.telemetry]\npack = true"])
@pytest.mark.parametrize("prefix", ["page/bridge/spool", "segment/", "queue/bridge/spool"])
@pytest.mark.parametrize("records", [1, 100])
def test_the_spool_steps_over_what_is_lost(bridge, prefix, records):
    world = World(bridge, reachable=False)
    world.fill(backlog(500))
    lose(world.gateway, prefix, records)
    world.restart()
    world.drain()
    assert world.status.spool_bytes == 0
    assert sum(each.delivered for each in world.status.types) + world.gateway.lost_messages() == 500


PACKED = 'pack_age = "1s"\n[types.telemetry]\npack = true'


def is_reading_or_pack(message):
    return message.topic.endswith(("/telemetry", "/packs"))


@pytest.mark.parametrize("bridge", ["", PACKED, f"{PACKED}\nuplink_qos = 2"])
@pytest.mark.parametrize("prefix", ["queue/bridge/", "segment/", "bridge/unconfirmed/"])
@pytest.mark.parametrize("cloud", ["silent", "busy"])
def test_what_was_on_its_way_to_the_cloud_is_delivered_or_counted_exactly(bridge, prefix, cloud):
    world = World(bridge)
    world.run(5)
    world.drops_packets = cloud == "silent"
    world.refuse(SERVER_BUSY, is_reading_or_pack)
    world.publish(backlog(20))
    world.run(4)
    lose(world.gateway, prefix if bridge or "unconfirmed" not in prefix else "page/", 100)
    world.drops_packets = False
    world.restart()
    world.publish([reading(20)])
    world.run(5)
    world.tamper = lambda *_: True
    world.drain(within_s=4000)
    lost = 21 - len(set(world.payloads("telemetry")))
    assert (world.gateway.lost_messages(), world.status.spool_bytes) == (lost, 0)
    assert lost == 0 or not (bridge or prefix.startswith("queue"))


@pytest.mark.parametrize(("answer", "prefix"), [(0, "bridge/unconfirmed/"), (0x87, "bridge/refused/")])
def test_a_lost_pack_counts_as_its_readings_and_only_once(answer, prefix):
    world = World(PACKED)
    world.run(5)
    world.refuse(answer, is_reading_or_pack)  # Either way, `unpack` never gets the pack.
    world.publish(backlog(20))
    world.run(4)
    world.publish([(topic("alarm"), b"{}")])  # Its commit is synced, so the pack is no longer in flight.
    lose(world.gateway, prefix)
    for _ in range(2):
        world.restart()
        assert world.gateway.lost_messages() == 20


@pytest.mark.parametrize("prefix", ["page/bridge/latest", "bridge/latest/state/", "segment/"])
def test_a_latest_value_goes_up_again_after_its_entry_or_record_is_lost(prefix):
    world = World(reachable=False)
    world.publish([(topic("state", "a"), b"old a"), (topic("state", "b"), b"b")])
    lose(world.gateway, prefix)
    world.restart()
    world.publish([(topic("state", "a"), b"new a")])
    world.drain()
    assert set(world.payloads("state")) == {b"b", b"new a"}
    assert world.status.spool_bytes == 0


def test_a_device_whose_whole_queue_in_the_spool_is_lost_does_not_stop_the_start():
    world = World(reachable=False)
    world.publish([(topic("telemetry"), bytes(20_000))])
    world.restart()
    world.run(1)
    lose(world.gateway, "segment/")
    world.restart()
    world.drain()
    assert (world.gateway.lost_messages(), world.status.spool_bytes) == (1, 0)


def test_a_command_does_not_outlive_its_expiry_when_the_clock_is_lost(rig):
    rig.wait(10_000)
    rig.publish(topic("command"))
    lose(rig, "clock")
    rig.crash()
    assert rig.broker.commands.held
    rig.wait(3601)
    assert not rig.broker.commands.held


def test_a_shared_subscription_steps_over_what_is_lost(rig):
    rig.subscriber("$share/g/t", 1, "away", expiry_s=WEEK_S).disconnect()
    payloads = [b"%d" % number for number in range(100)]
    rig.connect("sender").flood("t", payloads)
    lose(rig, "segment/")
    rig.crash()
    assert (rig.connect("away", expiry_s=WEEK_S).payloads(), rig.lost_messages()) == (payloads[64:], 64)


def test_a_lost_qos_2_message_that_was_in_flight_still_frees_its_identifier(rig):
    client = rig.subscriber("t", 2, "away", expiry_s=WEEK_S)
    rig.publish("t", qos=2)
    (sent,) = client.take(packets.PUBLISH)
    client.drop()
    rig.wait(1)
    lose(rig, "segment/")
    rig.crash()
    (release,) = rig.connect("away", expiry_s=WEEK_S).take()
    assert (release.kind, release.packet_id) == (packets.PUBREL, sent.packet_id)
