"""Keeps the garbage collector's pauses short, however many devices there are.

A collection holds up every client, for as long as it takes to scan its objects. So once many objects have survived
one, they are frozen, which hides them from later collections. A frozen object is still freed when nothing refers to
it, but not if it is part of a reference cycle. Connections and sessions therefore break their cycles as they end. In
case others pile up, everything is collected if the heap grows well beyond what the memory budget accounts for.
"""

import gc
import sys

from wakepost_gateway.runtime.memory import MemoryBudget

MAX_SCANNED_OBJECTS = 20_000  # Scanning these takes a few milliseconds.
CHECK_EVERY_S = 0.2
# Python allocates at most about one block for this much of what the budget counts.
BUDGET_BYTES_PER_BLOCK = 50
MAX_UNEXPLAINED_BLOCKS = 500_000  # About 30 MB.


class GarbageCollection:
    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory
        self._check_at = 0.0
        self._has_frozen_more = False  # Since the last check.
        self._collect_all_above = self._next_limit()

    def start(self) -> None:
        """Call this once start-up is over. All that was loaded is frozen at once."""
        gc.freeze()
        gc.set_threshold(MAX_SCANNED_OBJECTS)
        gc.callbacks.append(self._on_collection)
        gc.enable()

    def on_turn(self, now: float) -> None:
        """Objects are replaced only in turns, so checking then needs no timer that would wake an idle gateway."""
        if now >= self._check_at:
            self._check_at = now + CHECK_EVERY_S
            self._check()

    def _check(self) -> None:
        """Python collects only as objects grow in number, so it misses new ones that have replaced frozen ones."""
        if len(gc.get_objects()) > MAX_SCANNED_OBJECTS:
            gc.collect()
        if self._has_frozen_more and self._unexplained_blocks() > self._collect_all_above:
            gc.unfreeze()
            gc.collect()
            self._collect_all_above = self._next_limit()
        self._has_frozen_more = False

    def _on_collection(self, phase: str, details: dict[str, int]) -> None:
        if phase == "stop" and len(gc.get_objects()) > MAX_SCANNED_OBJECTS // 2:
            gc.freeze()
            self._has_frozen_more = True

    def _next_limit(self) -> int:
        return max(0, self._unexplained_blocks()) + MAX_UNEXPLAINED_BLOCKS

    def _unexplained_blocks(self) -> int:
        return sys.getallocatedblocks() - sum(self._memory.usage().values()) // BUDGET_BYTES_PER_BLOCK
