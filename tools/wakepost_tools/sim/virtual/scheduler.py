"""Virtual time: a queue of timed actions, and tasks that sleep on it."""

import math
import types
from collections.abc import Callable, Coroutine, Generator
from heapq import heappop, heappush
from itertools import count
from typing import Any

EPOCH = 1_812_326_400.0  # Monday 7 June 2027, 00:00 UTC.


class Scheduler:
    """The `Runtime` of virtual time. Actions that are due at the same time run in the order in which they were
    added.
    """

    def __init__(self, epoch: float = EPOCH) -> None:
        self.epoch = epoch
        self.faults_enabled = True
        self.now = 0.0
        self.running: Task | None = None
        self._heap: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._serial = count()

    @property
    def next_at(self) -> float:
        """When the next action is due."""
        return self._heap[0][0] if self._heap else math.inf

    def at(self, when: float, action: Callable[..., object], *arguments: object) -> None:
        heappush(self._heap, (when if when > self.now else self.now, next(self._serial), action, arguments))

    def run(self, until: float) -> None:
        """Runs every action that is due by `until`, and moves the time there."""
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
    """Runs a coroutine on the scheduler. The coroutine sleeps by yielding a number of seconds."""

    __slots__ = ("_coroutine", "_scheduler", "_sleep_number")

    def __init__(self, scheduler: Scheduler, coroutine: Coroutine[float, None, None]) -> None:
        self._scheduler = scheduler
        self._coroutine = coroutine
        self._sleep_number = 0  # Lets `_resume` ignore the timer of a sleep that `wake` ended early.
        self.wake()

    def wake(self) -> None:
        """Ends the task's current sleep early."""
        self._resume(self._sleep_number)

    def close(self) -> None:
        self._coroutine.close()

    def _resume(self, sleep_number: int) -> None:
        if sleep_number == self._sleep_number:
            scheduler = self._scheduler
            scheduler.running = self
            self._sleep_number = sleep_number + 1
            try:
                seconds = self._coroutine.send(None)
            except StopIteration:
                return
            scheduler.at(scheduler.now + seconds, self._resume, sleep_number + 1)
