"""Long-lived objects are hidden from the garbage collector, and still do not leak."""

import gc
import weakref

import pytest

from host_tests.support.gateway.rig import Rig, will_of
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.process import garbage
from wakepost_gateway.runtime.memory import MemoryBudget

MANY = 3 * garbage.MAX_SCANNED_OBJECTS


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def restored_collector():
    thresholds, callbacks = gc.get_threshold(), list(gc.callbacks)
    yield
    gc.callbacks[:] = callbacks
    gc.set_threshold(*thresholds)
    gc.unfreeze()


def started(memory):
    """Returns a gateway whose turns drive the collection."""
    rig, collection = Rig(), garbage.GarbageCollection(memory)
    collection.start()
    rig.core.turn_listeners.append(collection.on_turn)
    return rig


def test_few_objects_are_left_to_scan_as_they_grow_in_number_or_are_replaced():
    rig = started(MemoryBudget())
    kept = [[] for _ in range(MANY)]
    assert len(gc.get_objects()) <= 1.5 * garbage.MAX_SCANNED_OBJECTS
    for index in range(MANY):
        kept[index] = [index]
    rig.core.begin_turn()
    assert len(gc.get_objects()) <= garbage.MAX_SCANNED_OBJECTS


@pytest.mark.parametrize("is_budgeted", [False, True])
def test_frozen_cycles_are_collected_only_once_the_heap_outgrows_the_budget(monkeypatch, is_budgeted):
    monkeypatch.setattr(garbage, "MAX_UNEXPLAINED_BLOCKS", MANY // 2)
    rig = started(memory := MemoryBudget())
    cycles = [Cycle() for _ in range(MANY)]
    first = weakref.ref(cycles[0])
    memory.sessions = 200 * MANY * is_budgeted
    del cycles
    rig.core.begin_turn()
    assert (first() is not None) == is_budgeted


def test_a_session_that_has_ended_is_freed_without_the_collector():
    rig = Rig()
    gc.freeze()
    gc.set_threshold(0)
    for number in range(10):
        client = rig.connect(f"{number}", expiry_s=number % 2 * 60, will=will_of("gone", b"!"))
        client.subscribe("a/#")
        client.subscribe("$share/group/b")
        rig.publish("a/b", b"1")
        client.drop()
    del client
    rig.wait(100)
    alive = {each.client_id for each in gc.get_objects() if isinstance(each, Session)}
    assert alive <= rig.core.broker.sessions.by_client.keys()
