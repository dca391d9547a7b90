"""A table to be exported, which the formats write a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple

BATCH_ROWS = 200
STEADY_OFFSET_S = 2 * 86_400  # No time zone changes its offset and changes it back within this time.


class Column(NamedTuple):
    name: str
    unit: str = ""
    kind: Literal["value", "time", "day"] = "value"  # A time is in Unix seconds, and a day is a `date`.

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


# The cells of some rows. A column whose cells are all empty may be left out, and a batch may have no rows.
Batch = dict[Column, Sequence[Any]]
# Rows that take long to work out have None among them, wherever the export may pause.
Rows = Iterator[Sequence[object] | None]


class Sheet(NamedTuple):
    name: str
    columns: list[Column]
    batches: Iterator[Batch]


def sheet_of_rows(name: str, columns: list[Column], rows: Rows) -> Sheet:
    def batch(some: list[Sequence[object]]) -> Batch:
        return dict(zip(columns, zip(*some, strict=True), strict=True)) if some else {}

    def batches() -> Iterator[Batch]:
        some: list[Sequence[object]] = []
        for row in rows:
            if row is None:
                yield {}
                continue
            some.append(row)
            if len(some) == BATCH_ROWS:
                yield batch(some)
                some = []
        yield batch(some)

    return Sheet(name, columns, batches())


def convert_cells(cells: Sequence[Any], convert: Callable[[Any], str]) -> list[str]:
    """Converts each distinct value once, since readings repeat."""
    texts = {cell: convert(cell) for cell in set(cells)}
    return list(map(texts.__getitem__, cells))


def local_time(time: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(time, zone) if zone else datetime.fromtimestamp(time).astimezone()


def shared_offset(times: Sequence[Any], zone: tzinfo | None) -> tuple[int, str] | None:
    """The offset from UTC, in seconds and as text, if these are whole seconds that all have the same one."""
    if set(map(type, times)) != {int} or max(times) - min(times) > STEADY_OFFSET_S:
        return None
    first, last = utc_offset(min(times), zone), utc_offset(max(times), zone)
    return first if first == last else None


def utc_offset(time: float, zone: tzinfo | None) -> tuple[int, str]:
    moment = local_time(int(time), zone)
    offset = moment.utcoffset()
    return (round(offset.total_seconds()) if offset else 0), moment.isoformat()[19:]
