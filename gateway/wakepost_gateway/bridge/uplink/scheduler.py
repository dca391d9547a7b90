"""Which lane goes next: by priority, but starving none, and pausing one that the cloud is too busy for."""

from collections import Counter

from wakepost_gateway.bridge.spool.spool import PRIORITIES, Lane
from wakepost_gateway.services import Runtime

LEAD_BYTES = 16_000  # What a priority may send before those below it get a share.
SHARE = 4  # After that, its bytes for each one of theirs.
LONGEST_PAUSE_S = 60


class Scheduler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._leads = [0] * len(PRIORITIES)
        self._served: Counter[str] = Counter()  # Bytes, among lanes that compete at one priority.
        self.refusals: Counter[str] = Counter()  # In a row, for each lane that has had to slow down.
        self.paused_until: dict[str, float] = {}

    def choose(self, ready: list[Lane]) -> Lane:
        if len(ready) == 1:
            return ready[0]
        ranks = sorted({lane.rank for lane in ready})
        rank = next((rank for rank in ranks if self._leads[rank] < LEAD_BYTES), ranks[-1])
        return min((lane for lane in ready if lane.rank == rank), key=lambda lane: self._served[lane.name])

    def served(self, lane: Lane, size: int, ready: list[Lane]) -> None:
        if len(ready) == 1:
            self._leads = [0] * len(PRIORITIES)
            self._served.clear()
            return
        if any(other.rank > lane.rank for other in ready):
            self._leads[lane.rank] += size
        for rank in range(lane.rank):
            self._leads[rank] = max(0, self._leads[rank] - SHARE * size)
        self._served[lane.name] += size
        for other in ready:  # A lane that was idle has not saved up its turns.
            self._served[other.name] = max(
                self._served[other.name], self._served[lane.name] - LEAD_BYTES - size
            )

    def slow_down(self, lane: Lane, longest_s: float = LONGEST_PAUSE_S) -> None:
        """The lane pauses, for longer each time. Refusals of what was in flight together count as one."""
        now = self._runtime.clock.now
        if self.paused_until.get(lane.name, now) <= now:
            pause_s = min(2.0 ** min(self.refusals[lane.name], 16), longest_s)
            self.paused_until[lane.name] = now + pause_s * self._runtime.host.random.uniform(1, 1.25)
            self.refusals[lane.name] += 1

    def accepted(self, lane: Lane) -> None:
        if lane.name in self.refusals and self.paused_until[lane.name] <= self._runtime.clock.now:
            self.refusals[lane.name] = 0
            if not lane.again:
                del self.refusals[lane.name], self.paused_until[lane.name]
