"""The migration from format 1 survives being cut off at any step, and needs little room."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from msgspec import msgpack

from wakepost_gateway.store.database import Database
from wakepost_gateway.store.disk import migration

RECORDS = {f"record/{number}": bytes([number % 256]) * (number * 37 % 9000) for number in range(300)}
BATCHES = [{"record/1": None, "new/1": bytes(60_000)}, {"record/2": b"changed"}]
EXPECTED = {key: value for key, value in (RECORDS | BATCHES[0] | BATCHES[1]).items() if value is not None}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "old" / "wakepost.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as old, old:
        old.executescript("""
            PRAGMA auto_vacuum = INCREMENTAL;
            CREATE TABLE batches (number INTEGER PRIMARY KEY, changes BLOB NOT NULL);
            CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL);
            PRAGMA user_version = 1; PRAGMA journal_mode = WAL;
        """)
        old.executemany("INSERT INTO records VALUES (?, ?)", RECORDS.items())
        old.executemany(
            "INSERT INTO batches (changes) VALUES (?)", [(msgpack.encode(each),) for each in BATCHES]
        )
    return path


def contents(path):
    with closing(Database(path)) as database:
        return {
            key: value for prefix in ("record/", "new/") for key, value in database.scan(prefix)
        }, database.salvages


def test_a_power_cut_at_any_step_loses_nothing_and_the_room_needed_is_small(path, tmp_path, monkeypatch):
    monkeypatch.setattr(migration, "STEP_BYTES", 50_000)
    size, cuts = path.stat().st_size, []
    Database(
        path, on_progress=lambda: cuts.append(shutil.copytree(path.parent, tmp_path / str(len(cuts))))
    ).close()
    assert len(cuts) > 20
    for folder in cuts:
        assert sum(file.stat().st_size for file in folder.iterdir()) < size + 400_000
        assert contents(folder / "wakepost.db") == (EXPECTED, 0)


def test_a_damaged_database_of_format_1_is_salvaged(path):
    with path.open("r+b") as file:
        file.write(bytes(4096))
    assert contents(path) == (EXPECTED, 1)
