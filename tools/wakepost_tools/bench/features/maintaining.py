"""Trials of setting a gateway up and keeping it whole: import, access rules, migration, salvage and help."""

import mmap
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

import click
from msgspec import json

from wakepost_tools.bench import servers
from wakepost_tools.bench.broker.brokers import write_mosquitto_passwords
from wakepost_tools.bench.broker.workloads import device_name
from wakepost_tools.bench.features.site import Context, Figure, Figures, Site, publish
from wakepost_tools.bench.timing import milliseconds, run_command, wait_for

RECORD_BYTES = 1000
DAMAGED_RECORD = 1000  # The gateway's background check reaches it about three seconds after the start.

FORMAT_1 = """
    PRAGMA auto_vacuum = INCREMENTAL;
    CREATE TABLE batches (number INTEGER PRIMARY KEY, changes BLOB NOT NULL);
    CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    PRAGMA user_version = 1;
"""


def importing(context: Context) -> Figures:
    """A Mosquitto with 1,000 users, a rule for each, and 10,000 retained messages"""
    names, port = [device_name(number) for number in range(context.size(1000))], servers.free_port()
    (old := context.folder / "mosquitto").mkdir()
    (old / "rules").write_text("topic #\n" + "".join(f"user {name}\ntopic old/{name}/#\n" for name in names))
    settings = f"listener {port} 127.0.0.1\nallow_anonymous true\nacl_file rules\nmax_queued_messages 0\n"
    with servers.mosquitto(old, port, settings + write_mosquitto_passwords(old, names)):
        publish(port, ((f"old/{name}/{n}", b"21.5") for name in names for n in range(10)), retain=True)
        words = "import", "mosquitto/mosquitto.conf", "--retained-from", f"mqtt://127.0.0.1:{port}"
        yield Figure(
            "wakepost import --retained-from", milliseconds(lambda: run_command(context.folder, *words))
        )


def rules(context: Context) -> Figures:
    """A listener with 100 pattern rules, and a client that publishes to 20,000 new topics"""
    count, port = context.size(100), servers.free_port()
    patterns = json.encode([f"plant/%c/line-{number}/#" for number in range(count)]).decode()
    listener = f'{{ url = "mqtt://127.0.0.1:{port}", anonymous.patterns.write = {patterns} }}'
    with Site(context, listeners=[listener]) as site:
        messages = [(f"plant/press/line-{n % count}/{n}", b"1") for n in range(min(20_000, 200 * count))]
        yield site.time("until all are acknowledged", lambda: publish(port, messages, client_id="press"))


def store(context: Context) -> Figures:
    """A database of 10 MB, from Wakepost 0.1.0"""
    path, records = context.folder / "data/wakepost.db", max(DAMAGED_RECORD + 1, context.size(10_000))
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as old, old:
        old.executescript(FORMAT_1)
        old.executemany(
            "INSERT INTO records VALUES (?, ?)", ((f"bench/{n:07}", _record(n)) for n in range(records))
        )
    with Site(context) as site:
        yield Figure("start, with the migration", site.start_ms)
    _damage(path, b"SQLite format 3")
    with Site(context) as site:
        yield Figure("start, with a salvage", site.start_ms)
    with Site(context) as site:
        _damage(path, _record(DAMAGED_RECORD))
        damaged_files = f"{path.name}.damaged-*[0-9]"
        yield site.time(
            "find damage while running, and salvage",
            lambda: wait_for(lambda: len(list(path.parent.glob(damaged_files))) == 2),
        )


def _record(number: int) -> bytes:
    return Random(number).randbytes(RECORD_BYTES)


def _damage(path: Path, content: bytes) -> None:
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        data[data.find(content)] ^= 0xFF


def helping(context: Context) -> Figures:
    """Every command"""
    root = click.get_current_context().find_root().command
    times = [
        min(milliseconds(partial(run_command, context.folder, *words, "--help")) for _ in range(2))
        for words in _commands(root)
    ]
    yield Figure("the slowest --help", max(times))


def _commands(command: click.Command) -> Iterator[list[str]]:
    yield []
    for name, each in command.commands.items() if isinstance(command, click.Group) else ():
        yield from ([name, *words] for words in _commands(each))
