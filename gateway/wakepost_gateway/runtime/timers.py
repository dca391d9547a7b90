"""Deadlines on the gateway's clock. The host arms one real timer, for the earliest."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Final

from wakepost_gateway.mqtt.packets import NEVER

SLACK_S: Final = 1e-6  # Allows for rounding when a deadline is converted to the host's clock and back.
UNSORTED_TIMERS: Final = 1024
COMPACTED_AT_ONCE: Final = 4 * UNSORTED_TIMERS


class Timers:
    """A heap of timers, by deadline. Stale entries stay in it until they come due or it is compacted.

    New timers enter the heap only when one of them is due, or they are many. Most belong to a connection that has
    closed by then.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._old_heap: list[tuple[float, int, Timer]] = []  # The entries that a compaction has yet to move.
        self._serial = 0  # Breaks ties, so that equal deadlines fire in the order in which they were set.
        self._compact_above = 1024
        self._unsorted: dict[Timer, None] = {}  # In the order in which they were set.
        self._unsorted_at = NEVER  # None of those is due before this.

    @property
    def next_at(self) -> float:
        """Nothing is due before this."""
        heap = self._next_heap()
        return min(heap[0][0], self._unsorted_at) if heap else self._unsorted_at

    def new(self, action: Callable[[], object]) -> "Timer":
        return Timer(self, action)

    def run(self, now: float) -> None:
        while self.next_at <= now + SLACK_S:
            if self._unsorted_at <= now + SLACK_S:
                self._sort()
                continue
            entry: tuple[float, int, Timer] = heappop(self._next_heap())
            at, _, timer = entry
            if at == timer.queued_at:
                timer.fire(now)

    def enqueue(self, timer: "Timer") -> None:
        timer.queued_at = timer.due_at
        self._unsorted[timer] = None
        self._unsorted_at = min(self._unsorted_at, timer.due_at)
        if len(self._unsorted) > UNSORTED_TIMERS:
            self._sort()

    def forget(self, timer: "Timer") -> None:
        if timer in self._unsorted:
            del self._unsorted[timer]
            timer.queued_at = NEVER

    def _next_heap(self) -> "list[tuple[float, int, Timer]]":
        old = self._old_heap
        return old if old and (not self._heap or old[0] < self._heap[0]) else self._heap

    def _sort(self) -> None:
        for timer in self._unsorted:
            self._serial += 1
            heappush(self._heap, (timer.queued_at, self._serial, timer))
        self._unsorted, self._unsorted_at = {}, NEVER
        if len(self._heap) > self._compact_above and not self._old_heap:
            self._heap, self._old_heap = [], self._heap
        if self._old_heap:
            self._compact_some()

    def _compact_some(self) -> None:
        """Moves entries to the new heap, but drops those of timers that were cancelled or queued again.

        It takes them from the end, which leaves the rest a heap.
        """
        for _ in range(min(COMPACTED_AT_ONCE, len(self._old_heap))):
            entry = self._old_heap.pop()
            at, timer = entry[0], entry[2]
            if timer.due_at == NEVER:
                timer.queued_at = NEVER
            elif at == timer.queued_at:
                heappush(self._heap, entry)
        self._compact_above = 2 * len(self._heap) + 1024


class Timer:
    """Calls its action once at the time set. Postponing or cancelling it is cheap: neither changes the heap."""

    def __init__(self, timers: Timers, action: Callable[[], object]) -> None:
        self._timers = timers
        self._action: Callable[[], object] | None = action
        self.due_at = NEVER
        self.queued_at = NEVER  # The time of its entry in the heap, which may be before `due_at`.

    def set(self, at: float) -> None:
        self.due_at = at
        if at < self.queued_at:
            self._timers.enqueue(self)

    def cancel(self) -> None:
        self.due_at = NEVER

    def discard(self) -> None:
        """Cancels permanently, and drops the action so that a stale heap entry does not keep its owner in memory."""
        self.cancel()
        self._action = None
        self._timers.forget(self)

    def fire(self, now: float) -> None:
        """Handles its heap entry: runs the action or, if the timer was postponed, queues it again."""
        self.queued_at = NEVER
        if self.due_at > now + SLACK_S:
            self.set(self.due_at)
        elif self._action is not None:
            self.cancel()
            self._action()
