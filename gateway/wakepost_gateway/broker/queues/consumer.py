"""A client as a receiver of messages: its queue, and the connection that the queue is sent on."""

from typing import Final

from wakepost_gateway.broker.queues.drops import Drops
from wakepost_gateway.broker.queues.limits import QueueLimits
from wakepost_gateway.broker.routing.subscriber import DeliveryOptions, Subscriber
from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.delivery.inbound import Inbound
from wakepost_gateway.delivery.outbound import EXPIRED, OnSettled, Outbound
from wakepost_gateway.delivery.overflow import OverflowQueue
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, Message
from wakepost_gateway.services import Services

FLOW_BYTES: Final = 900  # Roughly what a `Flow` with an empty queue costs in memory.
SESSION_QUEUE: Final = "session/"  # A consumer's queue is named by this and its client identifier.


class Flow:
    """A client's queue, and the state of its QoS 1 and 2 exchanges in both directions."""

    def __init__(self, services: Services, name: str, durable: bool, on_settled: OnSettled) -> None:
        journal = services.journal if durable else None
        self.queue: Queue = services.log.queue(name) if durable else OverflowQueue(services.log)
        self.outbound = Outbound(services.clock, journal, self.queue, on_settled)
        self.inbound = Inbound(journal, name, services.memory)

    def discard(self) -> None:
        self.queue.discard()
        self.inbound.clear()


class Consumer(Subscriber):
    """The base class of `Session`. It is all of a session that shared subscriptions and commands need to know."""

    def __init__(
        self, services: Services, queue_limits: QueueLimits, drops: Drops, client_id: str, durable: bool
    ) -> None:
        super().__init__(client_id, durable)
        self._services = services
        self._queue_limits = queue_limits
        self._drops = drops
        self._flow: Flow | None = None  # To save memory, an offline client with nothing queued has none.
        self._channel: Channel | None = None  # None while the client is offline.
        self.maximum_packet_size = MAX_PACKET_SIZE  # As given in its latest CONNECT.

    @property
    def flow(self) -> Flow:
        return self._flow if self._flow is not None else self.open_flow()

    @property
    def connected(self) -> bool:
        return self._channel is not None

    @property
    def queued(self) -> int:
        """How many messages are waiting or in flight."""
        return 0 if self._flow is None else self._flow.queue.length

    @property
    def ready(self) -> bool:
        return self._channel is not None and self.flow.outbound.idle

    def open_flow(self) -> Flow:
        """Creates the `Flow`, with the client's stored queue if there is one."""
        self._flow = Flow(self._services, SESSION_QUEUE + self.client_id, self.durable, self._on_settled)
        self._services.memory.sessions += FLOW_BYTES
        return self._flow

    def unacknowledged(self) -> list[Delivery]:
        return [] if self._flow is None else list(self._flow.queue.open.values())

    def deliver(self, message: Message, options: DeliveryOptions) -> None:
        self.send(options.new_delivery(message))

    def send(self, delivery: Delivery) -> None:
        """Queues a QoS 1 or 2 delivery. One at QoS 0 is written at once, or not at all."""
        if delivery.qos:
            flow = self.flow
            if self._queue_limits.admit(self, flow.queue):
                flow.outbound.push(delivery)
        elif self._channel is not None:
            if not self._channel.has_room_now(self._queue_limits.max_memory_bytes):
                self._drops.count(self.client_id, reasons.QUOTA_EXCEEDED)
            elif not self.flow.outbound.publish(delivery):
                self._drops.count(self.client_id, reasons.PACKET_TOO_LARGE)

    def _discard_flow(self) -> None:
        if self._flow is not None:
            self._flow.discard()
            self._flow = None
            self._services.memory.sessions -= FLOW_BYTES

    def _on_settled(self, delivery: Delivery, reason: int, detail: str) -> None:
        """Called when a delivery has failed, or when one that has an `origin` has ended in any way."""
        if reason == EXPIRED or reason == reasons.PACKET_TOO_LARGE:
            self._drops.count(self.client_id, reason)
