"""The pack format, and when the bridge sends a pack."""

import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from host_tests.support.gateway.cloud import SLOW, World, backlog, reading, topic
from host_tests.support.gateway.rig import SITE
from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.packs.standalone import BadPack, Entry, Pack, zstd
from wakepost_gateway.mqtt import packets, reasons

PACKED = "[types.telemetry]\npack = true"
ID = b"12345678"

numbers = st.from_regex(rb"-?[0-9]{1,16}(\.[0-9]{1,7})?", fullmatch=True) | st.sampled_from(
    [b"-0", b"-0.00", b"007", b"-00.5", b"9999999999999.99999", b"-9999999999999", b"1e-5", b""]
)


@st.composite
def entries(draw):
    """Payloads that share a few shapes, among others that are anything at all."""
    shapes = draw(
        st.lists(st.lists(st.binary(max_size=4) | st.just(b"%d"), max_size=4), min_size=1, max_size=2)
    )
    shaped = st.sampled_from(shapes).flatmap(
        lambda texts: st.tuples(*[numbers.map(text.__add__) for text in texts]).map(b",".join)
    )
    entry = st.builds(
        Entry,
        st.sampled_from(["a", "b", "ñ/°"]),
        shaped | shaped | st.binary(),
        st.integers(0, 2),
        st.booleans(),
        st.binary(max_size=5),
        st.none() | st.integers(0, 2**32 - 1),
    )
    return draw(st.lists(entry, min_size=1, max_size=25))


def unpacked(world):
    return [(each.topic, each.payload) for each in world.received if each.topic.endswith("/telemetry")]


def pack_bytes(body):
    return b"WP\x01" + zstd.compress(msgpack.encode(body))


@given(entries(), st.none() | st.integers(0, 2**40))
def test_a_pack_decodes_to_exactly_what_went_in(entries, time):
    pack = Pack(ID, entries, time)
    assert packs.decode(packs.encode(pack)) == pack


@given(st.lists(numbers, min_size=4, max_size=12))
def test_a_number_comes_back_as_it_was_written(written):
    pack = Pack(ID, [Entry("a", b"<%b>" % each) for each in written])
    assert packs.decode(packs.encode(pack)) == pack


def test_the_example_in_the_docs_decodes():
    """It also pins version 1, which every later Wakepost must read."""
    column = [1, 1, bytes([1, 1, 0]), [bytes([174, 1, 7]), bytes([1, 0, 0])]]
    body = [
        ID,
        None,
        ["s/a", "s/b"],
        [0, 1, 1],
        [2] * 3,
        [b""] * 3,
        [None] * 3,
        [0] * 3,
        [[[b"t=", b"C"], [column]]],
    ]
    expected = [Entry("s/a", b"t=21.5C"), Entry("s/b", b"t=21.4C"), Entry("s/a", b"t=21C")]
    assert packs.decode(pack_bytes(body)).entries == expected


def test_any_damage_is_refused():
    data = packs.encode(Pack(ID, [Entry(*each) for each in backlog(30)]))
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    for damaged in [*flipped, *[data[:at] for at in range(len(data))], data + b"x"]:
        try:
            assert packs.decode(damaged) == packs.decode(data)
        except BadPack:
            continue
        assert damaged in flipped  # A bit that zstd does not use.


def test_a_garbled_body_raises_nothing_but_bad_pack():
    body = zstd.decompress(packs.encode(Pack(ID, [Entry(*each) for each in backlog(6)]))[3:])
    random, refused = Random(0), 0
    for _ in range(4000):
        garbled = bytearray(body)
        garbled[random.randrange(len(body))] = random.choice([0, 1, 5, 0x90, 0xFF, random.randrange(256)])
        try:
            packs.decode(b"WP\x01" + zstd.compress(bytes(garbled), 1))
        except BadPack:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize("where", ["frame", "shape", "topic"])
def test_a_pack_that_would_unpack_too_large_is_refused(where):
    many = [[0] * 1000, [2] * 1000, [b""] * 1000, [None] * 1000, [0] * 1000]
    topics, text = (
        ["t" * (60_000 if where == "topic" else 1)],
        bytes({"frame": 9_000_000, "shape": 10_000}.get(where, 1)),
    )
    with pytest.raises(BadPack, match="more than 8000000 bytes"):
        packs.decode(pack_bytes([ID, None, topics, *many, [[[text], []]]]))


@pytest.mark.parametrize(
    "payload",
    [
        lambda n, r: json.dumps({"Druck": round(1000 + n % 50 + r.random(), 1), "ok": r.random() < 0.9}),
        lambda n, r: f"{1_800_000_000_000 + 250 * n};{-r.randrange(90)};{n // 50:06}",
        lambda n, r: (
            f"tank,id={n % 50} level={r.randrange(100)}i 2027-01-02T{n // 600:02}:{n // 10 % 60:02}:00Z"
        ),
    ],
)
def test_other_formats_pack_better_than_plain_compression(payload):
    random = Random(0)
    entries = [Entry(f"plant/{number % 50}/x", payload(number, random).encode()) for number in range(2000)]
    plain = zstd.compress(b"\n".join(entry.topic.encode() + entry.payload for entry in entries), 19)
    assert len(packs.encode(Pack(ID, entries))) < 0.7 * len(plain)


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
