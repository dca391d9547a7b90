"""Long jobs that run a slice at a time, so that connections are served in between."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.timers import Timers

PAUSE_S: Final = 0.005


class SlicedJob:
    """Calls `run_slice`, which does a bounded amount of work, every `pause_s` for as long as it returns True."""

    def __init__(
        self, timers: Timers, clock: Clock, run_slice: Callable[[], bool], pause_s: float = PAUSE_S
    ) -> None:
        self._clock = clock
        self._run_slice = run_slice
        self._pause_s = pause_s
        self._timer = timers.new(self.run_now)

    def run_now(self) -> None:
        """Runs one slice before returning, and the rest in later turns."""
        if self._run_slice():
            self._timer.set(self._clock.now + self._pause_s)

    def run_soon(self) -> None:
        """Runs the next slice at the end of this turn."""
        self.run_by(self._clock.now)

    def run_by(self, at: float) -> None:
        """Runs the next slice at the time `at`, unless one is due earlier."""
        if at < self._timer.due_at:
            self._timer.set(at)
