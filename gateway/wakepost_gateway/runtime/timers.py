"""Deadlines on the gateway's clock. The host arms one real timer, for the earliest."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Final

from wakepost_gateway.mqtt.packets import NEVER

SLACK_S: Final = 1e-6  # A deadline that went to the host's clock and back may have been rounded.


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._serial = 0
        self._sweep_at = 1024

    @property
    def next_at(self) -> float:
        """Nothing is due before this."""
        return self._heap[0][0] if self._heap else NEVER

    def new(self, action: Callable[[], object]) -> "Timer":
        return Timer(self, action)

    def run(self, now: float) -> None:
        while self.next_at <= now + SLACK_S:
            entry: tuple[float, int, Timer] = heappop(self._heap)
            at, _, timer = entry
            if at == timer.queued_at:
                timer.ring(now)

    def queue(self, timer: "Timer") -> None:
        timer.queued_at = timer.due_at
        self._serial += 1
        heappush(self._heap, (timer.due_at, self._serial, timer))
        if len(self._heap) > self._sweep_at:
            self._sweep()

    def _sweep(self) -> None:
        for _, _, timer in self._heap:
            if timer.due_at == NEVER:
                timer.queued_at = NEVER
        self._heap = [entry for entry in self._heap if entry[0] == entry[2].queued_at]
        heapify(self._heap)
        self._sweep_at = 2 * len(self._heap) + 1024


class Timer:
    """Putting a timer off or cancelling it leaves the heap alone, so both cost next to nothing."""

    def __init__(self, timers: Timers, action: Callable[[], object]) -> None:
        self._timers = timers
        self._action: Callable[[], object] | None = action
        self.due_at = NEVER
        self.queued_at = NEVER

    def set(self, at: float) -> None:
        self.due_at = at
        if at < self.queued_at:
            self._timers.queue(self)

    def cancel(self) -> None:
        self.due_at = NEVER

    def discard(self) -> None:
        """Cancels for good, and lets go of the action's owner."""
        self.cancel()
        self._action = None

    def ring(self, now: float) -> None:
        self.queued_at = NEVER
        if self.due_at > now + SLACK_S:
            self.set(self.due_at)
        elif self._action is not None:
            self.cancel()
            self._action()
