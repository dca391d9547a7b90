"""Raises problems for stored queues that are nearly full, and for the messages that full ones have dropped.

Refusing those messages instead would let one subscriber that never returns stop every publisher, and the cloud.
"""

from typing import Final

from wakepost_gateway.config.units import plural
from wakepost_gateway.delivery.queue import Queue
from wakepost_gateway.runtime.report_limiter import ReportLimiter
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

WARNING_PROBLEM: Final = "full-queues"
LOSS_PROBLEM: Final = "dropped-messages"
WARNING_PERCENT: Final = 80  # Of a queue's limit. The warning ends when the queue has halved from there.
REVIEW_S: Final = 10
SHOWN_NAME_LENGTH: Final = 100


class FullQueues:
    def __init__(self, services: Services) -> None:
        self._problems, self._clock = services.problems, services.clock
        # By subscriber: its queue, and the size of that when it became nearly full.
        self._nearly_full: dict[str, tuple[Queue, int]] = {}
        self._review_job = SlicedJob(services.timers, services.clock, self._review, REVIEW_S)
        self._review_job.run_by(self._clock.now + REVIEW_S)  # For a warning from before a restart.
        self._last_dropped_for = ""
        self._limiter: ReportLimiter[str] = ReportLimiter(
            services.timers, services.clock, REVIEW_S, self._report_drops
        )

    def on_nearly_full(self, subscriber: str, queue: Queue) -> None:
        if subscriber not in self._nearly_full:
            self._nearly_full[subscriber] = queue, queue.size
            self._review_job.run_soon()

    def on_dropped(self, subscriber: str) -> None:
        self._last_dropped_for = subscriber[:SHOWN_NAME_LENGTH]
        if self._limiter.allow(LOSS_PROBLEM):
            self._report_drops(LOSS_PROBLEM, 1)

    def _review(self) -> bool:
        """Updates the warning, and returns whether it stands."""
        self._nearly_full = {
            name: (queue, size) for name, (queue, size) in self._nearly_full.items() if 2 * queue.size > size
        }
        if not self._nearly_full:
            self._problems.resolve(WARNING_PROBLEM)
            return False
        name, others = next(iter(self._nearly_full))[:SHOWN_NAME_LENGTH], len(self._nearly_full) - 1
        text = (
            f"The queue of the subscriber {name}{f' and of {others:,} more' if others else ''} is at least "
            f"{WARNING_PERCENT}% full, and a full queue drops new messages. Reconnect the subscriber, end its "
            "session, or raise limits.queue_messages and limits.queue_size"
        )
        self._problems.report(WARNING_PROBLEM, "warning", text)
        return True

    def _report_drops(self, key: str, count: int) -> None:
        self._problems.add(key, "critical", count, self._describe_drops)

    def _describe_drops(self, count: int) -> str:
        return (
            f"Full queues have dropped {plural(count, 'message')}, "
            f"most recently for the subscriber {self._last_dropped_for}"
        )
