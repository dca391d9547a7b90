"""`wakepost bench history`: a year of a fleet's readings in the history, and in a plain SQLite table of rows."""

import csv
import os
import sqlite3
import time
from contextlib import closing
from itertools import accumulate, repeat
from pathlib import Path
from random import Random
from statistics import median

import click
from msgspec import json

from wakepost_gateway.history.archive import DAY_S, END_OF_TIME, Archive
from wakepost_gateway.history.blocks import Columns, columns_to_blocks
from wakepost_gateway.history.records import DEVICE_CLOCK
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.api import Api
from wakepost_tools.bench import servers
from wakepost_tools.bench.servers import scratch_in
from wakepost_tools.bench.timing import milliseconds, run_command

SITE = "bench"
SAMPLE_S = 300
PER_DAY = DAY_S // SAMPLE_S
UNITS = {"humidity": "%", "temperature": "°C"}
SERIES_DAYS = 30  # The values repeat after this, which no day's compression can see.
DISTINCT_DEVICES = 4  # The other devices get copies of these ones' readings, for the same reason.
MONTH_DAYS, CHART_POINTS, CHART_RUNS = 30, 360, 5
ROW = "{:<44} {:>12} {:>14} {:>7}"

TABLE = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    CREATE TABLE readings (device INTEGER, time INTEGER, seq INTEGER, humidity REAL, temperature REAL,
        PRIMARY KEY (device, time)) WITHOUT ROWID;
"""
COPY_QUERY = "INSERT INTO readings SELECT ?, time, seq, humidity, temperature FROM readings WHERE device = ?"
CHART_QUERY = """
    SELECT avg(time), avg(humidity), min(humidity), max(humidity), avg(temperature), min(temperature), max(temperature)
    FROM readings WHERE device = 1 AND time >= ? GROUP BY time / ?
"""
EXPORT_QUERY = """
    SELECT 'freezer-' || device, strftime('%Y-%m-%dT%H:%M:%S+00:00', time, 'unixepoch'), humidity, temperature, seq
    FROM readings WHERE device = ? AND time >= ?
"""


def run(devices: int, days: int, folder: Path) -> None:
    today = int(time.time()) // DAY_S
    end = today * DAY_S
    with scratch_in(folder) as scratch, closing(sqlite3.connect(scratch / "rows.db")) as table:
        data, port = DataFolder(scratch / "data"), servers.free_port()
        fill(data, devices, today - days, days)
        _copy_to_table(data, table, devices)
        click.echo(ROW.format(f"{devices * days * PER_DAY:,} readings", "Wakepost", "SQLite table", "ratio"))
        _print("On disk, MB", data.history.stat().st_size / 1e6, (scratch / "rows.db").stat().st_size / 1e6)
        listener = f'[[listeners]]\nurl = "mqtt://127.0.0.1:{port}"\nanonymous = true'
        settings = f'site = "{SITE}"\nclock = "trusted"\n{listener}'
        with servers.gateway(scratch, port, settings) as gateway:
            api = Api.at(scratch / "wakepost.toml")
            api.post("publish", topic=f"{SITE}/freezer-1/state", payload="{}")
            for label, span_s in ("day", DAY_S), ("month", MONTH_DAYS * DAY_S), ("year", days * DAY_S):
                _compare_charts(label, api, table, end - span_s, end)
            start, before_mb = end - MONTH_DAYS * DAY_S, gateway.peak_memory_mb()
            ours_ms = milliseconds(
                lambda: run_command(scratch, "export", f"--from={start}", "--timezone=UTC")
            )
            peer_ms = milliseconds(lambda: _export_table(table, devices, start))
            _print("Export a month of all as CSV, s", ours_ms / 1000, peer_ms / 1000)
            _print("Growth of the gateway's peak memory, MB", gateway.peak_memory_mb() - before_mb, None)


def fill(data: DataFolder, devices: int, first_day: int, days: int) -> None:
    """Writes the history's blocks directly, a day at a time as a gateway does, since parsing would take minutes."""
    data.path.mkdir()
    archive, originals = Archive(data.history), min(devices, DISTINCT_DEVICES)
    series = [{name: _wander(Random(f"{name} {each}")) for name in UNITS} for each in range(originals)]
    random = Random(0)
    for day in range(days):
        first, part = day * PER_DAY, slice(day % SERIES_DAYS * PER_DAY, (day % SERIES_DAYS + 1) * PER_DAY)
        seqs: list[int | None] = list(range(31_000_000_000 + first, 31_000_000_000 + first + PER_DAY))
        midnight = (first_day + day) * DAY_S
        for original, fields in enumerate(series):
            times: list[float] = [midnight + n * SAMPLE_S + random.randrange(4) for n in range(PER_DAY)]
            values = {name: each[part] for name, each in fields.items()}
            (block,) = columns_to_blocks(
                Columns(times, [DEVICE_CLOCK] * PER_DAY, seqs, values), UNITS, SAMPLE_S
            )
            for device in range(original, devices, originals):
                archive.add_block(f"freezer-{device}", "readings", block)
        if day % 10 == 9 or day == days - 1:
            archive.save()
    archive.database.close()


def _copy_to_table(data: DataFolder, table: sqlite3.Connection, devices: int) -> None:
    archive, originals = Archive(data.history), min(devices, DISTINCT_DEVICES)
    table.executescript(TABLE)
    with closing(archive.database), table:
        for device in range(originals):
            for _, (times, _, seqs, fields) in archive.columns(
                f"freezer-{device}", "readings", 0, END_OF_TIME
            ):
                rows = zip(repeat(device), times, seqs, *fields.values())
                table.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", rows)
        for device in range(originals, devices):
            table.execute(COPY_QUERY, (device, device % originals))


def _wander(random: Random) -> list[float]:
    """A random walk with noise on top, to two decimals."""
    levels = accumulate(random.gauss(0, 0.1) for _ in range(SERIES_DAYS * PER_DAY))
    return [round(20 + level + random.gauss(0, 0.1), 2) for level in levels]


def _compare_charts(label: str, api: Api, table: sqlite3.Connection, start: int, end: int) -> None:
    """The history is asked through the API. The table is asked in this process, so it pays for no HTTP."""

    def from_history() -> None:
        api.get("history", name="freezer-1", points=CHART_POINTS, **{"from": start, "to": end})

    def from_table() -> None:
        json.encode(table.execute(CHART_QUERY, (start, (end - start) // CHART_POINTS)).fetchall())

    ours, peer = (
        median(milliseconds(each) for _ in range(CHART_RUNS)) for each in (from_history, from_table)
    )
    _print(f"A device's chart of a {label}, ms", ours, peer)


def _export_table(table: sqlite3.Connection, devices: int, start: int) -> None:
    with open(os.devnull, "w", newline="") as file:
        for device in range(devices):
            csv.writer(file).writerows(table.execute(EXPORT_QUERY, (device, start)))


def _print(label: str, ours: float, peer: float | None) -> None:
    figures = ("", "") if peer is None else (f"{peer:,.1f}", f"{peer / ours:.1f}")
    click.echo(ROW.format(label, f"{ours:,.1f}", *figures).rstrip())
