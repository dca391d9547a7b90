"""The queue of a subscriber that has no stored session. It uses the disk only while memory is short."""

from mypy_extensions import i64

from wakepost_gateway.delivery.log import Log
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.runtime.memory import SMALL_BYTES


class OverflowQueue(Queue):
    """A queue in memory, within the memory budget. Deliveries that do not fit wait in a temporary queue on disk."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log
        self._memory = log.memory
        self._memory_bytes: i64 = 0
        # While there is an overflow, all new deliveries join it, to keep their order.
        self._overflow: Queue | None = None

    def discard(self) -> None:
        self._hold(-self._memory_bytes)
        if self._overflow is not None:
            self._overflow.discard()

    def _push(self, delivery: Delivery) -> None:
        size = delivery.memory_bytes
        if self._overflow is None and self._memory.messages_tight and self._memory_bytes + size > SMALL_BYTES:
            self._overflow = self._log.temporary_queue()
        if self._overflow is None:
            self._hold(size)
            super()._push(delivery)
        else:
            self._overflow.append(delivery)

    def _pop(self) -> Delivery:
        overflow = self._overflow
        if self._memory_bytes or overflow is None:
            delivery = super()._pop()
            self._hold(-delivery.memory_bytes)
            return delivery
        delivery = overflow.take()
        overflow.settle(delivery)
        if not overflow.waiting:
            overflow.discard()
            self._overflow = None
        delivery.position = self.taken
        return delivery

    def _hold(self, size: i64) -> None:
        self._memory_bytes += size
        self._memory.messages += size
