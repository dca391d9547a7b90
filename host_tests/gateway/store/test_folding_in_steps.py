"""No one commit pays for folding all the batches."""

import sqlite3
from contextlib import closing

from wakepost_gateway.store.database import Database
from wakepost_gateway.store.journal import Batch


def test_after_many_deletions_a_commit_folds_little_and_maintenance_folds_the_rest(tmp_path):
    def rows():
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute("SELECT count(*) FROM batches").fetchone()[0]

    with closing(Database(path := tmp_path / "wakepost.db")) as database:
        for number in range(30):
            database.commit(Batch(number, {f"{number}/{key}": bytes(1000) for key in range(100)}, False))
        database.commit(Batch(30, dict.fromkeys(f"folded/{key}" for key in range(2000)), False))
        before = rows()
        database.commit(Batch(31, {"reading": b"1"}, False))
        assert 0.8 * before < rows() < before
        for _ in range(20):
            database.maintain()
        assert rows() <= 1 and database.get("0/0") == bytes(1000)
