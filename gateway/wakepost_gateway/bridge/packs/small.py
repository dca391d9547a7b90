"""Format 2, for small packs: each message is an example from a dictionary, and how its numbers differ from that."""

import zlib
from collections.abc import Iterable
from itertools import accumulate, pairwise

from wakepost_gateway.bridge.packs import bits, standalone
from wakepost_gateway.bridge.packs.columns import MAX_DECIMALS, form_of, format_numbers, scaled, template_of
from wakepost_gateway.bridge.packs.dictionary import Dictionary, Example, split
from wakepost_gateway.bridge.packs.standalone import BadPack, Entry, Pack

SMALL_MAGIC = b"WP\x02"
ID_END, CHECKSUM_BYTES = len(SMALL_MAGIC) + 8, 4
MAX_SMALL_MESSAGES = 300
MAX_SMALL_BYTES = 64_000

# What a column's differences are taken from: the last value of the same example, or the value in the row before.
FROM_EXAMPLE, FROM_PREVIOUS = range(2)


class UnknownDictionary(BadPack):
    """The pack is damaged, or needs a dictionary that was not given. Its gateway can resend it in format 1."""


def encode_small(pack: Pack, dictionary: Dictionary) -> bytes:
    """The pack may have up to `MAX_SMALL_MESSAGES`."""
    examples, indexes = dictionary.examples, dictionary.indexes
    templates, numbers = zip(*map(split, pack.entries), strict=True)
    chosen = [indexes.get(template, -1) if template else -1 for template in templates]
    parts = [
        bits.unsigned(len(chosen)),
        bits.unsigned(0 if pack.time is None else pack.time + 1),
        bits.series([index - before for before, index in pairwise([0, *chosen])]),
        bits.series([-1 if entry.expiry_s is None else entry.expiry_s for entry in pack.entries]),
    ]
    for rows in _rows_by_shape(chosen, examples).values():
        for column, texts in enumerate(zip(*[numbers[row] for row in rows], strict=True)):
            parts.append(_encode_column(texts, [chosen[row] for row in rows], examples, column))
    others = [entry for entry, index in zip(pack.entries, chosen, strict=True) if index < 0]
    data = SMALL_MAGIC + pack.id + bits.to_bytes("".join(parts))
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


def _rows_by_shape(chosen: list[int], examples: list[Example]) -> dict[tuple[bytes, ...], list[int]]:
    rows: dict[tuple[bytes, ...], list[int]] = {}
    for row, index in enumerate(chosen):
        if index >= 0:
            rows.setdefault(examples[index].template.texts, []).append(row)
    return rows


def _example_values(indexes: list[int], examples: list[Example], column: int, scale: int) -> dict[int, int]:
    divisor = 10 ** (MAX_DECIMALS - scale)
    return {index: examples[index].values[column] // divisor for index in indexes}


def _encode_column(texts: tuple[bytes, ...], indexes: list[int], examples: list[Example], column: int) -> str:
    forms = [form_of(text) for text in texts]
    scale = max(form & 7 for form in forms)
    values = [scaled(text, form, scale) for text, form in zip(texts, forms, strict=True)]
    last, from_example = _example_values(indexes, examples, column, scale), []
    for index, value in zip(indexes, values, strict=True):
        from_example.append(value - last[index])
        last[index] = value
    from_previous = [from_example[0], *[value - before for before, value in pairwise(values)]]
    return bits.series(forms) + min(
        bits.unsigned(FROM_EXAMPLE) + bits.series(from_example),
        bits.unsigned(FROM_PREVIOUS) + bits.series(from_previous),
        key=len,
    )


def _decode_column(
    reader: bits.BitReader, indexes: list[int], examples: list[Example], column: int
) -> list[bytes]:
    forms, base, values = reader.series(len(indexes)), reader.unsigned(), reader.series(len(indexes))
    scale = max([form & 7 for form in forms])
    if scale > MAX_DECIMALS or base > FROM_PREVIOUS:
        raise ValueError("a column has an unknown form or base")
    last = _example_values(indexes, examples, column, scale)
    if base == FROM_PREVIOUS:
        values[0] += last[indexes[0]]
        return format_numbers(list(accumulate(values)), forms, scale)
    for row, index in enumerate(indexes):
        values[row] = last[index] = last[index] + values[row]
    return format_numbers(values, forms, scale)


def _decode_small(data: bytes, examples: list[Example]) -> Pack:
    reader = bits.BitReader(data[ID_END:])
    count, time = reader.unsigned(), reader.unsigned()
    if not 0 < count <= MAX_SMALL_MESSAGES:
        raise ValueError("no small pack has that many messages")
    chosen, expiries = list(accumulate(reader.series(count))), reader.series(count)
    if max(expiries) >= 2**32:
        raise ValueError("an expiry is too large")
    entries: dict[int, Entry] = {}
    for texts, rows in _rows_by_shape(chosen, examples).items():
        indexes, template = [chosen[row] for row in rows], template_of(texts)
        columns = [_decode_column(reader, indexes, examples, column) for column in range(len(texts) - 1)]
        for row, index, *numbers in zip(rows, indexes, *columns, strict=True):
            topic, _, qos, retain, properties = examples[index].template
            expiry_s = None if expiries[row] < 0 else expiries[row]
            entries[row] = Entry(topic, template % tuple(numbers), qos, retain, properties, expiry_s)
    others = standalone.decode(rest).entries if (rest := reader.rest()) else []
    entries.update(zip([row for row, index in enumerate(chosen) if index < 0], others, strict=True))
    return Pack(
        data[len(SMALL_MAGIC) : ID_END], [entries[row] for row in range(count)], time - 1 if time else None
    )
