"""A pack is delivered when it is unpacked. These run the real unpacker in virtual time."""

import json
from collections import Counter

import pytest

from host_tests.support.gateway.cloud import PACKED, World, backlog, reading, topic, unpacked
from host_tests.support.gateway.rig import SITE
from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.uplink import unconfirmed
from wakepost_gateway.mqtt import packets, reasons
from wakepost_tools.unpack.unpacker import Unpacker

STEADY = f'pack_age = "5m"\n{PACKED}'


def problems(world):
    return [problem.key for problem in world.gateway.problems.current()]


def formats(world):
    return [payload[2] for payload in world.payloads("packs")]


def report(world, wakes, start=0):
    """Twenty devices report once for each pack. Returns what they sent."""
    sent = []
    for wake in range(start, start + wakes):
        sent += [reading(31_000_000_000 + 977 * device + wake, f"node-{device}") for device in range(20)]
        world.publish(sent[-20:])
        world.run(301)
    return sent


def test_steady_packs_become_small_and_share_their_receipts():
    world = World(STEADY)
    sent = report(world, 33)
    assert formats(world) == [1, 1] + [2] * 31 and len(world.payloads("dictionary")) == 2
    assert len(world.payloads("packs")[-1]) < len(world.payloads("packs")[0]) / 3
    assert len(world.payloads("receipts")) <= 10 and world.sent()[-1].qos == 0
    world.drain(within_s=1300)
    assert unpacked(world) == sent and world.of_type("telemetry").delivered == len(sent)
    assert not world.gateway.logged("alert")


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("logger", [True, False])
@pytest.mark.parametrize("site", [SITE, "+/+"])
def test_packs_wait_with_an_alert_until_a_late_unpack_gets_them_within_seconds(protocol, logger, site):
    world = World(f'protocol = "{protocol}"\n{PACKED}')
    world.unpack.kill()
    world.new_cloud()
    if logger:
        world.cloud.subscriber("#", 0)
    for start in range(0, 200, 10):
        world.publish(backlog(200)[start : start + 10])
        world.run(40)
    world.restart()
    world.run(86_400)
    assert problems(world) == ["unpack"] and (world.status.waiting, world.status.saved_by_packing) == (200, 0)
    assert len(world.sent()) < 100

    world.start_unpack(site)
    assert world.drain() < 5
    assert sorted(unpacked(world)) == sorted(backlog(200)) and not problems(world)
    assert world.status.spool_bytes == 0


@pytest.mark.parametrize("lose_state", [False, True])
def test_what_the_broker_forgets_while_unpack_is_down_is_resent(lose_state):
    world = World(STEADY)
    sent = report(world, 5)
    world.unpack.kill(lose_state)
    sent += report(world, 6, start=5)
    assert problems(world) == ["unpack"]
    world.new_cloud()
    world.run(10)
    world.unpack.restart()
    assert world.drain() < 5
    assert set(unpacked(world)) == set(sent) and (lose_state or unpacked(world) == sent)
    report(world, 3, start=11)
    assert formats(world)[-1] == 2


def test_an_unpack_that_lacks_the_dictionary_gets_the_pack_in_format_1():
    world = World(STEADY)
    sent = report(world, 4)
    world.unpack.unpacker.sites[SITE].dictionaries.clear()
    sent += report(world, 1, start=4)
    world.run(5)
    assert unpacked(world) == sent and world.status.waiting == 0
    report(world, 3, start=5)
    assert formats(world)[-1] == 2


def test_a_pack_that_the_broker_acknowledges_and_drops_is_resent():
    world, drops = World(STEADY), iter([False] * 4 + [True])
    world.refuse(reasons.SUCCESS, lambda message: message.topic.endswith("/packs") and next(drops, False))
    sent = report(world, 12)
    assert sorted(unpacked(world)) == sorted(sent)


def test_a_small_pack_that_is_lost_with_its_connection_is_resent_on_the_next():
    world = World(STEADY)
    sent = report(world, 4)
    world.drops_packets = True
    sent += report(world, 1, start=4)
    world.drops_packets = False
    world.cut()
    assert world.drain() < 5 and unpacked(world) == sent


def test_lost_receipts_cause_no_repeats():
    world = World(STEADY)
    sent = report(world, 4)
    world.tamper = lambda connection, packet, upward: upward or packet.kind != packets.PUBLISH
    sent += report(world, 6, start=4)
    world.tamper = lambda *_: True
    world.drain(within_s=4000)
    assert unpacked(world) == sent and not problems(world)


def test_a_group_shares_small_packs_and_the_others_take_over_from_a_dead_member():
    world = World(STEADY)
    world.run(1)
    world.unpack.kill()
    world.new_cloud()
    members = [world.start_unpack("acme/+", group="g") for _ in range(3)]
    sent = report(world, 9)
    assert Counter(formats(world))[2] >= 6 and all(each.unpacker.counts["packs"] == 3 for each in members)
    members[0].kill()
    sent += report(world, 9, start=9)
    world.drain(within_s=4000)
    assert set(unpacked(world)) == set(sent)


def test_without_shared_subscriptions_a_group_divides_the_sites_and_takes_over_within_seconds(monkeypatch):
    def on_open(unpacker, connection, session_present, original=Unpacker.on_open):
        connection.sharing_available = False
        original(unpacker, connection, session_present)

    monkeypatch.setattr(Unpacker, "on_open", on_open)
    world = World(f'pack_age = "1s"\n{PACKED}')
    world.unpack.kill()
    world.new_cloud()
    members = [world.start_unpack("acme/+", group="g") for _ in range(3)]
    world.run(5)
    world.publish(backlog(20)[:10])
    world.drain()
    (owner,) = [each for each in members if each.unpacker.counts["packs"]]
    owner.kill()
    world.publish(backlog(20)[10:])
    assert world.drain() < 15 and unpacked(world) == backlog(20)


def test_a_decoder_of_ones_own_confirms_by_id_and_gets_only_format_1():
    world = World(STEADY)
    world.run(1)
    world.unpack.kill()
    for wake in range(6):
        report(world, 1, start=wake)
        pack = packs.decode(world.payloads("packs")[-1])
        world.cloud.publish(f"{SITE}/receipts", json.dumps({"done": [[pack.id.hex(), 1]]}).encode())
        assert world.drain() < 1
    assert formats(world) == [1] * 6


@pytest.mark.parametrize(
    "receipt", [b"", b"[]", b'{"done":[["x",1]]}', b'{"done":[["%016x",-1]]}' % 0, b"\xff"]
)
def test_a_bad_receipt_confirms_nothing(receipt):
    world = World(STEADY)
    world.run(1)
    world.unpack.kill()
    report(world, 1)
    world.cloud.publish(f"{SITE}/receipts", receipt)
    world.run(1)
    assert (world.status.unconfirmed, world.status.state) == (20, "connected")


def test_a_site_whose_name_leaves_no_room_for_receipts_does_not_stop_unpack():
    world = World(STEADY)
    world.unpack.kill()
    world.new_cloud()
    unpack = world.start_unpack("acme/+")
    world.run(1)
    world.cloud.publish(f"{'acme/'.ljust(65_529, 'x')}/packs")
    sent = report(world, 1)
    assert unpacked(world) == sent and unpack.unpacker.counts["refused"] == 1


def test_without_receipts_the_brokers_acknowledgement_is_enough():
    world = World(STEADY)
    world.run(1)
    world.unpack.kill()
    report(world, 2)
    world.restart(f"pack_receipts = false\n{STEADY}")
    world.received.clear()
    report(world, 4, start=2)
    assert formats(world) == [1] * 6 and not world.payloads("dictionary")
    assert world.status.waiting == 0 and not problems(world)


def test_beyond_the_limit_of_unconfirmed_packs_messages_wait_in_the_spool(monkeypatch):
    monkeypatch.setattr(unconfirmed, "MAX_PACKS", 3)
    world = World(STEADY)
    world.run(1)
    world.unpack.kill()
    sent = report(world, 6)
    world.publish([(topic("alarm"), b"fire")])
    world.run(1)
    assert (world.status.unconfirmed, world.status.waiting, world.payloads("alarm")) == (60, 120, [b"fire"])
    world.unpack.restart()
    assert world.drain() < 5 and unpacked(world) == sent
