"""Shared subscriptions (section 4.8.2). Messages wait in the group's queue until a connected member has room."""

from typing import TYPE_CHECKING

from wakepost_gateway.broker.routing.router import DeliveryOptions, Subscriber
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.delivery.origins import FromGroup
from wakepost_gateway.delivery.queue import Delivery, Queue
from wakepost_gateway.mqtt.packets import Message, Subscription
from wakepost_gateway.mqtt.topics import SHARE, unshared

if TYPE_CHECKING:
    from wakepost_gateway.broker.broker import Broker


class Group(Subscriber):
    """It is durable from when a durable session first joins it."""

    def __init__(self, broker: "Broker", shared_filter: str) -> None:
        super().__init__(shared_filter, False)
        self._broker = broker
        self._origin = FromGroup(shared_filter)
        self._turn = 0
        self.members: dict[Session, DeliveryOptions] = {}
        self.order: list[Session] = []
        self.queue = Queue()
        # What is with a member that has no disk stays open here, under the member's own delivery.
        self.lent: dict[Delivery, Delivery] = {}

    def deliver(self, message: Message, terms: DeliveryOptions) -> None:
        wanted = message.qos > 0 or any(member.connection is not None for member in self.order)
        if wanted and self._broker.queue_limits.has_room(self, self.queue):
            self.queue.append(Delivery(message, message.qos))
            self.feed()

    def feed(self) -> None:
        while self.queue.waiting:
            member = self._next_member()
            if member is None:
                return
            waiting = self.queue.take()
            delivery = self.members[member].delivery(waiting.message)
            if delivery.qos == 1:  # A QoS 2 exchange is tied to its member [MQTT-4.8.2-4], [MQTT-4.8.2-5].
                delivery.origin = self._origin
            if delivery.origin is not None and self.durable and not member.durable:
                self.lent[delivery] = waiting
            else:
                self.queue.settle(waiting)
            if delivery.qos == 2 and self.durable:  # After a crash, another member must not get it too.
                delivery.message.batch = self._broker.services.journal.require()
            member.flow.outbound.push(delivery)

    def become_durable(self) -> None:
        in_memory, self.queue = self.queue, self._broker.services.log.queue(self.client_id)
        self.durable = True
        for lent_before_restart in list(self.queue.open.values()):
            self.queue.settle(lent_before_restart)
            self.queue.append(lent_before_restart)
        while in_memory.waiting:
            self.queue.append(in_memory.take())

    def _next_member(self) -> Session | None:
        for _ in range(len(self.order)):
            member = self.order[self._turn % len(self.order)]
            self._turn += 1
            if member.idle:
                return member
        return None


class Groups:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._groups: dict[str, Group] = {}

    def join(self, shared_filter: str, session: Session, terms: DeliveryOptions) -> None:
        group = self._groups.get(shared_filter)
        if group is None:
            group = self._groups[shared_filter] = Group(self._broker, shared_filter)
        if session not in group.members:
            group.order.append(session)
            session.subscriptions.groups.append(group)
        group.members[session] = terms
        if session.durable and not group.durable:
            group.become_durable()
        self._broker.router.add(
            unshared(shared_filter), DeliveryOptions(group, Subscription(shared_filter, 2))
        )

    def leave(self, shared_filter: str, session: Session) -> None:
        group = self._groups[shared_filter]
        del group.members[session]
        group.order.remove(session)
        session.subscriptions.groups.remove(group)
        if not group.members:
            del self._groups[shared_filter]
            self._broker.router.remove(unshared(shared_filter), group)
            group.queue.discard()

    def settled(self, delivery: Delivery) -> None:
        group = self._group_of(delivery)
        if group is not None and delivery in group.lent:
            group.queue.settle(group.lent.pop(delivery))

    def take_back(self, session: Session) -> None:
        """A member has gone. What it had not acknowledged at QoS 1 goes to the others."""
        for delivery in session.unsettled():
            group = self._group_of(delivery)
            if group is not None:
                session.flow.queue.settle(delivery)
                self.settled(delivery)
                group.queue.append(Delivery(delivery.message, delivery.message.qos))
                group.feed()

    def drop_orphans(self) -> None:
        """After a restart, a group whose members all lacked a disk is no more."""
        log = self._broker.services.log
        for name in log.unclaimed(SHARE):
            log.queue(name).discard()

    def _group_of(self, delivery: Delivery) -> Group | None:
        origin = delivery.origin
        return self._groups.get(origin.shared_filter) if isinstance(origin, FromGroup) else None
