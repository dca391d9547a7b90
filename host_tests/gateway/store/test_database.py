"""The database behaves as a dictionary that outlasts its process."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

from wakepost_gateway.store.database import FOLD_DISK_BYTES, Database
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.disk.check import check
from wakepost_gateway.store.journal import Batch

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


def load(connection):
    """The changes and the position that a restart would find."""
    stored = dict(schema.read_records(connection, b"", b"\xff", 10**9))
    return stored, schema.read_batches(connection, lambda changes, _: stored.update(changes))


def test_a_crash_after_any_small_commit_loses_nothing_and_revives_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("wakepost_gateway.store.database.FOLD_DISK_BYTES", 20_000)
    database, random, model = Database(path := tmp_path / "wakepost.db"), Random(0), {}
    with closing(database), closing(schema.connect(path, "ro")) as reader:
        for number in range(1, 301):
            values = [None, b"", random.randbytes(100), random.randbytes(random.choice([300, 300, 3000]))]
            changes = {f"key/{random.randrange(30)}": random.choice(values) for _ in range(3)}
            database.commit(Batch(number, changes, False, messages=1))
            model |= changes
            stored, position = load(reader)
            assert position == (number, number)
            assert all(stored.get(key) == value for key, value in model.items())


def test_small_commits_that_replace_each_other_take_few_new_pages(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        before = query(path, "PRAGMA page_count")
        for number in range(100):
            database.commit(Batch(number, {"busy": bytes(700), f"key/{number}": bytes(300)}, False))
        assert query(path, "PRAGMA page_count") - before <= 13  # As separate rows, they would take 34.


def test_a_record_that_keeps_changing_is_not_written_by_any_fold(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        database.commit(Batch(0, {"once": b"value"}, False))
        for number in range(150):
            database.commit(Batch(number, {f"busy/{key}": bytes(1000) for key in range(100)}, False))
        assert query(path, "SELECT group_concat(key) FROM records WHERE key != 'position'") == "once"
        assert query(path, "SELECT total(length(changes)) FROM batches") < 1.1 * FOLD_DISK_BYTES


def test_large_values_are_written_only_once(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        for number in range(3):
            database.commit(Batch(number, {f"{number}/{key}": bytes(100_000) for key in range(5)}, False))
            assert query(path, "SELECT count(*) FROM batches") == 0
        database.commit(Batch(3, {"2/0": None, "2/1": b"small"}, False))
        assert [database.get(f"2/{key}") for key in range(3)] == [None, b"small", bytes(100_000)]


def test_the_background_check_reaches_a_damaged_batch_far_from_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr("wakepost_gateway.store.disk.check.REST_FACTOR", 0)
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        for number in range(1, 41):
            database.commit(Batch(number, {f"key/{number}": bytes(50_000)}, False))
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE batches SET changes = zeroblob(9) WHERE number = 35")
        for _ in range(5):
            database.maintain()
        assert database.salvages == 1 and database.get("key/35") == bytes(50_000)


def test_a_fold_during_a_check_is_not_taken_for_damage(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        database.commit(Batch(1, {"before": b"value"}, False))

        def fold_meanwhile(statement):
            if "FROM batches" in statement:
                database.fold()
                database.commit(Batch(2, {"after": b"value"}, False))

        with closing(schema.connect(path, "ro")) as reader:
            reader.set_trace_callback(fold_meanwhile)
            assert check(reader).number == 1
        assert database.get("after") == b"value"


def test_the_steps_of_the_background_check_do_not_each_copy_the_log_to_the_file(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        database.commit(Batch(1, {"key": b"first value"}, True))
        database.maintain()
        database.commit(Batch(2, {"key": b"second value"}, True))
        database.maintain()
        content = path.read_bytes()
        assert b"first value" in content and b"second value" not in content


def test_a_higher_limit_puts_off_folding(tmp_path):
    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        database.unfolded_limit = 2 * FOLD_DISK_BYTES
        for number in range(120):
            database.commit(Batch(number, {f"key/{number}": bytes(90_000)}, False))
        assert query(path, "SELECT count(*) FROM records") == 0
