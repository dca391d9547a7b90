"""Rearranges payloads into columns that compress well, and restores them byte for byte.

Readings differ from one another mostly in their numbers. Payloads that differ in nothing else share a template, called
a shape, and are its rows. Each number in the template becomes a column, which is stored as small differences. This
works on any text, and knows nothing of JSON or of field names.
"""

import re
import struct
import zlib
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

NUMBER = re.compile(rb"(-?[0-9]{1,13}(?:\.[0-9]{1,5})?)")  # With 5 decimals, 18 digits still fit in 63 bits.
MAX_DECIMALS = 5
MAX_SPLIT_BYTES = 4000  # A larger payload is stored whole.
MIN_SHAPE_ROWS = 4  # For fewer payloads than this, a shape costs more than it saves.

# A column's base: each value is stored as its difference from zero, from the row before, or from its topic's last row.
FROM_ZERO, FROM_PREVIOUS, FROM_SAME_TOPIC = range(3)

# A number's form is one byte that says how it was written. Bits 0 to 2 are its count of decimals, bits 3 to 6 the width
# to which leading zeros pad it, and bit 7 marks a zero with a minus sign.
MINUS_ZERO = 128


class Column(Struct, array_like=True):
    base: Annotated[int, Meta(ge=0, le=2)]
    scale: Annotated[int, Meta(ge=0, le=MAX_DECIMALS)]  # The values are the numbers times 10 to this power.
    forms: bytes
    planes: Annotated[list[bytes], Meta(max_length=8)]  # The lowest byte of each difference, then the next...


class Shape(Struct, array_like=True):
    texts: list[bytes]  # The text before, between and after the numbers.
    columns: list[Column]


def split(payloads: Sequence[bytes], topics: list[int]) -> tuple[list[int], list[Shape]]:
    """`topics` numbers each payload's topic. Returns the index of each payload's shape, and the shapes."""
    parts = [NUMBER.split(payload) if len(payload) <= MAX_SPLIT_BYTES else [payload] for payload in payloads]
    rows_by_shape: dict[tuple[bytes, ...], list[int]] = {}
    for row, pieces in enumerate(parts):
        rows_by_shape.setdefault(tuple(pieces[::2]), []).append(row)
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
        columns = zip(*[parts[row][1::2] for row in rows], strict=True)
        shapes.append(Shape(list(texts), [_encode_column(numbers, same_topic_rows) for numbers in columns]))
    return shape_numbers, shapes


def join(shape_numbers: list[int], shapes: list[Shape], topics: list[int], bytes_left: int) -> list[bytes]:
    """Reverses `split`.

    Raises `OverflowError` if the payloads would exceed `bytes_left`, and `ValueError` or `IndexError` on corrupt input.
    """
    rows_by_shape: dict[int, list[int]] = {}
    for row, (number, _) in enumerate(zip(shape_numbers, topics, strict=True)):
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
        for row, row_numbers in zip(
            rows, zip(*numbers, strict=True) if numbers else [()] * len(rows), strict=True
        ):
            payloads[row] = template % row_numbers
    return payloads


def _same_topic_rows(topics: list[int]) -> list[int]:
    """For each row, the last earlier row with the same topic. If there is none, the row just before."""
    last: dict[int, int] = {}
    rows = []
    for row, topic in enumerate(topics):
        rows.append(last.get(topic, row - 1))
        last[topic] = row
    return rows


def _encode_column(numbers: Sequence[bytes], same_topic_rows: list[int]) -> Column:
    """Tries each base, and keeps the one that compresses best."""
    forms = {text: form_of(text) for text in set(numbers)}
    scale = max(form & 7 for form in forms.values())
    value_of = {text: scaled(text, form, scale) for text, form in forms.items()}
    values = [value_of[text] for text in numbers]
    padded = [*values, 0]  # Row -1 counts as 0.
    planes_by_base = [
        _byte_planes(values),
        _byte_planes([value - padded[row - 1] for row, value in enumerate(values)]),
        _byte_planes([value - padded[row] for row, value in zip(same_topic_rows, values, strict=True)]),
    ]
    base = min(range(3), key=lambda base: sum(map(_compressed_size, planes_by_base[base])))
    return Column(base, scale, bytes([forms[text] for text in numbers]), planes_by_base[base])


def _compressed_size(plane: bytes) -> int:
    """For a short plane, setting up zlib's usual 256 kB of tables would take far longer than compressing."""
    compressor = zlib.compressobj(1, wbits=9, memLevel=4) if len(plane) < 250 else zlib.compressobj(1)
    return len(compressor.compress(plane) + compressor.flush())


def _decode_column(column: Column, same_topic_rows: list[int]) -> list[bytes]:
    count = len(same_topic_rows)
    if any(len(part) != count for part in [column.forms, *column.planes]):
        raise ValueError("a column has the wrong length")
    words = bytearray(8 * count)
    for byte, plane in enumerate(column.planes):
        words[byte::8] = plane
    values = [word >> 1 ^ -(word & 1) for word in struct.unpack(f"<{count}Q", words)]
    if column.base != FROM_ZERO:
        bases = range(-1, count - 1) if column.base == FROM_PREVIOUS else same_topic_rows
        for row in range(1, count):
            values[row] += values[bases[row]]
    return format_numbers(values, column.forms, column.scale)


def _byte_planes(differences: list[int]) -> list[bytes]:
    """Groups the lowest bytes of all the differences, then the next bytes, and so on, omitting all-zero high planes."""
    words = [each << 1 ^ each >> 63 for each in differences]  # Zigzag: 0, -1, 1, -2... become 0, 1, 2, 3...
    data = struct.pack(f"<{len(words)}Q", *words)
    return [data[byte::8] for byte in range((max(words).bit_length() + 7) // 8)]


def form_of(text: bytes) -> int:
    whole, _, decimals = text.partition(b".")
    if whole[0] > 48:  # It starts with a digit from 1 to 9, as most do.
        return len(decimals)
    digits = whole.removeprefix(b"-")
    width = len(digits) if len(digits) > 1 and digits.startswith(b"0") else 0
    return len(decimals) + 8 * width + (MINUS_ZERO if digits != whole and not float(text) else 0)


def scaled(text: bytes, form: int, scale: int) -> int:
    """A number times 10 to the power of `scale`, which is at least its count of decimals."""
    return int(text.replace(b".", b"") + b"0" * (scale - (form & 7)))


def template_of(texts: Sequence[bytes]) -> bytes:
    """The format string that puts numbers between the texts."""
    return b"%b".join([text.replace(b"%", b"%%") for text in texts])


def format_numbers(values: list[int], forms: Sequence[int], scale: int) -> list[bytes]:
    """Reverses `form_of` and `scaled`."""
    if not scale and not any(forms):
        return [b"%d" % value for value in values]
    pairs = list(zip(values, forms, strict=True))
    texts = {pair: _format_number(*pair, scale) for pair in set(pairs)}
    return [texts[pair] for pair in pairs]


def _format_number(value: int, form: int, scale: int) -> bytes:
    decimals, width = form & 7, form >> 3 & 15
    if decimals > scale:
        raise ValueError("a number has more decimals than its column")
    whole, fraction = divmod(abs(value) // 10 ** (scale - decimals), 10**decimals)
    sign = b"-" if value < 0 or form & MINUS_ZERO else b""
    return sign + b"%0*d" % (width, whole) + (b".%0*d" % (decimals, fraction) if decimals else b"")
