"""Subscribing and unsubscribing (sections 3.8 and 3.10), and sending retained messages to a new subscription."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.broker.auth.identity import Identity, RuledIdentity
from wakepost_gateway.broker.checks import check_disk, check_filter_supported
from wakepost_gateway.broker.queues.consumer import Consumer
from wakepost_gateway.broker.queues.groups import Group, Groups
from wakepost_gateway.broker.routing.retained import NODE_BYTES, RetainedMessages, Slot
from wakepost_gateway.broker.routing.router import Router
from wakepost_gateway.broker.routing.subscriber import DeliveryOptions
from wakepost_gateway.broker.routing.sys_topics import SysTopics
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Subscription
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.topics import SHARE, has_wildcard, unshared
from wakepost_gateway.runtime.memory import SMALL_BYTES
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import SUBSCRIPTION, SubscriptionRecord

# Sending retained messages pauses when this much output is unsent or waits in the queue, or this many messages do.
# A filter that matches very many topics therefore does not hold up other clients.
REPLAY_PAUSE_BYTES: Final = 128_000
REPLAY_PAUSE_MESSAGES: Final = 256

FILTER_LENGTH_PER_SUBSCRIPTION: Final = 200
# Roughly what these cost in memory:
SUBSCRIPTION_BYTES: Final = 400  # Without its filter.
GROUP_BYTES: Final = 1500
LIST_ENTRY_BYTES: Final = 8


class SubscriptionRegistry:
    """The part that all sessions share. It enters subscriptions in the router or a group, and keeps their total."""

    def __init__(
        self,
        services: Services,
        limits: Limits,
        router: Router,
        retained: RetainedMessages,
        groups: Groups,
        sys_topics: SysTopics,
    ) -> None:
        self.services = services
        self.limits = limits
        self.retained = retained
        self._router = router
        self._groups = groups
        self._sys_topics = sys_topics
        self.count = 0  # A long filter counts as several: see `_weight`.

    def check_allowed(self, topic_filter: str, identity: Identity) -> None:
        check_filter_supported(topic_filter, self.limits)
        plain_filter = unshared(topic_filter)
        self._router.check_depth(plain_filter, reasons.TOPIC_FILTER_INVALID)
        if not identity.grants_subscription(plain_filter):
            detail = f"may not subscribe to {plain_filter!r}: {identity.describe_rights()}"
            raise Refusal(reasons.NOT_AUTHORIZED, detail)

    def add(self, consumer: Consumer, subscription: Subscription, is_new: bool) -> Group | None:
        """Returns the group that the consumer is now in, if the subscription is a shared one."""
        topic_filter = subscription.topic_filter
        self._sys_topics.before_subscribe(unshared(topic_filter))
        if is_new:
            self.count += _weight(topic_filter)
            self.services.memory.subscriptions += _memory_bytes(topic_filter)
        options = DeliveryOptions(consumer, subscription)
        if topic_filter.startswith(SHARE):
            return self._groups.join(topic_filter, consumer, options)
        self._router.add(topic_filter, options)
        return None

    def remove(self, consumer: Consumer, topic_filter: str) -> Group | None:
        """Returns the group that the consumer has left, if the subscription was a shared one."""
        self.count -= _weight(topic_filter)
        self.services.memory.subscriptions -= _memory_bytes(topic_filter)
        if topic_filter.startswith(SHARE):
            return self._groups.leave(topic_filter, consumer)
        self._router.remove(topic_filter, consumer)
        return None


class Subscriptions:
    """The subscriptions of one session."""

    __deletable__ = ("_consumer",)  # For mypyc.

    def __init__(self, registry: SubscriptionRegistry, consumer: Consumer) -> None:
        self._registry = registry
        self._consumer = consumer
        self._by_filter: dict[str, Subscription] = {}
        self._count = 0  # A long filter counts as several: see `_weight`.
        self.groups: list[Group] = []
        self.owner: str | None = None  # It is stored with each subscription: see `SubscriptionRecord`.
        # A replay is the sending of a new subscription's retained messages. For each filter whose replay is
        # unfinished, this holds the slots left to send in reverse order, or None until they have been looked up.
        self._replays: dict[str, list[Slot] | None] = {}
        self.replay_bytes = 0  # The memory that those lists take.

    def subscribe(self, subscription: Subscription, identity: Identity) -> None:
        """Raises `Refusal`. A subscription replaces any with the same filter [MQTT-3.8.4-3]."""
        topic_filter = subscription.topic_filter
        is_new = topic_filter not in self._by_filter
        self._registry.check_allowed(topic_filter, identity)
        if is_new:
            self._check_room(topic_filter)
        if is_new and self._consumer.durable:
            check_disk(self._registry.services.journal)
        subscription.qos = min(subscription.qos, self._registry.limits.maximum_qos)
        handling = subscription.retain_handling
        wants_retained = handling == 0 or (handling == 1 and is_new)  # [MQTT-3.3.1-9], [MQTT-3.3.1-10]
        self.owner = identity.owner
        self.add(subscription, wants_retained and not topic_filter.startswith(SHARE))
        self._save(subscription)

    def add(self, subscription: Subscription, replay: bool) -> None:
        """Adds a subscription without checking or saving it, as when it is restored from disk."""
        topic_filter = subscription.topic_filter
        is_new = topic_filter not in self._by_filter
        group = self._registry.add(self._consumer, subscription, is_new)
        self._by_filter[topic_filter] = subscription
        if is_new:
            self._count += _weight(topic_filter)
            if group is not None:
                self.groups.append(group)
        if replay:
            self._replays[topic_filter] = None

    def unsubscribe(self, topic_filter: str) -> int:
        """Returns the reason code for UNSUBACK."""
        if self._by_filter.pop(topic_filter, None) is None:
            return reasons.NO_SUBSCRIPTION_EXISTED
        self._count -= _weight(topic_filter)
        self._replays.pop(topic_filter, None)
        self._count_replays()
        group = self._registry.remove(self._consumer, topic_filter)
        if group is not None:
            self.groups.remove(group)
        if self._consumer.durable:
            SUBSCRIPTION.delete(self._registry.services.journal, self._key(topic_filter))
        return reasons.SUCCESS

    def is_replaying(self, topic_filter: str) -> bool:
        return topic_filter in self._replays

    def replay_instead(self, topic: str, publish: Callable[[], object]) -> None:
        """Calls `publish`, which retains a message on `topic`, without queuing a copy for this offline session.

        A subscription to exactly that topic gets whatever is retained there when the client returns.
        """
        subscription = self._by_filter.get(topic)
        if subscription is None:
            publish()
            return
        self._registry.remove(self._consumer, topic)
        try:
            publish()
        finally:
            self._registry.add(self._consumer, subscription, True)
        self._replays[topic] = None
        self._save(subscription)

    def discard(self) -> None:
        """For a session that has ended."""
        for topic_filter in list(self._by_filter):
            self.unsubscribe(topic_filter)
        del self._consumer  # It refers to this object, and the garbage collector skips long-lived ones.

    def apply_rights(self, identity: Identity) -> None:
        """For a session's new identity. Under access rules, subscriptions stay and deliver what they may."""
        if not isinstance(identity, RuledIdentity):
            for topic_filter in list(self._by_filter):
                if not identity.may_read_all(unshared(topic_filter)):
                    self.unsubscribe(topic_filter)
        for group in self.groups:
            group.note_rights(self._consumer)

    def unload(self) -> None:
        """For an offline client, frees the list of a long replay. That replay starts again when it returns."""
        if self.replay_bytes > SMALL_BYTES:
            self._replays = dict.fromkeys(self._replays)
            self._count_replays()

    def send_retained(self, channel: Channel) -> None:
        """Continues the unfinished replays, for as long as the connection has room."""
        if self._replays:
            self._continue_replays(channel)
            self._count_replays()

    def _count_replays(self) -> None:
        """Only the first replay can have begun."""
        size = LIST_ENTRY_BYTES * len(next(iter(self._replays.values()), None) or ())
        self._registry.services.memory.messages += size - self.replay_bytes
        self.replay_bytes = size

    def _continue_replays(self, channel: Channel) -> None:
        retained = self._registry.retained
        while self._replays:
            topic_filter = next(iter(self._replays))
            slots = self._replays[topic_filter]
            if slots is None:
                if not channel.has_room(REPLAY_PAUSE_BYTES):
                    return
                if has_wildcard(topic_filter) and not channel.spend_work_budget(retained.count):
                    return
                slots = self._replays[topic_filter] = retained.tree.topics_matching(topic_filter)[::-1]
            if not self._send_slots(slots, self._by_filter[topic_filter], channel):
                return
            del self._replays[topic_filter]
            self._save(self._by_filter[topic_filter])
        self._replays.clear()  # An emptied dict keeps its memory until it is cleared.

    def _send_slots(self, slots: list[Slot], subscription: Subscription, channel: Channel) -> bool:
        """Returns whether all of them have been sent."""
        consumer, now = self._consumer, self._registry.services.clock.now
        queue = consumer.flow.queue
        options = DeliveryOptions(consumer, subscription)
        while (
            slots
            and queue.waiting < REPLAY_PAUSE_MESSAGES
            and (not queue.waiting or queue.size - queue.open_size < REPLAY_PAUSE_BYTES)
            and channel.has_room(REPLAY_PAUSE_BYTES)
        ):
            message = slots.pop().message
            if message is not None and message.expires_at >= now and consumer.may_read(message.topic):
                delivery = options.new_delivery(message)
                delivery.retain = True
                consumer.send(delivery)
            elif not channel.spend_work_budget(1):  # Skipping fills no buffer, so it needs its own limit.
                break
        return not slots

    def _check_room(self, topic_filter: str) -> None:
        limits = self._registry.limits
        if self._count + _weight(topic_filter) > limits.subscriptions:
            raise Refusal(reasons.QUOTA_EXCEEDED, f"a session may have {limits.subscriptions} subscriptions")
        if self._registry.count >= limits.total_subscriptions:
            raise Refusal(reasons.QUOTA_EXCEEDED, "the gateway has reached limits.total_subscriptions")
        memory, size = self._registry.services.memory, _memory_bytes(topic_filter)
        # A client without a stored session may always have a few, so that an operator can look at a full gateway.
        is_one_of_few = not self._consumer.durable and (self._count + 1) * size < SMALL_BYTES
        if not is_one_of_few and memory.stored + size > memory.stored_limit:
            raise Refusal(reasons.QUOTA_EXCEEDED, "limits.memory has no room for more subscriptions")

    def _key(self, topic_filter: str) -> str:
        """The client identifier may contain "/" too, so its length is included to keep keys distinct."""
        client_id = self._consumer.client_id
        return f"{len(client_id)}/{client_id}/{topic_filter}"

    def _save(self, subscription: Subscription) -> None:
        if self._consumer.durable:
            topic_filter = subscription.topic_filter
            record = SubscriptionRecord(
                self._consumer.client_id,
                topic_filter,
                subscription.options,
                subscription.identifier,
                topic_filter in self._replays,
                self.owner,
            )
            SUBSCRIPTION.put(self._registry.services.journal, self._key(topic_filter), record)


def _memory_bytes(topic_filter: str) -> int:
    size = SUBSCRIPTION_BYTES + (GROUP_BYTES if topic_filter.startswith(SHARE) else 0) + len(topic_filter)
    if has_wildcard(topic_filter):
        size += NODE_BYTES * (topic_filter.count("/") + 1) + len(topic_filter)
    return size


def _weight(topic_filter: str) -> int:
    """How many subscriptions a filter counts as. A long or deep one takes more memory, so it counts as several."""
    return 1 + (len(topic_filter) + 10 * topic_filter.count("/")) // FILTER_LENGTH_PER_SUBSCRIPTION
