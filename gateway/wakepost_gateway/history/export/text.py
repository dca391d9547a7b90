"""Writes a sheet as CSV or as JSON Lines. Times are in ISO 8601, with their offset from UTC."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, timedelta, tzinfo
from functools import cache
from itertools import repeat
from typing import Any

from msgspec import json

from wakepost_gateway.history.export.sheet import Sheet, convert_cells, local_time, shared_offset

_FORMULA = r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]"  # Spreadsheets take the wide forms too.
# The start of a cell, and each place where a spreadsheet with another separator would start one.
_NEEDS_APOSTROPHE = re.compile(rf"^(?={_FORMULA}|[\t\r])|(?<=[;\t\r\n])(?={_FORMULA})")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_csv(sheet: Sheet, zone: tzinfo | None) -> Iterator[bytes]:
    """It joins the cells itself, a column at a time, which is several times faster than `csv.writer`."""
    yield (",".join(_csv_cell(column.title) for column in sheet.columns) + "\n").encode()
    for batch in sheet.batches:
        texts = {
            column: _iso_times(cells, zone) if column.kind == "time" else convert_cells(cells, _csv_cell)
            for column, cells in batch.items()
        }
        rows = zip(*[texts.get(column, repeat("")) for column in sheet.columns], strict=False)
        yield ("\n".join(map(",".join, rows)) + "\n").encode() if batch else b""


def write_json_lines(sheet: Sheet, zone: tzinfo | None) -> Iterator[bytes]:
    """Empty cells are left out, and the units of the others are under `units`."""
    encoder = json.Encoder()
    for batch in sheet.batches:
        names = [column.name for column in batch]
        units = {column.name: column.unit for column in batch if column.unit}
        columns = [
            _iso_times(cells, zone) if column.kind == "time" else cells for column, cells in batch.items()
        ]
        rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        for column, cells in batch.items():
            for row in (
                [row for row, cell in zip(rows, cells, strict=True) if cell is None] if None in cells else ()
            ):
                del row[column.name]
        for row in rows if units else ():
            row["units"] = units
        yield encoder.encode_lines(rows)


def _csv_cell(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running a device's text as a formula."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = _NEEDS_APOSTROPHE.sub("'", value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _iso_times(times: Sequence[Any], zone: tzinfo | None) -> list[str]:
    if (offset := shared_offset(times, zone)) is None:
        return ["" if time is None else local_time(time, zone).isoformat() for time in times]
    local = [time + offset[0] for time in times]
    days = {
        day: f"{date(1970, 1, 1) + timedelta(day)}T"
        for day in range(min(local) // 86_400, max(local) // 86_400 + 1)
    }
    minutes, seconds = _minutes(), _seconds(offset[1])
    return [days[time // 86_400] + minutes[time // 60 % 1440] + seconds[time % 60] for time in local]


@cache
def _minutes() -> list[str]:
    return [f"{hour:02}:{minute:02}:" for hour in range(24) for minute in range(60)]


@cache
def _seconds(offset: str) -> list[str]:
    return [f"{second:02}{offset}" for second in range(60)]
