"""`wakepost bench history`: a year of a fleet's readings in the history, and in a plain SQLite table of rows."""

import csv
import os
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import accumulate, repeat
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import click
from msgspec import json
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from wakepost_gateway.history.archive import DAY_S, Archive
from wakepost_gateway.history.blocks import Columns, columns_to_blocks
from wakepost_gateway.history.records import DEVICE_CLOCK
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.api import Api
from wakepost_tools.bench import servers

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
CHART_QUERY = """
    SELECT avg(time), avg(humidity), min(humidity), max(humidity), avg(temperature), min(temperature), max(temperature)
    FROM readings WHERE device = 1 AND time >= ? GROUP BY time / ?
"""
EXPORT_QUERY = """
    SELECT 'freezer-' || device, strftime('%Y-%m-%dT%H:%M:%S+00:00', time, 'unixepoch'), humidity, temperature, seq
    FROM readings WHERE device = ? AND time >= ?
"""


def run(devices: int, days: int, folder: Path) -> None:
    end = int(time.time()) // DAY_S * DAY_S
    with TemporaryDirectory(dir=folder) as name, closing(sqlite3.connect(Path(name, "rows.db"))) as table:
        scratch, port = Path(name), servers.free_port()
        data = DataFolder(scratch / "data")
        _fill(data, table, devices, end - days * DAY_S, days)
        click.echo(ROW.format(f"{devices * days * PER_DAY:,} readings", "Wakepost", "SQLite table", "ratio"))
        _print("On disk, MB", data.history.stat().st_size / 1e6, (scratch / "rows.db").stat().st_size / 1e6)
        listener = f'[[listeners]]\nurl = "mqtt://127.0.0.1:{port}"\nanonymous = true'
        settings = f'site = "{SITE}"\nclock = "trusted"\n{listener}'
        with servers.gateway(scratch, port, settings) as gateway:
            api = Api.at(scratch / "wakepost.toml")
            api.post("publish", topic=f"{SITE}/freezer-1/state", payload="{}")
            for label, span_s in ("day", DAY_S), ("month", MONTH_DAYS * DAY_S), ("year", days * DAY_S):
                _compare_charts(label, api, table, end - span_s, end)
            start, before_mb = end - MONTH_DAYS * DAY_S, _peak_memory_mb(gateway.pid)
            peer_s = _seconds(lambda: _export_table(table, devices, start))
            for file_format in "csv", "jsonl", "xlsx":
                with _acknowledgement_times(port) as waits:
                    export_s = _export(scratch, file_format, start)
                _print(
                    f"Export a month of all as {file_format}, s",
                    export_s,
                    peer_s if file_format == "csv" else None,
                )
                _print("  longest wait for a PUBACK meanwhile, ms", 1000 * max(waits), None)
            _print("Growth of the gateway's peak memory, MB", _peak_memory_mb(gateway.pid) - before_mb, None)


def _fill(data: DataFolder, table: sqlite3.Connection, devices: int, start: int, days: int) -> None:
    """Writes the history's blocks directly, a day at a time as a gateway does, since parsing would take minutes."""
    data.path.mkdir()
    table.executescript(TABLE)
    archive, originals = Archive(data.history), min(devices, DISTINCT_DEVICES)
    series = [{name: _wander(Random(f"{name} {each}")) for name in UNITS} for each in range(originals)]
    random = Random(0)
    for day in range(days):
        first, part = day * PER_DAY, slice(day % SERIES_DAYS * PER_DAY, (day % SERIES_DAYS + 1) * PER_DAY)
        seqs: list[int | None] = list(range(31_000_000_000 + first, 31_000_000_000 + first + PER_DAY))
        for original, fields in enumerate(series):
            times: list[float] = [
                start + (first + n) * SAMPLE_S + random.randrange(4) for n in range(PER_DAY)
            ]
            values = {name: each[part] for name, each in fields.items()}
            (block,) = columns_to_blocks(
                Columns(times, [DEVICE_CLOCK] * PER_DAY, seqs, values), UNITS, SAMPLE_S
            )
            for device in range(original, devices, originals):
                archive.add_block(f"freezer-{device}", "readings", block)
            table.executemany(
                "INSERT INTO readings VALUES (?, ?, ?, ?, ?)",
                zip(repeat(original), times, seqs, *values.values()),
            )
        if day % 10 == 9 or day == days - 1:
            archive.save()
    archive.database.close()
    for device in range(originals, devices):
        copy = (
            "INSERT INTO readings SELECT ?, time, seq, humidity, temperature FROM readings WHERE device = ?"
        )
        table.execute(copy, (device, device % originals))
    table.commit()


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
        1000 * median(_seconds(each) for _ in range(CHART_RUNS)) for each in (from_history, from_table)
    )
    _print(f"A device's chart of a {label}, ms", ours, peer)


def _export(folder: Path, file_format: str, start: int) -> float:
    options = ["--from", str(start), "--format", file_format, "--timezone", "UTC"]
    command = [sys.executable, "-m", "wakepost_tools", "export", *options]
    return _seconds(lambda: subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True))


def _export_table(table: sqlite3.Connection, devices: int, start: int) -> None:
    with open(os.devnull, "w", newline="") as file:
        for device in range(devices):
            csv.writer(file).writerows(table.execute(EXPORT_QUERY, (device, start)))


@contextmanager
def _acknowledgement_times(port: int) -> Iterator[list[float]]:
    """Publishes a reading every 20 ms until the block ends, and gathers the seconds that each waited for PUBACK."""
    client, waits, done = Client(CallbackAPIVersion.VERSION2), list[float](), threading.Event()

    def publish() -> None:
        while not waits or not done.wait(0.02):
            started, sent = (
                time.perf_counter(),
                client.publish(f"{SITE}/probe/telemetry", '{"temperature":1}', 1),
            )
            while not sent.is_published():
                client.loop()
            waits.append(time.perf_counter() - started)

    client.connect("127.0.0.1", port)
    (thread := threading.Thread(target=publish)).start()
    try:
        yield waits
    finally:
        done.set()
        thread.join()
        client.disconnect()


def _peak_memory_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _print(label: str, ours: float, peer: float | None) -> None:
    figures = ("", "") if peer is None else (f"{peer:,.1f}", f"{peer / ours:.1f}")
    click.echo(ROW.format(label, f"{ours:,.1f}", *figures).rstrip())
