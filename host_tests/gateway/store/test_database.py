"""The database behaves as a dictionary that outlasts its process."""

from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

from wakepost_gateway.store.database import Database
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
