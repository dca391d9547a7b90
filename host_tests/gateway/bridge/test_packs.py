"""When the bridge sends a pack, and what goes into it."""

from random import Random

import pytest

from host_tests.support.gateway.cloud import PACKED, SLOW, World, backlog, reading, topic, unpacked
from host_tests.support.gateway.rig import SITE
from wakepost_gateway.bridge import packs
from wakepost_gateway.mqtt import packets, reasons


def test_a_pack_is_sent_when_old_enough_or_full():
    world = World(f'pack_age = "5m"\npack_messages = 50\n{PACKED}')
    world.drain()
    world.publish(backlog(10))
    assert world.until(lambda: world.payloads("packs")) == pytest.approx(300, abs=1)
    world.publish(backlog(60))
    world.run(1)
    assert [len(packs.decode(each).entries) for each in world.payloads("packs")] == [10, 50]


def test_a_backlog_goes_in_large_packs_at_once():
    world = World(PACKED, reachable=False)
    world.fill(messages := backlog(8000))
    world.run(1)
    assert world.drain() < 5
    assert unpacked(world) == messages
    assert world.bytes < 5 * len(messages)
    assert world.status.saved_by_packing > 50 * len(messages)


def test_messages_that_do_not_compress_are_not_packed_over_and_over(monkeypatch):
    world, encode, counts = World(PACKED, reachable=False), packs.encode, []
    world.bytes_per_second = SLOW
    monkeypatch.setattr(packs, "encode", lambda pack: counts.append(len(pack.entries)) or encode(pack))
    world.fill(messages := [(topic("telemetry"), Random(number).randbytes(1000)) for number in range(300)])
    world.drain()
    assert unpacked(world) == messages
    assert sum(counts) < 3 * len(messages)


def test_a_pack_resent_after_a_power_cut_is_the_same_pack():
    world = World(f'pack_age = "1s"\n{PACKED}')
    world.lose(packets.PUBACK, False)
    world.publish(backlog(10))
    world.until(lambda: world.payloads("packs"))
    world.restart()
    world.publish([reading(10)])
    world.drain()
    assert len(world.payloads("packs")) == 3
    assert unpacked(world) == [*backlog(10), reading(10)]


@pytest.mark.parametrize("announced", [True, False])
def test_packs_shrink_to_what_the_cloud_takes(announced):
    world = World(PACKED, "maximum_packet_size = 700" if announced else "", reachable=False)
    world.refuse(reasons.PACKET_TOO_LARGE, lambda message: message.size > 700)
    world.fill(messages := backlog(1500))
    world.drain()
    assert sorted(unpacked(world)) == sorted(messages)
    assert world.status.refused == 0


def test_a_refused_pack_is_set_aside_whole_and_can_be_retried():
    world = World(f'remap = {{"{SITE}" = "far"}}\n{PACKED}')
    world.refuse(reasons.NOT_AUTHORIZED, lambda message: message.topic == "far/packs")
    world.publish(backlog(20))
    world.drain()
    assert world.refused[0].preview == "a pack of 20"
    world.refuse(0, lambda message: False)
    world.bridge.refused.retry(None)
    world.drain()
    assert unpacked(world) == [(name.replace(SITE, "far"), payload) for name, payload in backlog(20)]


def test_a_message_that_unpack_would_refuse_is_sent_unpacked():
    world = World('[types.any]\ntopic = "+/+/+/any"\npack = true')
    world.publish([(topic("any"), b"1"), ("other/site/d1/any", b"2"), (topic("any"), b"3")])
    world.drain()
    entries = [entry for payload in world.payloads("packs") for entry in packs.decode(payload).entries]
    assert [entry.payload for entry in entries] == [b"1", b"3"]
    assert sorted(world.payloads("any")) == [b"1", b"2", b"3"]


def test_a_wildcard_type_cannot_publish_on_the_bridge_s_own_topics():
    world = World('[types.all]\ntopic = "#"')
    world.drain()
    world.publish(
        [(f"{SITE}/{name}", b"forged") for name in ("status", "packs", "receipts", "dictionary", "other")]
    )
    world.drain()
    assert [each.topic for each in world.received if each.payload == b"forged"] == [f"{SITE}/other"]
