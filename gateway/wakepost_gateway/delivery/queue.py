"""The messages that wait for one consumer, in order."""

from collections import deque
from typing import Final

from wakepost_gateway.delivery.origins import Origin
from wakepost_gateway.mqtt.packets import Message

OVERHEAD_BYTES: Final = 32  # Roughly what storing a message costs beyond its own size.


class Delivery:
    """A message on its way to one consumer."""

    def __init__(
        self,
        message: Message,
        qos: int,
        retain: bool = False,
        subscription_ids: bytes = b"",
        origin: Origin | None = None,
    ) -> None:
        self.message = message
        self.qos = qos
        self.retain = retain
        self.subscription_ids = subscription_ids
        self.origin = origin  # Set by whoever wants to hear how it ends. It is stored with the delivery.
        self.position = 0
        self.released = False  # QoS 2: the receiver has it, and only PUBREL is left to send.
        self.sent_on = 0  # The connection on which it last went out.


class Queue:
    """A delivery waits, is taken, and is then open until it is settled. This queue lives in memory."""

    def __init__(self) -> None:
        self.taken = 0  # The position of the next to be taken.
        self.tail = 0  # The position of the next to be added.
        self.open: dict[int, Delivery] = {}  # By position, oldest first.
        self.size = 0  # Bytes, waiting and open.
        self.open_size = 0
        self._newest: deque[Delivery] | None = None

    @property
    def waiting(self) -> int:
        return self.tail - self.taken

    @property
    def length(self) -> int:
        return self.waiting + len(self.open)

    @property
    def oldest(self) -> int:
        """The first position that is not settled."""
        for position in self.open:
            return position
        return self.taken

    def append(self, delivery: Delivery) -> None:
        delivery.position = self.tail
        self.tail += 1
        self.size += delivery.message.size + OVERHEAD_BYTES
        self._keep(delivery)
        self.changed()

    def take(self) -> Delivery:
        """Something must be waiting."""
        delivery = self._next()
        self.open[self.taken] = delivery
        self.open_size += delivery.message.size
        self.taken += 1
        self.changed()
        return delivery

    def settle(self, delivery: Delivery) -> None:
        del self.open[delivery.position]
        self.open_size -= delivery.message.size
        self.size -= delivery.message.size + OVERHEAD_BYTES
        self.changed()

    def changed(self) -> None:
        """Notes a change, for a queue that has a disk to tell."""

    def discard(self) -> None:
        """Ends the queue, and frees what it holds."""

    def _keep(self, delivery: Delivery) -> None:
        if self._newest is None:
            self._newest = deque()
        self._newest.append(delivery)

    def _next(self) -> Delivery:
        assert self._newest is not None
        return self._newest.popleft()
