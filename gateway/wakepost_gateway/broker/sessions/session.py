"""A client's session (section 4.1): what it is owed, its will, and how long both outlast its connection."""

from typing import TYPE_CHECKING

from wakepost_gateway.broker.auth.identity import Identity
from wakepost_gateway.broker.queues.drops import SESSION_ENDED
from wakepost_gateway.broker.routing.router import DeliveryOptions, Subscriber
from wakepost_gateway.broker.sessions.subscriptions import Subscriptions
from wakepost_gateway.delivery.inbound import Inbound
from wakepost_gateway.delivery.log import message_from, message_record
from wakepost_gateway.delivery.origins import FromCommand, FromGroup
from wakepost_gateway.delivery.outbound import EXPIRED, Outbound, Settled
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, NEVER, NO_EXPIRY, Message, Will
from wakepost_gateway.runtime.timers import SLACK_S
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import SESSION, SessionRecord, WillRecord

if TYPE_CHECKING:
    from wakepost_gateway.broker.broker import Broker
    from wakepost_gateway.broker.connections.connection import Connection


class Flow:
    """A session's messages, both ways. One that sleeps with none in hand does without, to save memory."""

    def __init__(self, services: Services, name: str, durable: bool, settled: Settled) -> None:
        self.queue = services.log.queue(name) if durable else Queue()
        self.outbound = Outbound(services.clock, services.journal if durable else None, self.queue, settled)
        self.inbound = Inbound(services.journal if durable else None, name)

    def discard(self) -> None:
        self.queue.discard()
        self.inbound.forget()


class Session(Subscriber):
    """It is durable if it was begun with a Session Expiry Interval. If not, only its will is stored."""

    def __init__(self, broker: "Broker", client_id: str, identity: Identity, durable: bool) -> None:
        super().__init__(client_id, durable)
        services = broker.services
        self._broker = broker
        self.identity = identity
        self.connection: Connection | None = None
        self.subscriptions = Subscriptions(broker, self)
        self._flow: Flow | None = None
        self.expiry_s = 0
        self.maximum_packet_size = MAX_PACKET_SIZE
        self.seen_at = services.clock.now  # When it last connected or left.
        self._will: Will | None = None
        self.will_at = NEVER
        self.ends_at = NEVER
        self._timer = services.timers.new(self._ring)
        self._stored = False
        self._ended = False

    @property
    def will(self) -> Will | None:
        return self._will

    @will.setter
    def will(self, will: Will | None) -> None:
        self._broker.sessions.will_size += will_size(will) - will_size(self._will)
        self._will = will

    @property
    def flow(self) -> Flow:
        if self._flow is None:
            self._flow = Flow(self._broker.services, f"session/{self.client_id}", self.durable, self._settled)
        return self._flow

    @property
    def connected(self) -> bool:
        return self.connection is not None

    @property
    def queued(self) -> int:
        return 0 if self._flow is None else self._flow.queue.length

    @property
    def idle(self) -> bool:
        """Whether a delivery would go at once."""
        return self.connection is not None and self.flow.outbound.idle

    def unsettled(self) -> list[Delivery]:
        return [] if self._flow is None else list(self._flow.queue.open.values())

    def attach(self, connection: "Connection", expiry_s: int, will: Will | None) -> None:
        """A will that was pending is forgotten [MQTT-3.1.3-9]."""
        self.connection = connection
        self.expiry_s, self.will = expiry_s, will
        self.maximum_packet_size = connection.channel.maximum_packet_size
        self.will_at = self.ends_at = NEVER
        self._timer.cancel()
        self._seen()
        self._broker.commands.review(self)
        self.flow.outbound.attach(connection.channel)
        self.refill()

    def detach(self) -> None:
        self.connection = None
        self.flow.outbound.detach()
        self._seen()
        self._broker.groups.take_back(self)
        if not self.queued and not self.flow.inbound.unreleased:
            self._drop_flow()
        self._count_down()
        self._ring()

    def deliver(self, message: Message, terms: DeliveryOptions) -> None:
        self.send(terms.delivery(message))

    def send(self, delivery: Delivery) -> None:
        queue_limits = self._broker.queue_limits
        if delivery.qos:
            flow = self.flow
            if queue_limits.has_room(self, flow.queue):
                flow.outbound.push(delivery)
        elif self.connection is None:
            pass
        elif not self.connection.channel.has_room(queue_limits.memory_size):
            queue_limits.count(self.client_id, reasons.QUOTA_EXCEEDED)
        elif not self.flow.outbound.publish(delivery):
            queue_limits.count(self.client_id, reasons.PACKET_TOO_LARGE)

    def refill(self) -> None:
        """Sends what there is now room for: the queue first, then whatever waits outside it."""
        if self.connection is None:
            return
        self.flow.outbound.pump()
        self.subscriptions.replay(self.connection.channel)
        self._broker.commands.offer(self)
        for group in self.subscriptions.groups:
            group.feed()

    def end(self) -> None:
        """A will that is still pending is published [MQTT-3.1.2-8]."""
        self._ended = True
        self._timer.discard()
        self._broker.sessions.remove(self)
        self.subscriptions.clear()
        if self.durable and self.queued:
            self._broker.queue_limits.count(self.client_id, SESSION_ENDED, self.queued)
        self._drop_flow()
        if self._stored:
            self._broker.services.journal.delete(f"session/{self.client_id}")
        self._publish_will()

    def save(self) -> None:
        if self._ended:
            return
        will = self.will
        record = SessionRecord(
            self.identity.owner,
            self.durable,
            self.expiry_s,
            self.connection is not None,
            self.seen_at,
            self.maximum_packet_size,
            None if will is None else WillRecord(message_record(will.message), will.delay_s, will.expiry_s),
        )
        self._broker.services.journal.put(f"session/{self.client_id}", SESSION.encode(record))
        self._stored = True

    def restore(self, record: SessionRecord) -> None:
        """The client could not have come back while the gateway was off, so its will delay starts afresh."""
        self._stored = True
        self.expiry_s, self.maximum_packet_size = record.expiry_s, record.maximum_packet_size
        if record.will is not None:
            self.will = Will(message_from(record.will.message), record.will.delay_s, record.will.expiry_s)
        if record.connected:
            self._seen()
        else:
            self.seen_at = record.seen_at
        self._count_down()
        self._timer.set(min(self.will_at, self.ends_at))

    def claim_queue(self) -> Queue:
        return self.flow.queue

    def _drop_flow(self) -> None:
        if self._flow is not None:
            self._flow.discard()
            self._flow = None

    def _seen(self) -> None:
        self.seen_at = self._broker.services.clock.now
        if self.durable or self.will is not None:
            self._broker.services.journal.touch(self)

    def _count_down(self) -> None:
        self.ends_at = self.seen_at + self.expiry_s
        if self.will is not None:
            self.will_at = self._broker.services.clock.now + min(self.will.delay_s, self.expiry_s)
            self.ends_at = max(self.ends_at, self.will_at)

    def _ring(self) -> None:
        now = self._broker.services.clock.now + SLACK_S
        if self.ends_at <= now:
            self._broker.sessions.expired += int(self.expiry_s > 0)
            self.end()
        else:
            if self.will_at <= now:
                self._publish_will()
                self._broker.services.journal.touch(self)
            self._timer.set(min(self.will_at, self.ends_at))

    def _publish_will(self) -> None:
        will, self.will, self.will_at = self.will, None, NEVER
        if will is not None:
            if will.expiry_s != NO_EXPIRY:
                will.message.expires_at = self._broker.services.clock.now + will.expiry_s
            self._broker.announce(will.message, self.identity, self)

    def _settled(self, delivery: Delivery, reason: int, detail: str) -> None:
        if isinstance(delivery.origin, FromGroup):
            self._broker.groups.settled(delivery)
        elif isinstance(delivery.origin, FromCommand):
            self._broker.commands.settled(self.client_id, delivery.origin.key, reason)
            return
        if reason == EXPIRED or reason == reasons.PACKET_TOO_LARGE:
            self._broker.queue_limits.count(self.client_id, reason)


def will_size(will: Will | None) -> int:
    return 0 if will is None else will.message.size
