"""Turns payloads into something that compresses well, and back, byte for byte.

Readings differ from one another mostly in their numbers. So payloads that are the same but for those share a shape,
and each of its numbers becomes a column of small differences. Nothing here knows JSON or any field's name.
"""

import re
import struct
import zlib
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

NUMBER = re.compile(rb"(-?[0-9]{1,13}(?:\.[0-9]{1,5})?)")  # At any scale, it fits in 63 bits.
MAX_SPLIT = 4000
MIN_ALIKE = 4  # For fewer payloads than this, a shape costs more than it saves.

# What a value is stored as the difference from.
FROM_ZERO, FROM_PREVIOUS, FROM_SAME_TOPIC = range(3)

# How a number was written: its decimals, plus 8 times the width that zeros pad it to, plus this for "-0".
MINUS_ZERO = 128


class Column(Struct, array_like=True):
    base: Annotated[int, Meta(ge=0, le=2)]
    scale: Annotated[int, Meta(ge=0, le=5)]
    forms: bytes
    planes: Annotated[list[bytes], Meta(max_length=8)]  # The lowest byte of each difference, then the next...


class Shape(Struct, array_like=True):
    texts: list[bytes]  # What stands before, between and after the numbers.
    columns: list[Column]


def split(payloads: Sequence[bytes], topics: list[int]) -> tuple[list[int], list[Shape]]:
    """Returns the number of each payload's shape, and the shapes."""
    parts = [NUMBER.split(payload) if len(payload) <= MAX_SPLIT else [payload] for payload in payloads]
    alike: dict[tuple[bytes, ...], list[int]] = {}
    for row, pieces in enumerate(parts):
        alike.setdefault(tuple(pieces[::2]), []).append(row)
    shape_numbers, shapes = [0] * len(payloads), list[Shape]()
    for texts, rows in alike.items():
        if len(rows) < MIN_ALIKE:
            for row in rows:
                shape_numbers[row] = len(shapes)
                shapes.append(Shape([payloads[row]], []))
            continue
        for row in rows:
            shape_numbers[row] = len(shapes)
        earlier = _earlier([topics[row] for row in rows])
        numbers = zip(*[parts[row][1::2] for row in rows], strict=True)
        shapes.append(Shape(list(texts), [_column(written, earlier) for written in numbers]))
    return shape_numbers, shapes


def join(shape_numbers: list[int], shapes: list[Shape], topics: list[int], room: int) -> list[bytes]:
    """Raises `OverflowError` if the payloads would outgrow `room`, and `ValueError` or `IndexError` if garbled."""
    alike: dict[int, list[int]] = {}
    for row, (number, _) in enumerate(zip(shape_numbers, topics, strict=True)):
        alike.setdefault(number, []).append(row)
    payloads = [b""] * len(topics)
    for number, rows in alike.items():
        shape = shapes[number]
        if len(shape.texts) != len(shape.columns) + 1:
            raise ValueError("a shape has the wrong number of columns")
        earlier = _earlier([topics[row] for row in rows])
        room -= len(rows) * sum(map(len, shape.texts))
        numbers = []
        for column in shape.columns:
            if room < 0:
                break
            numbers.append(_written(column, earlier))
            room -= sum(map(len, numbers[-1]))
        if room < 0:
            raise OverflowError
        template = b"%b".join([text.replace(b"%", b"%%") for text in shape.texts])
        for row, filling in zip(
            rows, zip(*numbers, strict=True) if numbers else [()] * len(rows), strict=True
        ):
            payloads[row] = template % filling
    return payloads


def _earlier(topics: list[int]) -> list[int]:
    """For each row, the last one before it on the same topic or, with none, the one just before."""
    last: dict[int, int] = {}
    rows = []
    for row, topic in enumerate(topics):
        rows.append(last.get(topic, row - 1))
        last[topic] = row
    return rows


def _column(written: Sequence[bytes], earlier: list[int]) -> Column:
    forms = {text: _form(text) for text in set(written)}
    scale = max(form & 7 for form in forms.values())
    scaled = {text: int(text.replace(b".", b"")) * 10 ** (scale - (form & 7)) for text, form in forms.items()}
    values = [scaled[text] for text in written]
    before = [*values, 0]  # Row -1 counts as 0.
    choices = [
        _planes(values),
        _planes([value - before[row - 1] for row, value in enumerate(values)]),
        _planes([value - before[row] for row, value in zip(earlier, values, strict=True)]),
    ]
    base = min(range(3), key=lambda base: sum(len(zlib.compress(plane, 1)) for plane in choices[base]))
    return Column(base, scale, bytes([forms[text] for text in written]), choices[base])


def _written(column: Column, earlier: list[int]) -> list[bytes]:
    count = len(earlier)
    if any(len(part) != count for part in [column.forms, *column.planes]):
        raise ValueError("a column has the wrong length")
    words = bytearray(8 * count)
    for place, plane in enumerate(column.planes):
        words[place::8] = plane
    values = [word >> 1 ^ -(word & 1) for word in struct.unpack(f"<{count}Q", words)]
    if column.base != FROM_ZERO:
        bases = range(-1, count - 1) if column.base == FROM_PREVIOUS else earlier
        for row in range(1, count):
            values[row] += values[bases[row]]
    if not column.scale and not any(column.forms):
        return [b"%d" % value for value in values]
    pairs = list(zip(values, column.forms, strict=True))
    texts = {pair: _text(*pair, column.scale) for pair in set(pairs)}
    return [texts[pair] for pair in pairs]


def _planes(differences: list[int]) -> list[bytes]:
    words = [each << 1 ^ each >> 63 for each in differences]  # Zigzag: 0, -1, 1, -2... become 0, 1, 2, 3...
    data = struct.pack(f"<{len(words)}Q", *words)
    return [data[place::8] for place in range((max(words).bit_length() + 7) // 8)]


def _form(text: bytes) -> int:
    whole, _, decimals = text.partition(b".")
    if whole[0] > 48:  # It starts with a digit from 1 to 9, as most do.
        return len(decimals)
    digits = whole.removeprefix(b"-")
    width = len(digits) if len(digits) > 1 and digits.startswith(b"0") else 0
    return len(decimals) + 8 * width + (MINUS_ZERO if digits != whole and not float(text) else 0)


def _text(value: int, form: int, scale: int) -> bytes:
    decimals, width = form & 7, form >> 3 & 15
    if decimals > scale:
        raise ValueError("a number has more decimals than its column")
    whole, fraction = divmod(abs(value) // 10 ** (scale - decimals), 10**decimals)
    sign = b"-" if value < 0 or form & MINUS_ZERO else b""
    return sign + b"%0*d" % (width, whole) + (b".%0*d" % (decimals, fraction) if decimals else b"")
