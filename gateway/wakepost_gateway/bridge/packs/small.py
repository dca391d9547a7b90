"""Format 2, for small packs: each message is an example from a dictionary, and how its numbers differ from that."""

import zlib
from collections.abc import Iterable
from itertools import accumulate
from typing import Final

from wakepost_gateway.bridge.packs import standalone
from wakepost_gateway.bridge.packs.bits import BitReader, BitWriter, Series
from wakepost_gateway.bridge.packs.body import MAX_DECIMALS
from wakepost_gateway.bridge.packs.dictionary import Dictionary, Example, Row
from wakepost_gateway.bridge.packs.numbers import POWERS_OF_TEN, format_numbers, parse_numbers, scale_of
from wakepost_gateway.bridge.packs.standalone import BadPack, Entry, Pack

SMALL_MAGIC: Final = b"WP\x02"
ID_END: Final = len(SMALL_MAGIC) + 8
CHECKSUM_BYTES: Final = 4
MAX_SMALL_MESSAGES: Final = 300
MAX_SMALL_BYTES: Final = 64_000

# What a column's differences are taken from: the last value of the same example, or the value in the row before.
FROM_EXAMPLE: Final = 0
FROM_PREVIOUS: Final = 1


class UnknownDictionary(BadPack):
    """The pack is damaged, or needs a dictionary that was not given. Its gateway can resend it in format 1."""


def encode_small(pack: Pack, dictionary: Dictionary) -> bytes:
    """The pack may have up to `MAX_SMALL_MESSAGES`."""
    return encode_rows(pack, [Row(entry) for entry in pack.entries], dictionary)


def encode_rows(pack: Pack, rows: list[Row], dictionary: Dictionary) -> bytes:
    """As `encode_small`, for a caller that has already split the pack's messages."""
    examples, writer = dictionary.examples, BitWriter()
    chosen = [dictionary.index_of(row.template) for row in rows]
    writer.unsigned(len(chosen))
    writer.unsigned(0 if pack.time is None else pack.time + 1)
    writer.series(Series(_differences(chosen, chosen[0])))
    writer.series(Series([-1 if entry.expiry_s is None else entry.expiry_s for entry in pack.entries]))
    for texts, positions in _positions_by_shape(chosen, examples).items():
        indexes = [chosen[at] for at in positions]
        for column in range(len(texts) - 1):
            _encode_column(writer, [rows[at].numbers[column] for at in positions], indexes, examples, column)
    others = [rows[at].entry for at, index in enumerate(chosen) if index < 0]
    data = SMALL_MAGIC + pack.id + writer.to_bytes()
    data += standalone.encode(Pack(bytes(8), others)) if others else b""
    return data + _checksum(data, dictionary)


def decode(data: bytes, dictionaries: Iterable[Dictionary] = ()) -> Pack:
    """Decodes a pack of either format. Any invalid data raises `BadPack`."""
    if not data.startswith(SMALL_MAGIC):
        return standalone.decode(data)
    if not ID_END + CHECKSUM_BYTES < len(data) <= MAX_SMALL_BYTES:
        raise BadPack("it is corrupt: no small pack has that size")
    data, checksum = data[:-CHECKSUM_BYTES], data[-CHECKSUM_BYTES:]
    for dictionary in dictionaries:
        if _checksum(data, dictionary) == checksum:
            try:
                return _decode_small(data, dictionary.examples)
            except (ValueError, IndexError) as error:
                raise BadPack(f"it is corrupt: {error}") from None
    raise UnknownDictionary("it is a small pack, which needs the dictionary from <site>/dictionary")


def _checksum(data: bytes, dictionary: Dictionary) -> bytes:
    """The CRC-32 of the dictionary and then the pack, so it also tells which dictionary a pack needs."""
    return zlib.crc32(data, dictionary.id).to_bytes(CHECKSUM_BYTES)


def _differences(values: list[int], first: int) -> list[int]:
    """`first`, and then each later value less the one before it."""
    return [values[at] - values[at - 1] if at else first for at in range(len(values))]


def _positions_by_shape(chosen: list[int], examples: list[Example]) -> dict[tuple[bytes, ...], list[int]]:
    positions: dict[tuple[bytes, ...], list[int]] = {}
    for at, index in enumerate(chosen):
        if index >= 0:
            positions.setdefault(examples[index].row.texts, []).append(at)
    return positions


def _example_values(indexes: list[int], examples: list[Example], column: int, scale: int) -> dict[int, int]:
    divisor = POWERS_OF_TEN[MAX_DECIMALS - scale]
    return {index: examples[index].values[column] // divisor for index in indexes}


def _encode_column(
    writer: BitWriter, texts: list[bytes], indexes: list[int], examples: list[Example], column: int
) -> None:
    values, forms, scale = parse_numbers(texts)
    last, differences = _example_values(indexes, examples, column, scale), []
    for at, index in enumerate(indexes):
        differences.append(values[at] - last[index])
        last[index] = values[at]
    from_example, from_previous = Series(differences), Series(_differences(values, differences[0]))
    # The code of `FROM_PREVIOUS` is itself two bits longer.
    base = FROM_PREVIOUS if from_previous.bits + 2 < from_example.bits else FROM_EXAMPLE
    writer.series(Series(forms))
    writer.unsigned(base)
    writer.series(from_previous if base == FROM_PREVIOUS else from_example)


def _decode_column(
    reader: BitReader, indexes: list[int], examples: list[Example], column: int
) -> list[bytes]:
    forms, base, values = reader.series(len(indexes)), reader.unsigned(), reader.series(len(indexes))
    scale = scale_of(forms)
    if scale > MAX_DECIMALS or base > FROM_PREVIOUS:
        raise ValueError("a column has an unknown form or base")
    last = _example_values(indexes, examples, column, scale)
    for at, index in enumerate(indexes):
        values[at] += values[at - 1] if at and base == FROM_PREVIOUS else last[index]
        last[index] = values[at]
    return format_numbers(values, forms, scale)


def _decode_small(data: bytes, examples: list[Example]) -> Pack:
    reader = BitReader(data[ID_END:])
    count, time = reader.unsigned(), reader.unsigned()
    if not 0 < count <= MAX_SMALL_MESSAGES:
        raise ValueError("no small pack has that many messages")
    if time > 2**64:
        raise ValueError("its time is too large")
    chosen, expiries = list(accumulate(reader.series(count))), reader.series(count)
    if max(expiries) >= 2**32:
        raise ValueError("an expiry is too large")
    entries: dict[int, Entry] = {}
    for texts, positions in _positions_by_shape(chosen, examples).items():
        indexes = [chosen[at] for at in positions]
        columns = [_decode_column(reader, indexes, examples, column) for column in range(len(texts) - 1)]
        for row, at in enumerate(positions):
            example = examples[chosen[at]]
            topic, _, qos, retain, properties, _ = example.row.entry
            payload = example.format % tuple([numbers[row] for numbers in columns])
            entries[at] = Entry(
                topic, payload, qos, retain, properties, None if expiries[at] < 0 else expiries[at]
            )
    others = standalone.decode(rest).entries if (rest := reader.rest()) else []
    entries.update(zip([at for at, index in enumerate(chosen) if index < 0], others, strict=True))
    return Pack(
        data[len(SMALL_MAGIC) : ID_END], [entries[at] for at in range(count)], time - 1 if time else None
    )
