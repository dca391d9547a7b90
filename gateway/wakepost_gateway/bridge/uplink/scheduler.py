"""Which lane goes next: by priority, but starving none, and pausing one that the cloud is too busy for."""

from collections import Counter

from wakepost_gateway.bridge.spool.spool import PRIORITIES, TypeQueue
from wakepost_gateway.services import Services

LEAD_BYTES = 16_000  # What a priority may send before those below it get a share.
SHARE = 4  # After that, its bytes for each one of theirs.
MAX_PAUSE_S = 60


class Scheduler:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._leads = [0] * len(PRIORITIES)
        self._served: Counter[str] = Counter()  # Bytes, among lanes that compete at one priority.
        self.refusals: Counter[str] = Counter()  # In a row, for each lane that has had to slow down.
        self.paused_until: dict[str, float] = {}

    def choose(self, ready: list[TypeQueue]) -> TypeQueue:
        if len(ready) == 1:
            return ready[0]
        ranks = sorted({lane.rank for lane in ready})
        rank = next((rank for rank in ranks if self._leads[rank] < LEAD_BYTES), ranks[-1])
        return min((lane for lane in ready if lane.rank == rank), key=lambda lane: self._served[lane.name])

    def served(self, lane: TypeQueue, size: int, ready: list[TypeQueue]) -> None:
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

    def slow_down(self, lane: TypeQueue, longest_s: float = MAX_PAUSE_S) -> None:
        """The lane pauses, for longer each time. Refusals of what was in flight together count as one."""
        now = self._services.clock.now
        if self.paused_until.get(lane.name, now) <= now:
            pause_s = min(2.0 ** min(self.refusals[lane.name], 16), longest_s)
            self.paused_until[lane.name] = now + pause_s * self._services.host.random.uniform(1, 1.25)
            self.refusals[lane.name] += 1

    def accepted(self, lane: TypeQueue) -> None:
        if lane.name in self.refusals and self.paused_until[lane.name] <= self._services.clock.now:
            self.refusals[lane.name] = 0
            if not lane.again:
                del self.refusals[lane.name], self.paused_until[lane.name]
