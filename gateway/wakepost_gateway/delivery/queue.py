"""The messages that wait for one consumer, in order."""

from collections import deque
from typing import Final

from mypy_extensions import i64, mypyc_attr

from wakepost_gateway.delivery.origins import Origin
from wakepost_gateway.mqtt.packets import Message

OVERHEAD_BYTES: Final = 32  # Roughly what storing a message costs beyond its own size.
DELIVERY_BYTES: Final = 200  # Roughly what a delivery costs in memory, beyond the size of its message.

# Takes the place of a message that damage to the disk has destroyed. It must be settled, and never sent.
LOST: Final = Message("", b"", 0, False, b"", -1.0)


@mypyc_attr(acyclic=True, free_list_len=1)
class Delivery:
    """A message on its way to one consumer."""

    def __init__(
        self,
        message: Message,
        qos: i64,
        retain: bool = False,
        subscription_ids: bytes = b"",
        origin: Origin | None = None,
    ) -> None:
        self.message = message
        self.qos = qos
        self.retain = retain
        self.subscription_ids = subscription_ids
        self.origin = origin  # If it is set, `Outbound` reports success as well as failure.
        self.position: i64 = 0  # Its sequence number in its queue.
        self.released = False  # QoS 2: the receiver has it, and only PUBREL is left to send.
        self.sent_on: i64 = 0  # The number of the connection on which it was last sent.
        self.size: i64 = message.size  # So `message` may be replaced only by one of the same size.

    @property
    def memory_bytes(self) -> i64:
        """What it counts as in the memory budget. A message that several deliveries share counts in each."""
        return self.size + DELIVERY_BYTES


class Queue:
    """A queue in memory. `DurableQueue` is the same on disk.

    A delivery is *waiting* from `append` until `take`, which is when it is sent. It is then *open* until `settle`,
    which is when it is acknowledged or dropped.
    """

    def __init__(self) -> None:
        self.taken: i64 = 0  # The position of the next delivery to be taken.
        self.tail: i64 = 0  # The position of the next delivery to be appended.
        self.open: dict[int, Delivery] = {}  # By position, oldest first.
        self.size: i64 = 0  # Bytes of all waiting and open deliveries, with their overhead.
        self.open_size: i64 = 0  # Bytes of the open deliveries' messages.
        # A delivery that is taken below this position has been sent before: see `unload`.
        self.resend_end: i64 = 0
        self._settled_ahead: i64 = 0  # How many positions from `taken` to `resend_end` are already settled.
        # The waiting deliveries. Most are taken at once, so the deque is made only when a second one waits.
        self._first: Delivery | None = None
        self._others: deque[Delivery] | None = None

    @property
    def waiting(self) -> i64:
        return self.tail - self.taken - self._settled_ahead

    @property
    def length(self) -> i64:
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
        self.size += delivery.size + OVERHEAD_BYTES
        self._push(delivery)
        self.changed()

    def take(self) -> Delivery:
        """Opens the oldest waiting delivery, and returns it. There must be one."""
        delivery = self._pop()
        self.open[self.taken] = delivery
        self.open_size += delivery.size
        self.taken += 1
        self.changed()
        return delivery

    def settle(self, delivery: Delivery) -> None:
        del self.open[delivery.position]
        self.open_size -= delivery.size
        self.size -= delivery.size + OVERHEAD_BYTES
        self.changed()

    def changed(self) -> None:
        """Called after every change. A durable queue overrides it, to be saved at the next commit."""

    def unload(self) -> None:
        """A durable queue frees the memory of its open deliveries. They wait on disk, to be taken again."""

    def discard(self) -> None:
        """Deletes what the queue has stored. The queue must not be used again."""

    def _push(self, delivery: Delivery) -> None:
        if self.waiting == 1:
            self._first = delivery
        elif self._others is None:
            self._others = deque([delivery])
        else:
            self._others.append(delivery)

    def _pop(self) -> Delivery:
        first, self._first = self._first, None
        if first is not None:
            return first
        assert self._others is not None
        return self._others.popleft()
