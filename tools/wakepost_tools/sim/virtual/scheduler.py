"""Virtual time: a heap of things to do, and coroutines that wait on it."""

import types
from collections.abc import Callable, Coroutine, Generator
from heapq import heappop, heappush
from itertools import count
from typing import Any

EPOCH = 1_812_326_400.0  # Monday 7 June 2027, 00:00 UTC.


class Scheduler:
    """Whatever is due at one moment happens in the order in which it was asked for."""

    def __init__(self) -> None:
        self.epoch = EPOCH
        self.stormy = True
        self.now = 0.0
        self.running: Task | None = None
        self._heap: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._serial = count()

    def at(self, when: float, action: Callable[..., object], *arguments: object) -> None:
        heappush(self._heap, (when if when > self.now else self.now, next(self._serial), action, arguments))

    def run(self, until: float) -> None:
        heap = self._heap
        while heap and heap[0][0] <= until:
            self.now, _, action, arguments = heappop(heap)
            action(*arguments)
        self.now = until

    @types.coroutine
    def sleep(self, seconds: float) -> Generator[float, None, None]:
        yield seconds

    async def blocking(self, read: Callable[[], bytes]) -> bytes:
        return read()


class Task:
    __slots__ = ("_coroutine", "_nap", "_scheduler")

    def __init__(self, scheduler: Scheduler, coroutine: Coroutine[float, None, None]) -> None:
        self._scheduler = scheduler
        self._coroutine = coroutine
        self._nap = 0  # Which sleep this is, so that the alarm for one that was cut short wakes no other.
        self.wake()

    def wake(self) -> None:
        """Ends its sleep now."""
        self._resume(self._nap)

    def close(self) -> None:
        self._coroutine.close()

    def _resume(self, nap: int) -> None:
        if nap == self._nap:
            scheduler = self._scheduler
            scheduler.running = self
            self._nap = nap + 1
            try:
                seconds = self._coroutine.send(None)
            except StopIteration:
                return
            scheduler.at(scheduler.now + seconds, self._resume, nap + 1)
