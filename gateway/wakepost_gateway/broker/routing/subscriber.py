"""The receivers that messages are routed to, and the subscription options that apply to each."""

from collections.abc import Callable

from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import Message, Subscription
from wakepost_gateway.mqtt.properties import SUBSCRIPTION_IDENTIFIER, Properties


class Subscriber:
    """Anything that can be subscribed to a filter: a session, a shared subscription's group, or a `Watcher`."""

    def __init__(self, client_id: str, durable: bool) -> None:
        self.client_id = client_id  # For a group, this is its `$share` filter.
        self.durable = durable  # Whether its queue is on disk.

    @property
    def ready(self) -> bool:
        """Whether a delivery would be sent at once, instead of waiting in a queue."""
        return True

    def may_read(self, topic: str) -> bool:
        """Whether its rights let it have a topic that it has subscribed to. Given a filter, all its topics."""
        return True

    def deliver(self, message: Message, options: "DeliveryOptions") -> None:
        raise NotImplementedError


class Watcher(Subscriber):
    """A part of the gateway, such as the dashboard, that observes messages through a callback."""

    def __init__(self, callback: Callable[[Message], None]) -> None:
        super().__init__("", False)
        self._callback = callback

    def deliver(self, message: Message, options: "DeliveryOptions") -> None:
        self._callback(message)


class DeliveryOptions:
    """A subscriber with the options of its subscription, or of several overlapping ones after `merge`."""

    def __init__(self, subscriber: Subscriber, subscription: Subscription) -> None:
        self.subscriber = subscriber
        self.qos = subscription.qos
        self.retain_as_published = subscription.retain_as_published
        self.no_local = subscription.no_local
        # If only some overlapping subscriptions have No Local, the others still deliver the subscriber's own
        # messages, with these options.
        self.for_own_messages: DeliveryOptions | None = None
        self.is_merged = False
        number = subscription.identifier
        self.subscription_ids = Properties([(SUBSCRIPTION_IDENTIFIER, number)]).encode() if number else b""

    def new_delivery(self, message: Message) -> Delivery:
        retain = message.retain and self.retain_as_published
        return Delivery(message, min(message.qos, self.qos), retain, self.subscription_ids)


def merge(overlapping: list[DeliveryOptions]) -> DeliveryOptions:
    """Combines one subscriber's overlapping subscriptions.

    The subscriber gets one copy, at the highest QoS, with every identifier [MQTT-3.3.4-2], [MQTT-3.3.4-4].
    """
    if len(overlapping) == 1:
        return overlapping[0]
    highest_qos = max([each.qos for each in overlapping])
    merged = DeliveryOptions(overlapping[0].subscriber, Subscription("", highest_qos))
    merged.is_merged = True
    merged.retain_as_published = any(each.retain_as_published for each in overlapping)
    merged.subscription_ids = b"".join(sorted({each.subscription_ids for each in overlapping}))
    without_no_local = [each for each in overlapping if not each.no_local]
    merged.no_local = len(without_no_local) < len(overlapping)
    if merged.no_local and without_no_local:
        merged.for_own_messages = merge(without_no_local)
    return merged
