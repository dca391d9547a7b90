"""Chooses which message type is sent next.

Higher priorities go first, but without starving the lower ones. Types of equal priority get equal bytes. A type is
paused when the cloud is too busy for its messages.
"""

from collections import Counter

from wakepost_gateway.bridge.spool.spool import PRIORITIES, TypeQueue
from wakepost_gateway.client.backoff import backoff_s
from wakepost_gateway.services import Services

MAX_LEAD_BYTES = 16_000  # A priority may send this much while lower ones wait.
PRIORITY_RATIO = 4  # After that, it sends this many bytes for each byte of theirs.
MAX_PAUSE_S = 60


class Scheduler:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._lead_bytes = [0] * len(PRIORITIES)  # By rank: how far that priority is ahead of the lower ones.
        self._sent_bytes: Counter[str] = Counter()  # By type, since several types began to compete.
        # For each type that is throttled: how many times in a row it has been paused, and when the pause ends.
        self.pauses: Counter[str] = Counter()
        self.paused_until: dict[str, float] = {}

    def choose(self, ready: list[TypeQueue]) -> TypeQueue:
        if len(ready) == 1:
            return ready[0]
        ranks = sorted({each.rank for each in ready})
        rank = next((rank for rank in ranks if self._lead_bytes[rank] < MAX_LEAD_BYTES), ranks[-1])
        return min(
            (each for each in ready if each.rank == rank), key=lambda each: self._sent_bytes[each.name]
        )

    def on_sent(self, chosen: TypeQueue, size: int, ready: list[TypeQueue]) -> None:
        """Records that `chosen`, one of the queues that were `ready`, has sent `size` bytes."""
        if len(ready) == 1:
            self._lead_bytes = [0] * len(PRIORITIES)
            self._sent_bytes.clear()
            return
        if any(other.rank > chosen.rank for other in ready):
            self._lead_bytes[chosen.rank] += size
        for rank in range(chosen.rank):
            self._lead_bytes[rank] = max(0, self._lead_bytes[rank] - PRIORITY_RATIO * size)
        self._sent_bytes[chosen.name] += size
        # Limit how far a type can fall behind, or one that was idle would shut out the others while it caught up.
        floor = self._sent_bytes[chosen.name] - MAX_LEAD_BYTES - size
        for other in ready:
            self._sent_bytes[other.name] = max(self._sent_bytes[other.name], floor)

    def throttle(self, type_queue: TypeQueue, longest_s: float = MAX_PAUSE_S) -> None:
        """Pauses a type, for twice as long each time. A call during a pause does nothing."""
        name, now = type_queue.name, self._services.clock.now
        if self.paused_until.get(name, now) <= now:
            pause_s = backoff_s(1, self.pauses[name], longest_s)
            self.paused_until[name] = now + pause_s * self._services.host.random.uniform(1, 1.25)
            self.pauses[name] += 1

    def resume(self, type_queue: TypeQueue) -> None:
        """Ends a type's pause now."""
        if type_queue.name in self.pauses:
            self.paused_until[type_queue.name] = self._services.clock.now

    def relax(self, type_queue: TypeQueue) -> None:
        """Resets a type's backoff after a final answer from the cloud. Once it has no retries left, throttling ends."""
        name = type_queue.name
        if name in self.pauses and self.paused_until[name] <= self._services.clock.now:
            self.pauses[name] = 0
            if not type_queue.retries:
                del self.pauses[name], self.paused_until[name]
