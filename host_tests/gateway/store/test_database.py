"""The database behaves as a dictionary that outlasts its process."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from threading import Event

from hypothesis import given, settings
from hypothesis import strategies as st

from host_tests.support.programs.processes import eventually
from wakepost_gateway.store.database import MAX_LOG_BYTES, Database
from wakepost_gateway.store.disk.writer import Writer
from wakepost_gateway.store.journal import Batch
from wakepost_gateway.store.maintenance import Maintenance

KEYS = ["a", "a/", "a/1", "a/1/2", "a/ñ", "a/𪛔", "a0", "b/'%_"]
VALUES = st.sampled_from([None, b"", b"\0", b"value", bytes(100_000)])
STEPS = st.sampled_from(["fold", "reopen"]) | st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4)


@given(st.lists(STEPS, max_size=15))
@settings(max_examples=40)
def test_reads_see_the_last_commit_through_folds_and_restarts(steps):
    with TemporaryDirectory() as folder:
        path, model = Path(folder, "wakepost.db"), {}
        database = Database(path)
        for number, step in enumerate(steps):
            if step == "fold":
                database.fold()
            elif step == "reopen":
                database.close()
                database = Database(path)
            else:
                database.commit(Batch(number, step, False))
                model |= step
            assert [database.get(key) for key in KEYS] == [model.get(key) for key in KEYS]
            present = [(key, value) for key, value in model.items() if value is not None and key[:2] == "a/"]
            assert sorted(database.scan("a/")) == sorted(present)
        database.close()


def query(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchone()[0]


def test_a_crash_between_two_folds_loses_nothing_and_revives_nothing(tmp_path):
    (live := tmp_path / "live").mkdir()
    random, model = Random(0), {}
    with closing(Database(live / "wakepost.db")) as database:
        for number in range(1, 121):
            large = number == 70
            values = [None, b"", random.randbytes(5000), random.randbytes(50_000 if large else 3000)]
            changes = {f"key/{random.randrange(3000)}": random.choice(values) for _ in range(100)}
            database.commit(Batch(number, changes, False))
            model |= changes
            if number % 40 == 0:
                assert {key: database.get(key) for key in model} == model
                assert all(database.size(key) == len(value or b"") for key, value in model.items())
                crashed = shutil.copytree(live, tmp_path / str(number))
                with closing(Database(crashed / "wakepost.db")) as restarted:
                    assert dict(restarted.scan("key/")) == {k: v for k, v in model.items() if v is not None}
                    assert not restarted.salvages


def test_a_record_that_keeps_changing_is_not_written_by_any_fold(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        database.commit(Batch(0, {"once": b"value"}, False))
        for number in range(150):
            database.commit(Batch(number, {f"busy/{key}": bytes(1000) for key in range(100)}, False))
        assert query(path, "SELECT group_concat(key) FROM records WHERE key != 'position'") == "once"


def test_a_higher_limit_puts_off_folding(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        database.unfolded_limit = 2 * MAX_LOG_BYTES
        for number in range(120):
            database.commit(Batch(number, {f"key/{number}": bytes(90_000)}, False))
        assert not database.is_fold_due and query(path, "SELECT count(*) FROM records") == 0


def test_many_deletions_make_folds_due_and_no_commit_waits_for_them(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        for number in range(30):
            database.commit(Batch(number, {f"{number}/{key}": bytes(1000) for key in range(100)}, False))
        database.commit(Batch(30, dict.fromkeys(f"folded/{key}" for key in range(2000)), False))
        database.commit(Batch(31, {"reading": b"1"}, False))
        assert query(path, "SELECT count(*) FROM records") == 0
        while database.fold_oldest():
            pass
        assert query(path, "SELECT count(*) FROM records") > 3000


def test_a_commit_during_a_fold_does_not_wait_for_it_and_keeps_its_value(tmp_path, monkeypatch):
    folding, may_end, fold, bugs = Event(), Event(), Writer.fold, []

    def slow_fold(*arguments, **options):
        folding.set()
        assert may_end.wait(30)
        fold(*arguments, **options)

    monkeypatch.setattr(Writer, "fold", slow_fold)
    with closing(Database(tmp_path / "wakepost.db")) as database:
        maintenance = Maintenance(database, lambda: None, bugs.append)
        database.commit(Batch(1, {"key": b"old"} | dict.fromkeys(f"folded/{n}" for n in range(2000)), True))
        maintenance.after_commit()
        assert folding.wait(30)
        database.commit(Batch(2, {"key": b"new"}, True))
        may_end.set()
        eventually(lambda: not database.is_fold_due)
        maintenance.stop()
        assert (database.get("key"), bugs) == (b"new", [])
        crashed = shutil.copytree(tmp_path, tmp_path / "crashed")
    with closing(Database(crashed / "wakepost.db")) as restarted:
        assert restarted.get("key") == b"new"
