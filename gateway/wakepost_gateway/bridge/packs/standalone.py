"""Format 1: a pack that decodes alone. Its messages are arranged in columns, and compressed with zstd."""

import sys
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec import MsgspecError, msgpack

from wakepost_gateway.bridge.packs import columns
from wakepost_gateway.bridge.packs.body import Body

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"WP"
VERSION = 1
MAX_BYTES = 8_000_000  # The limit both for the decompressed body and for the messages that it decodes to.
# With this many topics, their names go in a zstd block of their own, since text and numbers need different code tables.
OWN_BLOCK_TOPICS = 20
# A small body gains nothing from the slowest compression, and a large one would stall the gateway.
SMALL_BODY_BYTES, LARGE_BODY_BYTES = 2000, 50_000


class BadPack(Exception):
    """The data is not a valid pack. The message says why."""


class Entry(NamedTuple):
    """One message in a pack."""

    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False
    properties: bytes = b""
    expiry_s: int | None = None  # The Message Expiry Interval that remained when the pack was made.


class Pack(NamedTuple):
    id: bytes
    entries: list[Entry]
    time: int | None = None  # Unix time when it was made, if that was known and an entry expires.


def encode(pack: Pack) -> bytes:
    topics, payloads, qoses, retains, properties, expiries = zip(*pack.entries, strict=True)
    numbers = {topic: number for number, topic in enumerate(dict.fromkeys(topics))}
    topic_numbers = [numbers[topic] for topic in topics]
    steps = [(number - before) % len(numbers) for before, number in pairwise([0, *topic_numbers])]
    flags = [2 * qos + retain for qos, retain in zip(qoses, retains, strict=True)]
    body = msgpack.encode(
        Body(
            pack.id,
            pack.time,
            list(numbers),
            steps,
            flags,
            list(properties),
            list(expiries),
            *columns.split(list(payloads), topic_numbers),
        )
    )
    level = 14 if len(body) < SMALL_BODY_BYTES else 17 if len(body) < LARGE_BODY_BYTES else 7
    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: level,
        zstd.CompressionParameter.checksum_flag: 1,
    }
    frame = zstd.ZstdCompressor(options=options)
    frame.set_pledged_input_size(len(body))
    topics_end = (
        len(msgpack.encode([pack.id, pack.time, list(numbers)])) if len(numbers) >= OWN_BLOCK_TOPICS else 0
    )
    first_block = frame.compress(body[:topics_end], frame.FLUSH_BLOCK)
    return MAGIC + bytes([VERSION]) + first_block + frame.compress(body[topics_end:], frame.FLUSH_FRAME)


def decode(data: bytes) -> Pack:
    """Any invalid data raises `BadPack`. Decoding stops as soon as the output exceeds `MAX_BYTES`."""
    try:
        body = msgpack.decode(_decompress(data), type=Body)
        topic_numbers = [total % len(body.topics) for total in accumulate(body.topic_steps)]
        topics = [body.topics[number] for number in topic_numbers]
        bytes_left = MAX_BYTES - sum(map(len, topics)) - sum(map(len, body.properties))
        payloads = columns.join(body.shape_numbers, body.shapes, topic_numbers, bytes_left)
        rows = zip(topics, payloads, body.flags, body.properties, body.expiries, strict=True)
        entries = [
            Entry(topic, payload, flags >> 1, flags & 1 == 1, properties, expiry_s)
            for topic, payload, flags, properties, expiry_s in rows
        ]
    except OverflowError:
        raise BadPack(f"it unpacks to more than {MAX_BYTES} bytes") from None
    except (zstd.ZstdError, MsgspecError, ValueError, IndexError, RecursionError) as error:
        raise BadPack(f"it is corrupt: {error}") from None
    return Pack(body.id, entries, body.time)


def _decompress(data: bytes) -> bytes:
    if not data.startswith(MAGIC) or len(data) < 4:
        raise BadPack("it is not a pack")
    if data[2] != VERSION:
        raise BadPack(f"it has format {data[2]}, from a later Wakepost. Upgrade to read it")
    frame = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 23})
    body = frame.decompress(data[3:], MAX_BYTES + 1)
    if len(body) > MAX_BYTES:
        raise OverflowError
    if not frame.eof or frame.unused_data:
        raise ValueError("its frame is cut short, or has bytes after it")
    return body
