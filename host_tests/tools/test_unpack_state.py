"""Damage to the state of `unpack` never stops it, and never makes it drop a new pack."""

from contextlib import closing
from random import Random

from wakepost_tools.unpack.state import State


def test_a_damaged_page_costs_some_ids_and_the_state_goes_on(tmp_path, caplog):
    random = Random(0)
    ids = [random.randbytes(8) for _ in range(600)]
    with closing(State(tmp_path)) as state:
        state.mark_seen(ids)
    path = tmp_path / "seen-1.sqlite"
    intact, remembered = path.read_bytes(), []
    for start in range(0, len(intact), 4096):
        path.write_bytes(intact[:start] + bytes(4096) + intact[start + 4096 :])
        with closing(State(tmp_path)) as state:
            remembered.append(sum(map(state.has_seen, ids)))
            assert not state.has_seen(b"new pack")
            state.mark_seen([b"new pack"])
            assert state.has_seen(b"new pack")
    assert sorted(remembered)[len(remembered) // 2] == len(ids)
    assert "was damaged" in caplog.text
