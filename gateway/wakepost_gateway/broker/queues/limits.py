"""The limits on the length and size of one subscriber's queue, and on the size of all queues on disk."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.broker.queues.drops import ALL_QUEUES_FULL, Drops
from wakepost_gateway.broker.queues.full_queues import WARNING_PERCENT
from wakepost_gateway.broker.routing.subscriber import Subscriber
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.delivery.log import Log
from wakepost_gateway.delivery.queue import DELIVERY_BYTES, Queue
from wakepost_gateway.mqtt import reasons

# Past this much of `limits.total_queue_size`, only short queues may grow, so the longest are the first to drop.
LONG_QUEUES_PERCENT: Final = 90
# A queue is short if it is under this fraction of the limit: 1 MB by default.
SHORT_QUEUE_DIVISOR: Final = 2000


class QueueLimits:
    def __init__(self, log: Log, limits: Limits, drops: Drops) -> None:
        self._log = log
        self._drops = drops
        self._max_messages: int = limits.queue_messages
        self._max_disk_bytes = int(limits.queue_size)
        self._warning_messages = self._max_messages * WARNING_PERCENT // 100
        self._warning_bytes = self._max_disk_bytes * WARNING_PERCENT // 100
        self.max_memory_bytes = int(limits.memory_queue_size)
        self._max_total_bytes = int(limits.total_queue_size)
        self._long_queues_bytes = self._max_total_bytes * LONG_QUEUES_PERCENT // 100
        # The bridge's part of the log, which has its own limit.
        self.spool_bytes: Callable[[], int] | None = None

    @property
    def total_bytes(self) -> int:
        """The size of all subscribers' queues on disk. A message that several of them hold counts once."""
        return max(0, self._log.size - (0 if self.spool_bytes is None else self.spool_bytes()))

    def admit(self, subscriber: Subscriber, queue: Queue) -> bool:
        """Returns whether one more message may be queued. If not, it counts that message as dropped."""
        length = queue.length
        if subscriber.durable:
            fits = queue.size < self._max_disk_bytes
            if queue.size >= self._warning_bytes or length >= self._warning_messages:
                self._drops.full_queues.on_nearly_full(subscriber.client_id, queue)
        else:
            fits = queue.size + DELIVERY_BYTES * length < self.max_memory_bytes
        if not fits or length >= self._max_messages:
            self._drop(subscriber, reasons.QUOTA_EXCEEDED)
            return False
        if self._log.size >= self._long_queues_bytes and not self._fits_total(subscriber, queue):
            self._drop(subscriber, ALL_QUEUES_FULL)
            return False
        return True

    def _drop(self, subscriber: Subscriber, cause: int) -> None:
        self._drops.count(subscriber.client_id, cause)
        if subscriber.durable:
            self._drops.full_queues.on_dropped(subscriber.client_id)

    def _fits_total(self, subscriber: Subscriber, queue: Queue) -> bool:
        if subscriber.ready or not (subscriber.durable or self._log.memory.messages_tight):
            return True  # The message will be on disk only briefly, or not at all.
        is_short = queue.size < self._max_total_bytes // SHORT_QUEUE_DIVISOR
        return self.total_bytes < (self._max_total_bytes if is_short else self._long_queues_bytes)
