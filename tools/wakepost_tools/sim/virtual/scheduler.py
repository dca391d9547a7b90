"""Virtual time: a queue of timed actions, and tasks that sleep on it."""

import math
from collections.abc import Callable, Coroutine, Generator
from heapq import heappop, heappush
from typing import Any

EPOCH = 1_812_326_400.0  # Monday 7 June 2027, 00:00 UTC.
SOON_S = 15.0  # Longer than the firmware's timeout on Wi-Fi, which each read adds to the queue.

Action = tuple[float, int, Callable[..., object], tuple[Any, ...]]  # When, a serial number, and what to call.


class Scheduler:
    """The `Runtime` of virtual time. Actions that are due at the same time run in the order of their adding."""

    def __init__(self, epoch: float = EPOCH) -> None:
        self.epoch = epoch
        self.faults_enabled = True
        self.now = 0.0
        self.running: Task | None = None
        # Two heaps. Most actions are steps of a wake, and the first keeps them from passing every sleeping device.
        self._soon: list[Action] = []
        self._later: list[Action] = []
        self._serial = 0

    @property
    def next_at(self) -> float:
        """When the next action is due."""
        heap = self._next_heap()
        return heap[0][0] if heap else math.inf

    def at(self, when: float, action: Callable[..., object], *arguments: object) -> None:
        self._serial += 1
        heap = self._soon if when < self.now + SOON_S else self._later
        heappush(heap, (when if when > self.now else self.now, self._serial, action, arguments))

    def run(self, until: float) -> None:
        """Runs every action that is due by `until`, and moves the time there."""
        while (heap := self._next_heap()) and heap[0][0] <= until:
            self.now, _, action, arguments = heappop(heap)
            action(*arguments)
        self.now = until

    def sleep(self, seconds: float) -> "Sleep":
        return Sleep(seconds)

    async def blocking(self, read: Callable[[], bytes]) -> bytes:
        return read()

    def _next_heap(self) -> list[Action]:
        soon, later = self._soon, self._later
        if not soon or not later:
            return soon or later
        return soon if soon[0][0] < later[0][0] else later  # At equal times, `later` has the one added first.


class Sleep:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __await__(self) -> Generator[float, None, None]:
        yield self._seconds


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
