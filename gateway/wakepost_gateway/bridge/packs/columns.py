"""Rearranges payloads into columns that compress well, and restores them byte for byte.

Readings differ from one another mostly in their numbers. Payloads that differ in nothing else share a template, called
a shape, and are its rows. Each number in the template becomes a column, which is stored as small differences. This
works on any text, and knows nothing of JSON or of field names.
"""

import struct
import zlib
from typing import Final

from wakepost_gateway.bridge.packs.bits import from_zigzag, to_zigzag
from wakepost_gateway.bridge.packs.body import Column, Shape
from wakepost_gateway.bridge.packs.numbers import format_numbers, parse_numbers, split_numbers, template_of

MAX_SPLIT_BYTES: Final = 4000  # A larger payload is stored whole.
MIN_SHAPE_ROWS: Final = 4  # For fewer payloads than this, a shape costs more than it saves.
MIN_TRIAL_BYTES: Final = 32  # The compressed size of a shorter plane is estimated, which is as good a guide.

# A column's base: each value is stored as its difference from zero, from the row before, or from its topic's last row.
FROM_ZERO: Final = 0
FROM_PREVIOUS: Final = 1
FROM_SAME_TOPIC: Final = 2


def split(payloads: list[bytes], topics: list[int]) -> tuple[list[int], list[Shape]]:
    """`topics` numbers each payload's topic. Returns the index of each payload's shape, and the shapes."""
    rows_by_shape: dict[tuple[bytes, ...], list[int]] = {}
    numbers_by_row = []
    for row, payload in enumerate(payloads):
        texts, numbers = split_numbers(payload) if len(payload) <= MAX_SPLIT_BYTES else ((payload,), [])
        rows_by_shape.setdefault(texts, []).append(row)
        numbers_by_row.append(numbers)
    shape_numbers, shapes = [0] * len(payloads), list[Shape]()
    for texts, rows in rows_by_shape.items():
        if len(rows) < MIN_SHAPE_ROWS:
            for row in rows:
                shape_numbers[row] = len(shapes)
                shapes.append(Shape([payloads[row]], []))
            continue
        for row in rows:
            shape_numbers[row] = len(shapes)
        same_topic_rows = _same_topic_rows([topics[row] for row in rows])
        columns = [
            _encode_column([numbers_by_row[row][column] for row in rows], same_topic_rows)
            for column in range(len(texts) - 1)
        ]
        shapes.append(Shape(list(texts), columns))
    return shape_numbers, shapes


def join(shape_numbers: list[int], shapes: list[Shape], topics: list[int], bytes_left: int) -> list[bytes]:
    """Reverses `split`.

    Raises `OverflowError` if the payloads would exceed `bytes_left`, and `ValueError` or `IndexError` on corrupt input.
    """
    if len(shape_numbers) != len(topics):
        raise ValueError("it has the wrong number of shapes")
    rows_by_shape: dict[int, list[int]] = {}
    for row, number in enumerate(shape_numbers):
        rows_by_shape.setdefault(number, []).append(row)
    payloads = [b""] * len(topics)
    for number, rows in rows_by_shape.items():
        shape = shapes[number]
        if len(shape.texts) != len(shape.columns) + 1:
            raise ValueError("a shape has the wrong number of columns")
        same_topic_rows = _same_topic_rows([topics[row] for row in rows])
        bytes_left -= len(rows) * sum(map(len, shape.texts))
        numbers = []
        for column in shape.columns:
            if bytes_left < 0:
                break
            numbers.append(_decode_column(column, same_topic_rows))
            bytes_left -= sum(map(len, numbers[-1]))
        if bytes_left < 0:
            raise OverflowError
        template = template_of(shape.texts)
        for at, row in enumerate(rows):
            payloads[row] = template % tuple([texts[at] for texts in numbers])
    return payloads


def _same_topic_rows(topics: list[int]) -> list[int]:
    """For each row, the last earlier row with the same topic. If there is none, the row just before."""
    last: dict[int, int] = {}
    rows = []
    for row, topic in enumerate(topics):
        rows.append(last.get(topic, row - 1))
        last[topic] = row
    return rows


def _encode_column(numbers: list[bytes], same_topic_rows: list[int]) -> Column:
    """Tries each base, and keeps the one that compresses best."""
    values, forms, scale = parse_numbers(numbers)
    previous_rows = list(range(-1, len(values) - 1))
    planes_by_base = [_byte_planes(values, [-1] * len(values)), _byte_planes(values, previous_rows)]
    if same_topic_rows != previous_rows:
        planes_by_base.append(_byte_planes(values, same_topic_rows))
    sizes = [sum(_compressed_size(plane) for plane in planes) for planes in planes_by_base]
    base = sizes.index(min(sizes))
    return Column(base, scale, bytes(forms), planes_by_base[base])


def _compressed_size(plane: bytes) -> int:
    if len(plane) < MIN_TRIAL_BYTES:
        pairs = {plane[at - 1] << 8 | plane[at] for at in range(1, len(plane))}
        return 4 + len(set(plane)) + len(pairs)
    # For a short plane, setting up zlib's usual 256 kB of tables would take far longer than compressing.
    compressor = zlib.compressobj(1, wbits=9, memLevel=4) if len(plane) < 250 else zlib.compressobj(1)
    return len(compressor.compress(plane) + compressor.flush())


def _decode_column(column: Column, same_topic_rows: list[int]) -> list[bytes]:
    count, base = len(same_topic_rows), column.base
    if any(len(part) != count for part in [column.forms, *column.planes]):
        raise ValueError("a column has the wrong length")
    data = bytearray(8 * count)
    for byte, plane in enumerate(column.planes):
        data[byte::8] = plane
    words: tuple[int, ...] = struct.unpack(f"<{count}Q", data)
    values = [from_zigzag(word) for word in words]
    if base != FROM_ZERO:
        for row in range(1, count):
            values[row] += values[row - 1 if base == FROM_PREVIOUS else same_topic_rows[row]]
    return format_numbers(values, list(column.forms), column.scale)


def _byte_planes(values: list[int], base_rows: list[int]) -> list[bytes]:
    """Groups the lowest bytes of all the differences, then the next bytes, and so on, omitting all-zero high planes.

    Each value is taken from the one in its base row, or from zero if that is -1.
    """
    words, all_bits = [], 0
    for row, base_row in enumerate(base_rows):
        words.append(word := to_zigzag(values[row] - (0 if base_row < 0 else values[base_row])))
        all_bits |= word
    data = struct.pack(f"<{len(words)}Q", *words)
    return [data[byte::8] for byte in range((all_bits.bit_length() + 7) // 8)]
