"""The commit log keeps every synced commit through a power cut, and never replays what was not committed."""

import errno
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from wakepost_gateway.store import database as database_module
from wakepost_gateway.store.commits import rows
from wakepost_gateway.store.commits.log import SUFFIXES, read_rows
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.disk import snapshot
from wakepost_gateway.store.disk.writer import Writer
from wakepost_gateway.store.journal import Batch

SECTOR = 512


@pytest.fixture
def path(tmp_path):
    (tmp_path / "live").mkdir()
    return tmp_path / "live/wakepost.db"


@pytest.fixture
def database(path):
    with closing(Database(path)) as database:
        yield database


def commit(database, changes, sync=True):
    database.commit(Batch(0, changes, sync, messages=1))


def crash(path):
    """A copy of the files, as `kill -9` would leave them."""
    copy = path.parent.with_name("crashed")
    shutil.rmtree(copy, ignore_errors=True)
    return shutil.copytree(path.parent, copy) / path.name


def contents(path):
    with closing(Database(path)) as restarted:
        return dict(restarted.scan("key/")), restarted.salvages


def log_files(path):
    return [file for suffix in SUFFIXES if (file := Path(f"{path}{suffix}")).exists()]


def overwrite(path, text, new):
    for file in log_files(path):
        file.write_bytes(file.read_bytes().replace(text, new))


class PowerCuts:
    """Cuts the power, in a copy, before every sync and after every fold.

    A cut keeps any of the sectors that were written to the log since its last sync, and SQLite as of any fold
    since its last synced one. A restart must find what some commit left, from the last synced commit on.
    """

    def __init__(self, path, random, monkeypatch):
        self.path, self.random, self.count = path, random, 0
        self.allowed = [{}]
        self._synced_logs, self._folds, self._restarting = {}, [self._sqlite()], False
        fold = Writer.fold

        def watched_fold(writer, changes, end, sync):
            fold(writer, changes, end, sync)
            if not self._restarting:
                self._folds = [*([] if sync else self._folds), self._sqlite()]
                self._cut()

        monkeypatch.setattr(Writer, "fold", watched_fold)
        monkeypatch.setattr(os, "fdatasync", self._sync)

    def _sqlite(self):
        with closing(sqlite3.connect(self.path)) as connection:
            return connection.serialize()

    def _sync(self, file):
        if (log := Path(file.name)) in log_files(self.path):
            self._cut()
            self._synced_logs[log] = log.read_bytes()

    def _cut(self):
        copy = self.path.parent.with_name("cut") / self.path.name
        shutil.rmtree(copy.parent, ignore_errors=True)
        copy.parent.mkdir()
        copy.write_bytes(self.random.choice(self._folds))
        shutil.copy(f"{self.path}-last", copy.parent)
        for log in log_files(self.path):
            old, new = self._synced_logs.get(log, b""), log.read_bytes()
            versions = [new] * self.random.choice([0, 1, 10]) + [old.ljust(len(new), b"\0")]
            sectors = (self.random.choice(versions)[at : at + SECTOR] for at in range(0, len(new), SECTOR))
            (copy.parent / log.name).write_bytes(b"".join(sectors))
        self._restarting, self.count = True, self.count + 1
        stored, salvages = contents(copy)
        self._restarting = False
        assert stored in self.allowed and not salvages


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(1, 30))])
def test_a_power_cut_at_any_sync_or_fold_keeps_every_synced_commit(path, database, monkeypatch, seed):
    monkeypatch.setattr(database_module, "MAX_LOG_BYTES", 900_000)
    random, model = Random(seed), {}
    cuts = PowerCuts(path, random, monkeypatch)
    for number in range(120):
        sizes = random.choice([[10, 300], [10, 30_000, 60_000]])
        keys = [f"key/{random.randrange(random.choice([3, 40]))}" for _ in range(4)]
        changes = {key: random.choice([None, *map(random.randbytes, sizes)]) for key in keys}
        model = {key: value for key, value in (model | changes).items() if value is not None}
        cuts.allowed.append(model)
        commit(database, changes, sync := random.random() < 0.3)
        if sync:
            cuts.allowed = [model]
        database.fold_oldest()
        if number == 100:
            database.fold()
    assert cuts.count > 40
    monkeypatch.undo()


def test_rows_after_a_half_written_commit_are_not_replayed_after_the_next_crash(path, database):
    commit(database, {"key/a": b"synced"})
    commit(database, {"key/a": b"not kept"}, sync=False)
    commit(database, {"key/b": b"after the gap"}, sync=False)
    overwrite(cut := crash(path), b"not kept", bytes(8))
    with closing(Database(cut)) as restarted:
        commit(restarted, {"key/a": b"replaced"})
        again = shutil.copytree(cut.parent, path.parent.with_name("again")) / path.name
    assert contents(again) == ({"key/a": b"replaced"}, 0)


def test_the_rows_of_a_failed_commit_are_not_replayed(path, database, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    commit(database, {"key/a": b"first"})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(os, "fdatasync", fail)
        commit(database, {"key/a": bytes(20_000), "key/b": b"failed"})
    commit(database, {"key/a": b"x" * 20_000})
    assert contents(crash(path)) == ({"key/a": b"x" * 20_000}, 0)


def test_a_later_row_shows_that_a_damaged_one_was_synced_though_the_note_is_lost(path, database):
    for name in "abc":
        commit(database, {f"key/{name}": f"value {name}".encode()})
    overwrite(cut := crash(path), b"value b", b"value B")
    Path(f"{cut}-last").unlink()
    assert contents(cut) == ({"key/a": b"value a", "key/c": b"value c"}, 1)


def test_a_payload_cannot_pass_for_a_row(path, database):
    (entries,) = rows.split({"key/forged": b"value"})
    forged = b"".join(rows.encode_row(rows.new_marker(), Position(2, 2), 1, True, entries))
    commit(database, {"key/a": b"first"})
    commit(database, {"key/b": forged})
    _, second = read_rows(cut := crash(path))
    with log_files(cut)[0].open("r+b") as file:
        file.seek(second.start)
        file.write(b"\0")
    assert contents(cut) == ({"key/a": b"first"}, 1)


def test_small_commits_write_over_room_that_the_file_already_has(path, database):
    sizes = set()
    for number in range(100):
        commit(database, {"busy": bytes(700), f"key/{number}": bytes(300)})
        sizes.add(log_files(path)[0].stat().st_size)
    assert len(sizes) <= 2


def test_the_files_take_turns_and_a_stop_leaves_none(path, database):
    for number in range(400):
        commit(database, {"key/a": b"%100000d" % number}, sync=False)
    assert sum(file.stat().st_size for file in log_files(path)) < 2.1 * database_module.MAX_LOG_BYTES
    assert contents(crash(path)) == ({"key/a": b"%100000d" % 399}, 0)
    database.close()
    assert not log_files(path)


@pytest.mark.parametrize("how", ["a flipped bit", "a deleted file"])
def test_the_background_check_finds_damage_to_the_log_and_nothing_is_lost(path, database, monkeypatch, how):
    monkeypatch.setattr("wakepost_gateway.store.disk.check.REST_FACTOR", 0)
    expected = {f"key/{number}": b"%50000d." % number for number in range(40)}
    for key, value in expected.items():
        commit(database, {key: value})
    if how == "a flipped bit":
        overwrite(path, b" 35.", b" 34.")
    else:
        log_files(path)[0].unlink()
    assert any(database.maintain() and database.salvages for _ in range(20))
    assert contents(crash(path)) == (expected, 0)


def test_a_snapshot_is_whole_though_the_log_is_written_over_as_it_is_copied(path, database, monkeypatch):
    def copy_late(*files):
        monkeypatch.undo()
        for _ in range(250):
            commit(database, {"key/busy": bytes(100_000)}, sync=False)
        commit(database, {"key/busy": b"last"})
        shutil.copyfile(*files)

    commit(database, {"key/a": b"first"})
    monkeypatch.setattr(snapshot, "copyfile", copy_late)
    snapshot.write_snapshot(path, copy := path.parent.with_name("snapshot.db"))
    alone = copy.rename(copy.with_name("alone.db"))
    assert contents(alone) == ({"key/a": b"first", "key/busy": b"last"}, 0)
