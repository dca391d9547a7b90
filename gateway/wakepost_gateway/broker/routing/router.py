"""Who gets a topic. The answer is worked out once, and cached until the subscriptions change."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message, Subscription
from wakepost_gateway.mqtt.properties import SUBSCRIPTION_IDENTIFIER, Properties
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.topics import SHARE, has_control_character, has_wildcard
from wakepost_gateway.mqtt.tree import TopicTree

CACHE_BYTES: Final = 24_000_000


class Subscriber:
    """A session, a shared subscription's group, or a part of the gateway that listens in."""

    def __init__(self, client_id: str, durable: bool) -> None:
        self.client_id = client_id  # For a group, its `$share` filter.
        self.durable = durable

    def deliver(self, message: Message, terms: "DeliveryOptions") -> None:
        raise NotImplementedError


class Watcher(Subscriber):
    def __init__(self, callback: Callable[[Message], None]) -> None:
        super().__init__("", False)
        self._callback = callback

    def deliver(self, message: Message, terms: "DeliveryOptions") -> None:
        self._callback(message)


class DeliveryOptions:
    """How a subscriber gets a message."""

    def __init__(self, subscriber: Subscriber, subscription: Subscription) -> None:
        self.subscriber = subscriber
        self.qos = subscription.qos
        self.retain_as_published = subscription.retain_as_published
        self.no_local = subscription.no_local
        self.for_own: DeliveryOptions | None = (
            None  # With No Local, how it gets its own all the same, if it does.
        )
        number = subscription.identifier
        self.identifiers = Properties([(SUBSCRIPTION_IDENTIFIER, number)]).encode() if number else b""

    def delivery(self, message: Message) -> Delivery:
        retain = message.retain and self.retain_as_published
        return Delivery(message, min(message.qos, self.qos), retain, self.identifiers)


def merge(overlapping: list[DeliveryOptions]) -> DeliveryOptions:
    """A subscriber gets one copy, at the highest QoS, with every identifier [MQTT-3.3.4-2], [MQTT-3.3.4-4]."""
    if len(overlapping) == 1:
        return overlapping[0]
    terms = DeliveryOptions(
        overlapping[0].subscriber, Subscription("", max([each.qos for each in overlapping]))
    )
    terms.retain_as_published = any(each.retain_as_published for each in overlapping)
    terms.identifiers = b"".join(sorted({each.identifiers for each in overlapping}))
    local = [each for each in overlapping if not each.no_local]
    terms.no_local = len(local) < len(overlapping)
    if terms.no_local and local:
        terms.for_own = merge(local)
    return terms


class Traffic:
    def __init__(self) -> None:
        self.messages = 0
        self.size = 0


class Route:
    """All that follows from a topic alone."""

    def __init__(self, topic: str, kind: MessageType | None, device: str, traffic: Traffic) -> None:
        self.topic = topic
        self.kind = kind
        self.device = device
        self.traffic = traffic
        self.upward = kind is not None and kind.way == "up"
        self.is_command = kind is not None and kind.name == "command"
        self.reserved = topic == "$SYS" or topic.startswith(("$SYS/", SHARE))
        self.targets: list[DeliveryOptions] = []
        self.addressee: DeliveryOptions | None = (
            None  # A command's own device, which is not among the targets.
        )
        self.durable = False  # Whether a target keeps its queue on disk.
        self.heard = False  # Whether a target is more than a watcher.
        self.writer: object = None  # The last user found to have the right to publish here.


class Audience:
    """The subscribers of one filter. Most have just one, which then needs no table."""

    def __init__(self, only: DeliveryOptions) -> None:
        self._only: DeliveryOptions | None = only
        self._table: dict[Subscriber, DeliveryOptions] | None = None

    def add(self, terms: DeliveryOptions) -> None:
        if self._table is None:
            self._table = {each.subscriber: each for each in self.terms()}
            self._only = None
        self._table[terms.subscriber] = terms

    def remove(self, subscriber: Subscriber) -> bool:
        """Returns whether any is left."""
        if self._table is not None:
            del self._table[subscriber]
        return bool(self._table)

    def terms(self) -> list[DeliveryOptions]:
        return [self._only] if self._only is not None else list((self._table or {}).values())


class Router:
    def __init__(self, types: TypeTable, topic_levels: int) -> None:
        self._types = types
        self._topic_levels = topic_levels
        self._audiences: dict[str, Audience] = {}
        self._wildcards: TopicTree[Audience] = TopicTree()
        self._routes: dict[str, Route] = {}
        self._cached_bytes = 0
        self.traffic = {name: Traffic() for name in ["", *[kind.name for kind in types]]}  # "" is untyped.

    def add(self, topic_filter: str, terms: DeliveryOptions) -> None:
        if topic_filter in self._audiences:
            self._audiences[topic_filter].add(terms)
        else:
            self._audiences[topic_filter] = Audience(terms)
            if has_wildcard(topic_filter):
                self._wildcards.set(topic_filter, self._audiences[topic_filter])
        self._forget(topic_filter)

    def remove(self, topic_filter: str, subscriber: Subscriber) -> None:
        if not self._audiences[topic_filter].remove(subscriber):
            del self._audiences[topic_filter]
            if has_wildcard(topic_filter):
                self._wildcards.remove(topic_filter)
        self._forget(topic_filter)

    def route(self, topic: str) -> Route:
        route = self._routes.get(topic)
        if route is None:
            route = self._build(topic)
            if self._cached_bytes > CACHE_BYTES:
                self._forget("#")
            self._routes[topic] = route
            self._cached_bytes += 400 + len(topic) + 8 * len(route.targets)
        return route

    def check_depth(self, topic: str, reason: int) -> None:
        if topic.count("/") >= self._topic_levels:
            raise Refusal(reason, f"a topic may have at most {self._topic_levels} levels")

    def _forget(self, topic_filter: str) -> None:
        if has_wildcard(topic_filter):
            self._routes.clear()
            self._cached_bytes = 0
        else:
            self._routes.pop(topic_filter, None)

    def _build(self, topic: str) -> Route:
        self.check_depth(topic, reasons.TOPIC_NAME_INVALID)
        if has_control_character(topic):  # Many subscribers would disconnect on getting it (section 5.4.9).
            raise Refusal(reasons.TOPIC_NAME_INVALID, f"the topic {topic!r} holds a control character")
        kind = self._types.type_of(topic)
        route = Route(topic, kind, self._types.device_of(topic), self.traffic[kind.name if kind else ""])
        audiences = self._wildcards.filters_matching(topic)
        if topic in self._audiences:
            audiences.append(self._audiences[topic])
        for terms in audiences[0].terms() if len(audiences) == 1 else _merged(audiences):
            subscriber = terms.subscriber
            if route.is_command and subscriber.client_id == route.device:
                route.addressee = terms
            else:
                route.targets.append(terms)
                route.durable = route.durable or (subscriber.durable and terms.qos > 0)
                route.heard = route.heard or not isinstance(subscriber, Watcher)
        return route


def _merged(audiences: list[Audience]) -> list[DeliveryOptions]:
    found: dict[Subscriber, list[DeliveryOptions]] = {}
    for audience in audiences:
        for terms in audience.terms():
            found.setdefault(terms.subscriber, []).append(terms)
    return [merge(overlapping) for overlapping in found.values()]
