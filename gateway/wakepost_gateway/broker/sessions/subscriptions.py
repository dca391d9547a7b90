"""One session's subscriptions (section 3.8), and the retained messages that it is still owed for them."""

from typing import TYPE_CHECKING, Final

from wakepost_gateway.broker.connections.handshake import check_available
from wakepost_gateway.broker.routing.retained import Slot
from wakepost_gateway.broker.routing.router import DeliveryOptions
from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Subscription
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.topics import SHARE, has_wildcard, unshared
from wakepost_gateway.store.records import SUBSCRIPTION, SubscriptionRecord

if TYPE_CHECKING:
    from wakepost_gateway.broker.broker import Broker
    from wakepost_gateway.broker.queues.groups import Group
    from wakepost_gateway.broker.sessions.session import Session

# Retained messages go a share at a time, so that a filter that matches very many stalls nobody.
REPLAY_BYTES_A_TURN: Final = 128_000
REPLAY_QUEUED: Final = 256

BYTES_A_SUBSCRIPTION: Final = 200  # Against the limits, a long filter counts as several.


class Subscriptions:
    def __init__(self, broker: "Broker", session: "Session") -> None:
        self._broker = broker
        self._session = session
        self.by_filter: dict[str, Subscription] = {}
        self._weight = 0
        self.groups: list[Group] = []
        self._replays: dict[str, list[Slot] | None] = {}  # Last first; None until searched for.

    def subscribe(self, subscription: Subscription) -> None:
        """Raises `Refusal`. A subscription replaces any with the same filter [MQTT-3.8.4-3]."""
        topic_filter = subscription.topic_filter
        is_new = topic_filter not in self.by_filter
        self._check(topic_filter, is_new)
        subscription.qos = min(subscription.qos, self._broker.limits.maximum_qos)
        handling = subscription.retain_handling
        wants_retained = handling == 0 or (handling == 1 and is_new)  # [MQTT-3.3.1-9], [MQTT-3.3.1-10]
        self.add(subscription, wants_retained and not topic_filter.startswith(SHARE))
        self._save(subscription)

    def add(self, subscription: Subscription, replay: bool) -> None:
        broker, topic_filter = self._broker, subscription.topic_filter
        broker.statistics.expect(unshared(topic_filter))
        if topic_filter not in self.by_filter:
            self._weigh(_weight(topic_filter))
        self.by_filter[topic_filter] = subscription
        terms = DeliveryOptions(self._session, subscription)
        if topic_filter.startswith(SHARE):
            broker.groups.join(topic_filter, self._session, terms)
        else:
            broker.router.add(topic_filter, terms)
        if replay:
            self._replays[topic_filter] = None

    def unsubscribe(self, topic_filter: str) -> int:
        if self.by_filter.pop(topic_filter, None) is None:
            return reasons.NO_SUBSCRIPTION_EXISTED
        self._weigh(-_weight(topic_filter))
        self._replays.pop(topic_filter, None)
        if topic_filter.startswith(SHARE):
            self._broker.groups.leave(topic_filter, self._session)
        else:
            self._broker.router.remove(topic_filter, self._session)
        if self._session.durable:
            self._broker.services.journal.delete(self._key(topic_filter))
        return reasons.SUCCESS

    def clear(self) -> None:
        for topic_filter in list(self.by_filter):
            self.unsubscribe(topic_filter)

    def drop_forbidden(self) -> None:
        """After the session's owner has had its rights changed."""
        for topic_filter in list(self.by_filter):
            if not self._session.identity.may_subscribe(unshared(topic_filter)):
                self.unsubscribe(topic_filter)

    def replay(self, channel: Channel) -> None:
        """Sends retained messages while there is room."""
        retained = self._broker.retained
        while self._replays:
            topic_filter = next(iter(self._replays))
            slots = self._replays[topic_filter]
            if slots is None:
                if has_wildcard(topic_filter) and not channel.may_work(retained.count):
                    return
                slots = self._replays[topic_filter] = retained.tree.topics_matching(topic_filter)[::-1]
            if not self._send(slots, self.by_filter[topic_filter], channel):
                return
            del self._replays[topic_filter]
            self._save(self.by_filter[topic_filter])
        self._replays.clear()  # Gives back its table.

    def _send(self, slots: list[Slot], subscription: Subscription, channel: Channel) -> bool:
        session, now = self._session, self._broker.services.clock.now
        terms = DeliveryOptions(session, subscription)
        while slots and session.flow.queue.waiting < REPLAY_QUEUED and channel.has_room(REPLAY_BYTES_A_TURN):
            message = slots.pop().message
            if message is not None and message.expires_at >= now:
                delivery = terms.delivery(message)
                delivery.retain = True
                session.send(delivery)
        return not slots

    def _check(self, topic_filter: str, is_new: bool) -> None:
        broker, identity, plain = self._broker, self._session.identity, unshared(topic_filter)
        limits = broker.limits
        check_available(topic_filter, limits)
        broker.router.check_depth(plain, reasons.TOPIC_FILTER_INVALID)
        if not identity.may_subscribe(plain):
            raise Refusal(
                reasons.NOT_AUTHORIZED, f"may not subscribe to {plain!r}: {identity.describe_rights()}"
            )
        if is_new and self._weight + _weight(topic_filter) > limits.subscriptions:
            raise Refusal(reasons.QUOTA_EXCEEDED, f"a session may have {limits.subscriptions} subscriptions")
        if is_new and broker.sessions.subscriptions >= limits.total_subscriptions:
            raise Refusal(reasons.QUOTA_EXCEEDED, "the gateway has reached limits.total_subscriptions")
        if self._session.durable:
            broker.check_disk()

    def _weigh(self, weight: int) -> None:
        self._weight += weight
        self._broker.sessions.subscriptions += weight

    def _key(self, topic_filter: str) -> str:
        client_id = self._session.client_id
        return f"subscription/{len(client_id)}/{client_id}/{topic_filter}"

    def _save(self, subscription: Subscription) -> None:
        if self._session.durable:
            topic_filter = subscription.topic_filter
            record = SubscriptionRecord(
                self._session.client_id,
                topic_filter,
                subscription.options,
                subscription.identifier,
                topic_filter in self._replays,
            )
            self._broker.services.journal.put(self._key(topic_filter), SUBSCRIPTION.encode(record))


def _weight(topic_filter: str) -> int:
    return 1 + (len(topic_filter) + 10 * topic_filter.count("/")) // BYTES_A_SUBSCRIPTION
