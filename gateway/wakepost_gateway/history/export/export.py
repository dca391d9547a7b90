"""Chooses what an export holds, and produces its bytes. Rows come device by device, in order of time."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import tzinfo
from typing import Literal, NamedTuple

from msgspec import field

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import State
from wakepost_gateway.fleet.records import Acknowledgement
from wakepost_gateway.fleet.selector import Selector, naturally_sorted
from wakepost_gateway.history.alarms import alarm_periods
from wakepost_gateway.history.archive import Archive
from wakepost_gateway.history.export.dates import parse_range, parse_zone
from wakepost_gateway.history.export.sheet import Batch, Column, Rows, Sheet, convert_cells, sheet_of_rows
from wakepost_gateway.history.export.summary import SUMMARY_COLUMNS, DailySummary
from wakepost_gateway.history.export.text import write_csv, write_json_lines
from wakepost_gateway.history.export.workbook import write_workbook
from wakepost_gateway.history.history import History
from wakepost_gateway.history.records import DEVICE_CLOCK, GATEWAY_CLOCK, Block
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.pacing import WORK_S, device_names, in_slices

MAX_COLUMNS = 2000
CHUNK_BYTES = 65_536

DEVICE, TIME, SEQ, TIME_SOURCE = (
    Column("device"),
    Column("time", kind="time"),
    Column("seq"),
    Column("time_source"),
)
ALARM_COLUMNS = [
    *map(Column, ["device", "field", "level"]),
    Column("began", kind="time"),
    Column("ended", kind="time"),
    *map(Column, ["duration_s", "value", "limit", "unit", "acknowledged_by"]),
    Column("acknowledged", kind="time"),
    Column("note"),
]
_RESERVED_NAMES = {DEVICE.name, TIME_SOURCE.name, "units"}
_TIME_SOURCES = {DEVICE_CLOCK: "device", GATEWAY_CLOCK: "gateway"}


class ExportOptions(Selector, kw_only=True):
    first: str | None = field(name="from", default=None)
    last: str | None = field(name="to", default=None)
    timezone: str | None = None
    format: Literal["csv", "jsonl", "xlsx"] = "csv"
    alarms: bool = False
    summary: bool = False


class _Scope(NamedTuple):
    """All that the archive's thread needs, since it may not use the core."""

    states: dict[str, State | None]  # For each chosen device. A removed device has None.
    # By device, and the `seq` that began the alarm.
    acknowledgements: dict[tuple[str, float | None], Acknowledgement]
    start: float
    end: float
    now: float
    zone: tzinfo | None


async def export(
    driver: Driver, history: History, options: ExportOptions, may_see: Callable[[str], bool]
) -> AsyncIterator[bytes]:
    """Bad options raise `UserError` before the first chunk. A chunk may be empty."""
    if options.alarms and options.summary:
        raise UserError("Export either the alarms or the summary. A workbook with neither option holds both.")
    zone, now = parse_zone(options.timezone), history.now()
    start, end = parse_range(options.first, options.last, zone, now)
    archived, fleet = set(await history.read(Archive.devices, [])), driver.core.fleet
    parts = in_slices(driver, [*archived, *await device_names(driver)])
    visible = [name async for part in parts for name in part if may_see(name)]
    groups = driver.core.broker.authenticator.accounts.groups
    names = await asyncio.to_thread(lambda: naturally_sorted(options.pick(visible, groups) & archived))
    states = await history.states(
        [name async for part in in_slices(driver, names) for name in part if fleet.knows(name)]
    )
    acknowledgements = {
        (alarm.device, alarm.began.seq or alarm.began.time): alarm.acknowledged
        for alarm in fleet.alarms.by_id.values()
        if alarm.acknowledged is not None
    }
    scope = _Scope(
        {name: states.get(name) for name in names},
        acknowledgements,
        max(start, history.kept_since()),
        end,
        now,
        zone,
    )
    async for chunk in history.stream(lambda archive: _in_chunks(_write(archive, scope, options)), names):
        yield chunk


def _write(archive: Archive, scope: _Scope, options: ExportOptions) -> Iterator[bytes]:
    summary = sheet_of_rows("Daily summary", SUMMARY_COLUMNS, _summary_rows(archive, scope))
    alarms = sheet_of_rows("Alarms", ALARM_COLUMNS, _alarm_rows(archive, scope))
    if options.alarms or options.summary:
        sheets = [alarms if options.alarms else summary]
    else:
        fields: set[Column] = set()
        for name in scope.states:
            for block in archive.blocks(name, "readings", scope.start, scope.end):
                fields.update(_field_columns(block))
                yield b""
            if len(fields) > MAX_COLUMNS:
                raise UserError(
                    f"These devices have over {MAX_COLUMNS:,} different fields. Export fewer at once."
                )
            yield b""
        columns = [DEVICE, TIME, *sorted(fields), SEQ, TIME_SOURCE]
        sheets = [Sheet("Readings", columns, _reading_batches(archive, scope, fields)), summary, alarms]
    if options.format == "xlsx":
        yield from write_workbook(sheets, scope.zone)
    else:
        yield from (write_csv if options.format == "csv" else write_json_lines)(sheets[0], scope.zone)


def _reading_batches(archive: Archive, scope: _Scope, fields: set[Column]) -> Iterator[Batch]:
    for name in scope.states:
        for block, columns in archive.columns(name, "readings", scope.start, scope.end):
            values = zip(_field_columns(block), columns.fields.values(), strict=True)
            yield {
                DEVICE: [name] * len(columns.times),
                TIME: columns.times,
                # A field that first arrives during the export has no column.
                **{column: cells for column, cells in values if column in fields},
                SEQ: columns.seqs,
                TIME_SOURCE: convert_cells(
                    columns.time_sources, lambda each: _TIME_SOURCES.get(each, "estimated")
                ),
            }


def _field_columns(block: Block) -> list[Column]:
    return [
        Column(f"{name} field" if name in _RESERVED_NAMES else name, summary.unit)
        for name, summary in block.fields.items()
    ]


def _summary_rows(archive: Archive, scope: _Scope) -> Rows:
    for name, state in scope.states.items():
        yield from DailySummary(name, state, scope.start, scope.end, scope.now, scope.zone).rows(archive)


def _alarm_rows(archive: Archive, scope: _Scope) -> Rows:
    for name in scope.states:
        yield None
        units = archive.device(name).units
        for alarm in alarm_periods(archive, name, scope.start, scope.end):
            duration_s = None if alarm.ended is None else round(alarm.ended - alarm.began)
            answer = scope.acknowledgements.get((name, alarm.seq or alarm.began))
            yield (
                *(name, alarm.field, alarm.level, alarm.began, alarm.ended, duration_s),
                *(alarm.value, alarm.limit, units.get(alarm.field)),
                *((answer.user, answer.unix and round(answer.unix), answer.note) if answer else (None,) * 3),
            )


def _in_chunks(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Joins small pieces, but only for a few milliseconds, since charts and MQTT clients wait for a chunk to end.

    Reading blocks releases the GIL often, and each time too briefly for another thread to take it. Python then never
    forces a switch, so other threads may not run until this one stops.
    """
    chunk, end_at = bytearray(), time.monotonic() + WORK_S
    for piece in pieces:
        chunk += piece
        if len(chunk) >= CHUNK_BYTES or time.monotonic() > end_at:
            yield bytes(chunk)
            chunk, end_at = bytearray(), time.monotonic() + WORK_S
    yield bytes(chunk)
