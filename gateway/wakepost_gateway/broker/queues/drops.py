"""The limits on one subscriber's queue, and the count of what each subscriber did not get."""

from typing import Final

from wakepost_gateway.broker.routing.router import Subscriber
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.delivery.queue import Queue
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.services import Services

REPORT_EVERY_S: Final = 10
OBJECT_BYTES: Final = 200  # Roughly what a queued message costs in memory, beyond its own size.

SESSION_ENDED: Final = EXPIRED + 1
CAUSES: Final = {
    reasons.QUOTA_EXCEEDED: "its queue is full",
    reasons.PACKET_TOO_LARGE: "over its Maximum Packet Size",
    EXPIRED: "expired",
    SESSION_ENDED: "its session ended",
}


class QueueLimits:
    def __init__(self, services: Services, limits: Limits) -> None:
        self._services = services
        self._messages: int = limits.queue_messages
        self._disk_size = int(limits.queue_size)
        self.memory_size = int(limits.memory_queue_size)
        self.totals = dict.fromkeys(CAUSES, 0)
        self._unreported: dict[tuple[str, int], int] = {}
        self._timer = services.timers.new(self._report)

    def has_room(self, subscriber: Subscriber, queue: Queue) -> bool:
        """Whether one more message may be queued. If not, it is counted as lost."""
        if subscriber.durable:
            fits = queue.size < self._disk_size
        else:
            fits = queue.size + OBJECT_BYTES * queue.length < self.memory_size
        if fits and queue.length < self._messages:
            return True
        self.count(subscriber.client_id, reasons.QUOTA_EXCEEDED)
        return False

    def count(self, client_id: str, cause: int, count: int = 1) -> None:
        """A subscriber's first loss is reported at once, and those that follow it in sums."""
        self.totals[cause] += count
        if not self._unreported:
            self._timer.set(self._services.clock.now + REPORT_EVERY_S)
        if (client_id, cause) in self._unreported:
            self._unreported[client_id, cause] += count
        else:
            self._unreported[client_id, cause] = 0
            self._emit(client_id, cause, "a message" if count == 1 else f"{count} messages")

    def count_command(self, device: str, cause: int) -> None:
        """Each command that is lost is reported by itself."""
        if cause in self.totals:
            self.totals[cause] += 1
        why = CAUSES.get(cause) or f"the device answered {reasons.describe(cause)}"
        self._services.events.emit(
            "drop", f"dropped a command: {why}", device, 0 if cause == EXPIRED else cause
        )

    def _report(self) -> None:
        for (client_id, cause), count in self._unreported.items():
            if count:
                self._emit(client_id, cause, f"{count} more")
        self._unreported.clear()

    def _emit(self, client_id: str, cause: int, what: str) -> None:
        reason = 0 if cause >= EXPIRED else cause
        self._services.events.emit(
            "drop", f"dropped {what} for this subscriber: {CAUSES[cause]}", client_id, reason
        )
