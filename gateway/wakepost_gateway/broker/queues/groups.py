"""Shared subscriptions (section 4.8.2). Messages wait in the group's queue until a connected member has room."""

from wakepost_gateway.broker.queues.consumer import Consumer
from wakepost_gateway.broker.queues.limits import QueueLimits
from wakepost_gateway.broker.routing.router import Router
from wakepost_gateway.broker.routing.subscriber import DeliveryOptions, Subscriber
from wakepost_gateway.delivery.origins import FromGroup
from wakepost_gateway.delivery.overflow import OverflowQueue
from wakepost_gateway.delivery.queue import LOST, Delivery, Queue
from wakepost_gateway.mqtt.packets import Message, Subscription
from wakepost_gateway.mqtt.topics import SHARE, unshared
from wakepost_gateway.services import Services


class Group(Subscriber):
    """The members of one shared subscription, served round-robin. Its queue moves to disk when a durable one joins."""

    def __init__(self, services: Services, queue_limits: QueueLimits, shared_filter: str) -> None:
        super().__init__(shared_filter, False)
        self._services = services
        self._queue_limits = queue_limits
        self._origin = FromGroup(shared_filter)
        self._options: dict[Consumer, DeliveryOptions] = {}
        self._members: list[Consumer] = []
        self._limited: set[Consumer] = set()  # The members that may not read all of the filter.
        self._next_index = 0
        self._queue: Queue = OverflowQueue(services.log)
        # A member that is not durable would lose its QoS 1 messages in a crash. So each stays in a durable group's
        # queue until the member acknowledges it. This maps the member's delivery to the group's.
        self._awaiting_ack: dict[Delivery, Delivery] = {}

    @property
    def is_empty(self) -> bool:
        return not self._members

    @property
    def ready(self) -> bool:
        return not self._queue.waiting and any(member.ready for member in self._members)

    def add_member(self, member: Consumer, options: DeliveryOptions) -> None:
        if member not in self._options:
            self._members.append(member)
        self._options[member] = options
        self.note_rights(member)
        if member.durable and not self.durable:
            self._move_queue_to_disk()

    def remove_member(self, member: Consumer) -> None:
        del self._options[member]
        self._members.remove(member)
        self._limited.discard(member)

    def note_rights(self, member: Consumer) -> None:
        if member.may_read(unshared(self.client_id)):
            self._limited.discard(member)
        else:
            self._limited.add(member)

    def may_read(self, topic: str) -> bool:
        return len(self._limited) < len(self._members) or any(each.may_read(topic) for each in self._members)

    def deliver(self, message: Message, options: DeliveryOptions) -> None:
        should_queue = message.qos > 0 or any(member.connected for member in self._members)
        if should_queue and self._queue_limits.admit(self, self._queue):
            self._queue.append(Delivery(message, message.qos))
            self.dispatch()

    def dispatch(self) -> None:
        """Hands waiting messages to members, for as long as one can be sent at once."""
        while self._queue.waiting:
            member = self._next_ready_member()
            if member is None:
                return
            queued = self._queue.take()
            if queued.message is LOST:
                self._queue.settle(queued)
                continue
            if member in self._limited and not member.may_read(queued.message.topic):
                member = self._best_reader(queued.message.topic)
                if member is None or not member.ready:
                    self._pass_on(queued, member)
                    continue
            delivery = self._options[member].new_delivery(queued.message)
            # Only QoS 1 may pass to another member later. QoS 2 stays with this one [MQTT-4.8.2-4], [MQTT-4.8.2-5].
            if delivery.qos == 1:
                delivery.origin = self._origin
            if delivery.qos == 1 and self.durable and not member.durable:
                self._awaiting_ack[delivery] = queued
            else:
                self._queue.settle(queued)
            if delivery.qos == 2 and self.durable:
                # Commit its removal before it is sent, or after a crash a second member would get it too.
                delivery.message.batch = self._services.journal.require()
            member.flow.outbound.push(delivery)

    def on_settled(self, delivery: Delivery) -> None:
        """A member's delivery has ended, so the group no longer needs its own copy."""
        if delivery in self._awaiting_ack:
            self._queue.settle(self._awaiting_ack.pop(delivery))

    def requeue(self, delivery: Delivery) -> None:
        """Puts a member's unacknowledged delivery at the end of the group's queue."""
        self.on_settled(delivery)
        self._queue.append(Delivery(delivery.message, delivery.message.qos))
        self.dispatch()

    def discard_queue(self) -> None:
        self._queue.discard()

    def _move_queue_to_disk(self) -> None:
        in_memory, self._queue = self._queue, self._services.log.queue(self.client_id)
        self.durable = True
        # After a restart, the stored queue may hold messages that were in flight to members that are now gone.
        for delivery in list(self._queue.open.values()):
            self._queue.settle(delivery)
            if delivery.message is not LOST:
                self._queue.append(delivery)
        while in_memory.waiting:
            if (delivery := in_memory.take()).message is not LOST:
                self._queue.append(delivery)

    def _best_reader(self, topic: str) -> Consumer | None:
        """The member that may read a topic and is likeliest to get it soon, if there is any."""
        start = self._next_index % len(self._members)
        readers = [each for each in self._members[start:] + self._members[:start] if each.may_read(topic)]
        return max(readers, key=lambda each: (each.ready, each.connected, each.durable), default=None)

    def _pass_on(self, queued: Delivery, reader: Consumer | None) -> None:
        """Moves a message that no ready member may read to its reader's own queue, where it holds up no other."""
        self._queue.settle(queued)
        if reader is not None:
            reader.deliver(queued.message, self._options[reader])

    def _next_ready_member(self) -> Consumer | None:
        for _ in range(len(self._members)):
            member = self._members[self._next_index % len(self._members)]
            self._next_index += 1
            if member.ready:
                return member
        return None


class Groups:
    """All groups, by their `$share/NAME/FILTER`. A group exists for as long as it has a member."""

    def __init__(self, services: Services, router: Router, queue_limits: QueueLimits) -> None:
        self._services = services
        self._router = router
        self._queue_limits = queue_limits
        self._by_filter: dict[str, Group] = {}

    def join(self, shared_filter: str, member: Consumer, options: DeliveryOptions) -> Group:
        group = self._by_filter.get(shared_filter)
        if group is None:
            group = self._by_filter[shared_filter] = Group(self._services, self._queue_limits, shared_filter)
        group.add_member(member, options)
        # The group subscribes at QoS 2, and each member's own QoS applies when a message is handed to it.
        self._router.add(unshared(shared_filter), DeliveryOptions(group, Subscription(shared_filter, 2)))
        return group

    def leave(self, shared_filter: str, member: Consumer) -> Group:
        group = self._by_filter[shared_filter]
        group.remove_member(member)
        if group.is_empty:
            del self._by_filter[shared_filter]
            self._router.remove(unshared(shared_filter), group)
            group.discard_queue()
        return group

    def on_settled(self, delivery: Delivery) -> None:
        group = self._group_of(delivery)
        if group is not None:
            group.on_settled(delivery)

    def requeue_unacknowledged(self, member: Consumer) -> None:
        """Returns a disconnected member's unacknowledged QoS 1 messages to their groups, for the other members."""
        for delivery in member.unacknowledged():
            group = self._group_of(delivery)
            if group is not None:
                member.flow.queue.settle(delivery)
                group.requeue(delivery)

    def discard_orphaned_queues(self) -> None:
        """After a restart, deletes the stored queue of each group that had no durable member left to restore."""
        log = self._services.log
        for name in log.unclaimed(SHARE):
            log.queue(name).discard()

    def _group_of(self, delivery: Delivery) -> Group | None:
        origin = delivery.origin
        return self._by_filter.get(origin.shared_filter) if isinstance(origin, FromGroup) else None
