"""Turns rows into compressed blocks of columns, and back. A column of numbers is stored as small differences."""

import zlib
from itertools import accumulate
from operator import sub
from typing import Any, NamedTuple

from msgspec import msgpack

from wakepost_gateway.history.records import Block, FieldSummary

MAX_BLOCK_ROWS = 1024
MAX_BLOCK_BYTES = 64_000  # Before compression. It bounds the memory and the time that decoding takes.
MAX_DECIMALS = 6
MAX_EXACT = 2**53

Value = int | float | str
# How many decimals the numbers were scaled by, and their differences. Or None, and the values themselves.
EncodedColumn = tuple[int | None, list[Any]]


class Row(NamedTuple):
    time: float  # Unix seconds.
    time_source: int
    seq: int | None
    values: dict[str, Value]


class Columns(NamedTuple):
    """A block's rows, in order of time. A field holds None where a row lacks it."""

    times: list[float]
    time_sources: list[int]
    seqs: list[int | None]
    fields: dict[str, list[Any]]

    def part(self, start: int, end: int) -> "Columns":
        fields = {name: values[start:end] for name, values in self.fields.items()}
        return Columns(self.times[start:end], self.time_sources[start:end], self.seqs[start:end], fields)

    def rows(self) -> list[Row]:
        rows = [Row(*each, {}) for each in zip(self.times, self.time_sources, self.seqs, strict=True)]
        for name, values in self.fields.items():
            for row, value in zip(rows, values, strict=True):
                if value is not None:
                    row.values[name] = value
        return rows


def rows_to_blocks(rows: list[Row], units: dict[str, str], sample_s: float | None) -> list[Block]:
    """`rows` must be in order of time."""
    blocks: list[Block] = []
    for start in range(0, len(rows), MAX_BLOCK_ROWS):
        times, sources, seqs, values = map(list, zip(*rows[start : start + MAX_BLOCK_ROWS], strict=True))
        fields = {name: [each.get(name) for each in values] for name in sorted(set().union(*values))}
        blocks += columns_to_blocks(Columns(times, sources, seqs, fields), units, sample_s)
    return blocks


def columns_to_blocks(columns: Columns, units: dict[str, str], sample_s: float | None) -> list[Block]:
    times, sources, seqs, fields = columns
    every_column: list[list[Any]] = [times, sources, seqs, *fields.values()]
    data = msgpack.encode([_encode_column(each) for each in every_column])
    if len(data) > MAX_BLOCK_BYTES and (half := len(times) // 2):
        rows = columns.rows()
        return rows_to_blocks(rows[:half], units, sample_s) + rows_to_blocks(rows[half:], units, sample_s)
    summaries = {name: summarize(units.get(name, ""), values) for name, values in fields.items()}
    return [Block(times[0], times[-1], sample_s, sorted(set(sources)), summaries, zlib.compress(data))]


def decode_block(block: Block) -> Columns:
    times, sources, seqs, *fields = [
        _decode_column(*each) for each in msgpack.decode(zlib.decompress(block.data))
    ]
    return Columns(times, sources, seqs, dict(zip(block.fields, fields, strict=True)))


def summarize(unit: str, values: list[Any]) -> FieldSummary:
    if not {int, float}.issuperset(map(type, values)):
        values = [value for value in values if isinstance(value, int | float)]
    if not values:
        return FieldSummary(unit)
    return FieldSummary(unit, len(values), min(values), max(values), float(sum(values)))


def combine(summaries: list[FieldSummary]) -> FieldSummary:
    unit = summaries[-1].unit
    if not (summaries := [each for each in summaries if each.count]):
        return FieldSummary(unit)
    lowest, highest = min(each.lowest for each in summaries), max(each.highest for each in summaries)
    count, total = sum(each.count for each in summaries), sum(each.total for each in summaries)
    return FieldSummary(unit, count, lowest, highest, total)


def _encode_column(values: list[Any]) -> EncodedColumn:
    distinct, kinds = set(values), set(map(type, values))
    if kinds <= {int, float} and max(map(abs, distinct)) < MAX_EXACT:
        if kinds == {int}:
            return 0, _differences(values)
        for decimals in range(1, MAX_DECIMALS + 1):
            scale = 10**decimals
            if all(
                round(each * scale) / scale == each and abs(each * scale) < MAX_EXACT for each in distinct
            ):
                return decimals, _differences([round(each * scale) for each in values])
    return None, values


def _differences(numbers: list[int]) -> list[int]:
    return list(map(sub, numbers, [0, *numbers]))


def _decode_column(decimals: int | None, stored: list[Any]) -> list[Any]:
    if decimals is None:
        return stored
    scale = 10**decimals
    return [number / scale for number in accumulate(stored)] if decimals else list(accumulate(stored))
