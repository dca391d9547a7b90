"""Virtual time: a queue of timed actions, and tasks that sleep on it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Generator
from heapq import heappop, heappush
from typing import Final

from mypy_extensions import mypyc_attr

EPOCH: Final = 1_812_326_400.0  # Monday 7 June 2027, 00:00 UTC.
SOON_S: Final = 15.0  # Longer than the firmware's timeout on Wi-Fi, which each read adds to the queue.


class Action(ABC):
    """What the scheduler runs. The most frequent kinds have a subclass, which is cheaper than a `Call`."""

    @abstractmethod
    def run(self) -> None: ...


class Call(Action):
    def __init__(self, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        self._function, self._arguments = function, arguments

    def run(self) -> None:
        self._function(*self._arguments)


Entry = tuple[float, int, Action]  # When, a serial number, and what to run.


class Scheduler:
    """The `Runtime` of virtual time. Actions that are due at the same time run in the order of their adding."""

    def __init__(self, epoch: float = EPOCH) -> None:
        self.epoch = epoch
        self.faults_enabled = True
        self.now = 0.0
        self.running: Task | None = None
        # Two heaps. Most actions are steps of a wake, and the first keeps them from passing every sleeping device.
        self._soon: list[Entry] = []
        self._later: list[Entry] = []
        self._serial = 0

    @property
    def next_at(self) -> float:
        """When the next action is due."""
        heap = self._next_heap()
        return heap[0][0] if heap else math.inf

    def at(self, when: float, function: Callable[..., object], *arguments: object) -> None:
        self.add(when, Call(function, arguments))

    def add(self, when: float, action: Action) -> None:
        self._serial += 1
        heap = self._soon if when < self.now + SOON_S else self._later
        heappush(heap, (when if when > self.now else self.now, self._serial, action))

    def run(self, until: float) -> None:
        """Runs every action that is due by `until`, and moves the time there."""
        while (heap := self._next_heap()) and heap[0][0] <= until:
            entry: Entry = heappop(heap)
            self.now, _, action = entry
            action.run()
        self.now = until

    def sleep(self, seconds: float) -> "Sleep":
        return Sleep(seconds)

    async def blocking(self, read: Callable[[], bytes]) -> bytes:
        return read()

    def _next_heap(self) -> list[Entry]:
        soon, later = self._soon, self._later
        if not soon or not later:
            return soon or later
        return soon if soon[0][0] < later[0][0] else later  # At equal times, `later` has the one added first.


@mypyc_attr(acyclic=True, free_list_len=1)
class Sleep:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __await__(self) -> Generator[float, None, None]:
        yield self._seconds


class Task:
    """Runs a coroutine on the scheduler. The coroutine sleeps by yielding a number of seconds."""

    __slots__ = ("_coroutine", "_scheduler", "_send", "_sleep_number")

    def __init__(self, scheduler: Scheduler, coroutine: Coroutine[float, None, None]) -> None:
        self._scheduler = scheduler
        self._coroutine = coroutine
        self._send: Callable[[None], float] = coroutine.send
        self._sleep_number = 0  # Lets `resume` ignore the timer of a sleep that `wake` ended early.
        self.wake()

    def wake(self) -> None:
        """Ends the task's current sleep early."""
        self.resume(self._sleep_number)

    def close(self) -> None:
        self._coroutine.close()

    def resume(self, sleep_number: int) -> None:
        if sleep_number == self._sleep_number:
            scheduler = self._scheduler
            scheduler.running = self
            self._sleep_number = sleep_number + 1
            try:
                seconds = self._send(None)
            except StopIteration:
                return
            scheduler.add(scheduler.now + seconds, EndOfSleep(self, sleep_number + 1))


class EndOfSleep(Action):
    def __init__(self, task: Task, sleep_number: int) -> None:
        self._task, self._sleep_number = task, sleep_number

    def run(self) -> None:
        self._task.resume(self._sleep_number)
