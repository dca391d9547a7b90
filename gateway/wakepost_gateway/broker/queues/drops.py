"""Counts and logs the messages and commands that were dropped instead of delivered."""

from typing import Final

from wakepost_gateway.broker.queues.full_queues import FullQueues
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.runtime.report_limiter import ReportLimiter
from wakepost_gateway.services import Services

REPORT_WINDOW_S: Final = 10

# A cause is an MQTT reason code, or a value beyond their range: `EXPIRED` or one of these.
SESSION_ENDED: Final = EXPIRED + 1
ALL_QUEUES_FULL: Final = EXPIRED + 2
CAUSES: Final = {
    reasons.QUOTA_EXCEEDED: "its queue is full",
    reasons.PACKET_TOO_LARGE: "over its Maximum Packet Size",
    EXPIRED: "expired",
    SESSION_ENDED: "its session ended",
    ALL_QUEUES_FULL: "the queues together fill limits.total_queue_size",
}


class Drops:
    def __init__(self, services: Services) -> None:
        self._events = services.events
        self.totals = dict.fromkeys(CAUSES, 0)
        self.full_queues = FullQueues(services)
        self._limiter: ReportLimiter[tuple[str, int]] = ReportLimiter(
            services.timers, services.clock, REPORT_WINDOW_S, self._log_sum
        )

    def count(self, client_id: str, cause: int, count: int = 1) -> None:
        """Logs a subscriber's first drop at once, and those that follow it as one sum."""
        self.totals[cause] += count
        if self._limiter.allow((client_id, cause), count):
            self._log(client_id, cause, "a message" if count == 1 else f"{count} messages")

    def count_command(self, device: str, cause: int) -> None:
        """Logs every dropped command separately. `cause` may also be a reason code that the device sent."""
        if cause in self.totals:
            self.totals[cause] += 1
        why = CAUSES.get(cause) or f"the device answered {reasons.describe(cause)}"
        self._events.emit("drop", f"dropped a command: {why}", device, _reason_code(cause))

    def _log_sum(self, key: tuple[str, int], count: int) -> None:
        client_id, cause = key
        self._log(client_id, cause, f"{count} more")

    def _log(self, client_id: str, cause: int, what: str) -> None:
        text = f"dropped {what} for this subscriber: {CAUSES[cause]}"
        self._events.emit("drop", text, client_id, _reason_code(cause))


def _reason_code(cause: int) -> int:
    return 0 if cause >= EXPIRED else cause
