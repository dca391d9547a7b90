"""Both formats of a pack give back exactly what went in, and refuse what is damaged."""

import json
from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from host_tests.support.gateway.cloud import backlog
from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.packs import BadPack, Dictionary, Entry, Pack, UnknownDictionary, small
from wakepost_gateway.bridge.packs.standalone import zstd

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


@given(entries(), entries(), st.none() | st.integers(0, 2**40), st.randoms(use_true_random=False))
def test_a_small_pack_decodes_to_exactly_what_went_in(first, second, time, random):
    with suppress(BadPack):
        dictionary = Dictionary.of([], 0)
        dictionary = Dictionary.of(random.sample(first, (len(first) + 1) // 2), 0)
    pack = Pack(ID, random.sample(first + second, len(first + second)), time)
    assert packs.decode(packs.encode_small(pack, dictionary), [Dictionary.of([], 1), dictionary]) == pack


def test_a_small_pack_that_is_damaged_or_meets_another_dictionary_is_never_decoded():
    messages = [Entry(*each) for each in backlog(40, devices=20)]
    dictionary, other = Dictionary.of(messages[:20], 0), Dictionary.of(messages[20:], 0)
    data = packs.encode_small(Pack(ID, messages[20:]), dictionary)
    with pytest.raises(UnknownDictionary):
        packs.decode(data, [other])
    for at in range(len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]:
            with pytest.raises(BadPack):
                packs.decode(damaged, [dictionary])


def test_a_small_pack_holds_no_time_that_format_1_cannot():
    """`unpack` keeps a refused pack in format 1."""
    messages = [Entry(*each) for each in backlog(2)]
    dictionary, latest = Dictionary.of(messages, 0), Pack(ID, messages, 2**64 - 1)
    decoded = packs.decode(packs.encode_small(latest, dictionary), [dictionary])
    assert packs.decode(packs.encode(decoded)) == latest
    with pytest.raises(BadPack, match="its time is too large"):
        packs.decode(packs.encode_small(Pack(ID, messages, 2**64), dictionary), [dictionary])


def test_a_garbled_small_pack_with_a_right_checksum_raises_nothing_but_bad_pack():
    messages = [Entry(*each) for each in backlog(12, devices=6)]
    dictionary, random, refused = Dictionary.of(messages[:6], 0), Random(0), 0
    body = packs.encode_small(Pack(ID, messages[6:]), dictionary)[:-4]
    for _ in range(3000):
        garbled = bytearray(body)
        garbled[random.randrange(11, len(body))] = random.choice([0, 1, 255, random.randrange(256)])
        try:
            packs.decode(bytes(garbled) + small._checksum(bytes(garbled), dictionary), [dictionary])
        except BadPack:
            refused += 1
    assert refused > 300
