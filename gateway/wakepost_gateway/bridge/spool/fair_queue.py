"""A queue in which no device can keep the others waiting.

Messages join one *common* queue, in order of arrival, until their device has added a turn's worth of bytes to it. That
device's later messages go to a queue of its own. The common queue is always served first, and the counts start again
when it is empty. The devices' queues then take turns, by bytes. So an ordinary message costs no more to store than in a
single queue, each device's messages stay in order, and a flood puts only one turn's worth ahead of anybody else.
"""

from collections.abc import Callable
from itertools import islice
from typing import Final

from wakepost_gateway.bridge.records import PURGES, PurgeRecord
from wakepost_gateway.delivery.queue import LOST, OVERHEAD_BYTES, Delivery, Queue
from wakepost_gateway.services import Services

MAX_PEEKED_BYTES: Final = 1_000_000  # Reading ahead stops at this size.
PURGED_BYTES_PER_SLICE: Final = 500_000
MAX_DEVICES: Final = 20_000  # Any more than this are not told apart.


def head_of(queue: Queue) -> Delivery:
    """The oldest message, which stays in the queue. Here `open` deliveries are in memory, but have not been sent."""
    return queue.open[queue.oldest] if queue.open else queue.take()


def peek_at(queue: Queue, count: int, max_bytes: int = MAX_PEEKED_BYTES) -> list[Delivery]:
    """Up to `count` of the oldest messages, which stay in the queue."""
    for _ in range(min(count - len(queue.open), queue.waiting)):
        if queue.open_size >= max_bytes:
            break
        queue.take()
    return list(islice(queue.open.values(), count))


class DeviceQueue:
    def __init__(self, device: str, queue: Queue, sent_bytes: int) -> None:
        self.device = device
        self.queue = queue
        self.sent_bytes = sent_bytes  # The queue with the lowest count has the next turn.


class FairQueue:
    def __init__(
        self,
        services: Services,
        name: str,
        turn_bytes: int,
        device_of: Callable[[str], str],
        device_bytes: dict[str, int],
    ) -> None:
        """With an empty `name`, nothing is stored. `device_bytes` sums each device's queues, over all types."""
        self._services = services
        self._name = name
        self._turn_bytes = turn_bytes
        self._device_of = device_of
        self._device_bytes = device_bytes
        self.common = self._open_queue(name)
        self.size = self.common.size
        self.length = self.common.length
        # What each device has added since the common queue was empty.
        self._common_bytes: dict[str, int] = {}
        self._queues: dict[str, DeviceQueue] = {}  # None of them is empty.
        self._active: dict[str, DeviceQueue] = {}  # Those that are not paused.
        self._paused: set[str] = set()
        self._owners: dict[Delivery, DeviceQueue] = {}  # For what has been read from the devices' queues.
        self._turn: DeviceQueue | None = None
        self._turn_began_at = 0  # That queue's `sent_bytes` then. A new queue starts from here.
        self._purge = (PURGES.get(services.journal, name) if name else None) or PurgeRecord()
        for stored in services.log.unclaimed(f"{name}/") if name else []:
            own = self._add_queue(stored[len(name) + 1 :])
            self._count(own, own.queue.size, own.queue.length)
            if not own.queue.length:  # Damage has destroyed all that it held.
                self._discard(own)

    @property
    def ready(self) -> bool:
        """Whether there is a message that may be sent."""
        return (self.common.size > 0 or len(self._active) > 0) and not self._purge.devices

    def unpaused(self) -> tuple[int, int]:
        """The `length` and `size`, without the queues of paused devices."""
        paused = [self._queues[device].queue for device in self._paused if device in self._queues]
        length, size = sum([each.length for each in paused]), sum([each.size for each in paused])
        return self.length - length, self.size - size

    def append(self, delivery: Delivery, device: str) -> None:
        size = delivery.message.size + OVERHEAD_BYTES
        if self.is_common(device, size):
            if device in self._common_bytes or len(self._common_bytes) < MAX_DEVICES:
                self._common_bytes[device] = self._common_bytes.get(device, 0) + size
            self.common.append(delivery)
            self._count(None, size, 1)
        else:
            own = self._queues.get(device) or self._add_queue(device)
            own.queue.append(delivery)
            self._count(own, size, 1)

    def is_common(self, device: str, size: int) -> bool:
        """Whether a message of this size would join the common queue."""
        if device in self._queues or device in self._paused or self._purge.devices:
            return False
        return (
            self._common_bytes.get(device, 0) + size <= self._turn_bytes or len(self._queues) >= MAX_DEVICES
        )

    def head(self) -> Delivery:
        """The next message to send, which stays in the queue. The queue must be `ready`."""
        if self.common.size:
            return head_of(self.common)
        own = self._turn
        if own is None or own.sent_bytes >= self._turn_began_at + self._turn_bytes:
            own = self._turn = min(self._active.values(), key=_sent_bytes)
            self._turn_began_at = own.sent_bytes
        return self._own_head(own)

    def heads(self) -> list[Delivery]:
        """The oldest message of the common queue, and of each device's queue."""
        heads = [self._own_head(own) for own in self._queues.values()]
        return [head_of(self.common), *heads] if self.common.size else heads

    def peek(self, count: int) -> list[Delivery]:
        """Up to `count` of the next messages to send, of any devices. They stay in the queue."""
        deliveries = peek_at(self.common, count)
        if len(deliveries) < self.common.length or not self._active:
            return deliveries
        turns = sorted(self._active.values(), key=_sent_bytes)
        self._turn, self._turn_began_at = turns[0], turns[0].sent_bytes
        bytes_left = MAX_PEEKED_BYTES - self.common.open_size
        for index, own in enumerate(turns):
            if len(deliveries) >= count or bytes_left <= 0:
                break
            max_bytes = max(self._turn_bytes, bytes_left // (len(turns) - index))
            for delivery in peek_at(own.queue, count - len(deliveries), max_bytes):
                self._owners[delivery] = own
                deliveries.append(delivery)
            bytes_left -= own.queue.open_size
        return deliveries

    def remove(self, delivery: Delivery) -> None:
        """Removes a message that `head`, `heads` or `peek` has returned."""
        own = self._owners.pop(delivery, None)
        size = self._settle(own, delivery)
        if own is None:
            if not self.common.size:
                self._common_bytes.clear()
        else:
            own.sent_bytes += size
            if not own.queue.size:
                self._discard(own)

    def remove_head(self, head: Delivery) -> list[Delivery]:
        """Removes one of the `heads`, and returns the one that takes its place, if any."""
        own = self._owners.get(head)
        self.remove(head)
        if own is None:
            return [head_of(self.common)] if self.common.size else []
        return [self._own_head(own)] if own.queue.size else []

    def is_paused(self, device: str) -> bool:
        return device in self._paused

    def set_paused(self, device: str, paused: bool) -> None:
        """While a device is paused, nothing of its is sent but what is already in the common queue."""
        if paused:
            self._paused.add(device)
            self._deactivate(device)
            return
        self._paused.discard(device)
        if (own := self._queues.get(device)) is not None:
            own.sent_bytes = max(own.sent_bytes, self._turn_began_at)
            self._active[device] = own

    def purge(self, device: str) -> None:
        """Deletes a device's own queue. `purge_slice` then deletes its messages from the common queue."""
        if (own := self._queues.get(device)) is not None:
            for delivery in own.queue.open.values():
                self._owners.pop(delivery, None)
            self._count(own, -own.queue.size, -own.queue.length)
            self._discard(own)
        if self.common.size:
            if not self._purge.devices:
                self._purge.end = self.common.tail
            self._purge.devices.append(device)
            self._save_purge()

    def purge_slice(self) -> bool:
        """Moves the common queue's messages to its back, except the purged device's. Returns whether more are left.

        Meanwhile nothing is sent or added to that queue, so its order is the same at the end.
        """
        purge, common, moved_bytes = self._purge, self.common, 0
        while purge.devices and moved_bytes < PURGED_BYTES_PER_SLICE:
            if common.oldest >= purge.end or not common.length:
                del purge.devices[0]
                purge.end = common.tail
                self._common_bytes.clear()
                self._save_purge()
                continue
            old = head_of(common)
            moved_bytes += self._settle(None, old)
            if old.message is not LOST and self._device_of(old.message.topic) != purge.devices[0]:
                self._count(None, old.message.size + OVERHEAD_BYTES, 1)
                common.append(Delivery(old.message, old.qos, old.retain, b"", old.origin))
        return len(purge.devices) > 0

    def _settle(self, own: DeviceQueue | None, delivery: Delivery) -> int:
        """Returns how much its queue has shrunk, which only the queue knows if a message was lost."""
        queue = self.common if own is None else own.queue
        size = queue.size
        queue.settle(delivery)
        self._count(own, queue.size - size, -1)
        return size - queue.size

    def _own_head(self, own: DeviceQueue) -> Delivery:
        delivery = head_of(own.queue)
        self._owners[delivery] = own
        return delivery

    def _count(self, own: DeviceQueue | None, size: int, length: int) -> None:
        self.size += size
        self.length += length
        if own is not None:
            if total := self._device_bytes.get(own.device, 0) + size:
                self._device_bytes[own.device] = total
            else:
                self._device_bytes.pop(own.device, None)

    def _open_queue(self, name: str) -> Queue:
        return self._services.log.queue(name) if self._name else Queue()

    def _add_queue(self, device: str) -> DeviceQueue:
        own = DeviceQueue(device, self._open_queue(f"{self._name}/{device}"), self._turn_began_at)
        self._queues[device] = own
        if device not in self._paused:
            self._active[device] = own
        return own

    def _discard(self, own: DeviceQueue) -> None:
        own.queue.discard()
        del self._queues[own.device]
        self._deactivate(own.device)

    def _deactivate(self, device: str) -> None:
        if self._active.pop(device, None) is self._turn:
            self._turn = None

    def _save_purge(self) -> None:
        if self._purge.devices:
            PURGES.put(self._services.journal, self._name, self._purge)
        else:
            PURGES.delete(self._services.journal, self._name)


def _sent_bytes(own: DeviceQueue) -> int:
    return own.sent_bytes
