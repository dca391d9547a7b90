"""The limits on the length and size of one subscriber's queue."""

from wakepost_gateway.broker.queues.drops import Drops
from wakepost_gateway.broker.routing.subscriber import Subscriber
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.delivery.queue import DELIVERY_BYTES, Queue
from wakepost_gateway.mqtt import reasons


class QueueLimits:
    def __init__(self, limits: Limits, drops: Drops) -> None:
        self._drops = drops
        self._max_messages: int = limits.queue_messages
        self._max_disk_bytes = int(limits.queue_size)
        self.max_memory_bytes = int(limits.memory_queue_size)

    def admit(self, subscriber: Subscriber, queue: Queue) -> bool:
        """Returns whether one more message may be queued. If not, it counts that message as dropped."""
        if subscriber.durable:
            fits = queue.size < self._max_disk_bytes
        else:
            fits = queue.size + DELIVERY_BYTES * queue.length < self.max_memory_bytes
        if fits and queue.length < self._max_messages:
            return True
        self._drops.count(subscriber.client_id, reasons.QUOTA_EXCEEDED)
        return False
