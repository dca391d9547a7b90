"""Who gets a topic. The answer is worked out once, and cached until the subscriptions change."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message, Subscription
from wakepost_gateway.mqtt.properties import SUBSCRIPTION_IDENTIFIER, Properties
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.topics import has_wildcard
from wakepost_gateway.mqtt.tree import TopicTree

CACHE_BYTES: Final = 24_000_000


class Subscriber:
    """A session, a shared subscription's group, or a part of the gateway that listens in."""

    def __init__(self, client_id: str, durable: bool) -> None:
        self.client_id = client_id  # For a group, its `$share` filter.
        self.durable = durable

    def deliver(self, message: Message, terms: "Terms") -> None:
        raise NotImplementedError


class Watcher(Subscriber):
    def __init__(self, callback: Callable[[Message], None]) -> None:
        super().__init__("", False)
        self._callback = callback

    def deliver(self, message: Message, terms: "Terms") -> None:
        self._callback(message)


class Terms:
    """A subscriber's matching subscriptions, merged: it gets one copy, at their highest QoS [MQTT-3.3.4-2]."""

    def __init__(self, subscriber: Subscriber, subscriptions: list[Subscription]) -> None:
        self.subscriber = subscriber
        self.subscriptions = subscriptions
        self.qos = max([each.qos for each in subscriptions])
        self.retain_as_published = any(each.retain_as_published for each in subscriptions)
        self.no_local = any(each.no_local for each in subscriptions)
        identifiers = sorted({each.identifier for each in subscriptions if each.identifier})
        self.identifiers = Properties([(SUBSCRIPTION_IDENTIFIER, number) for number in identifiers]).encode()

    def delivery(self, message: Message) -> Delivery:
        retain = message.retain and self.retain_as_published
        return Delivery(message, min(message.qos, self.qos), retain, self.identifiers)

    def for_own_messages(self) -> "Terms | None":
        others = [each for each in self.subscriptions if not each.no_local]  # [MQTT-3.8.3-3]
        return Terms(self.subscriber, others) if others else None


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
        self.reserved = topic == "$SYS" or topic.startswith("$SYS/")
        self.targets: list[Terms] = []
        self.addressee: Terms | None = None  # A command's own device, which is not among the targets.
        self.durable = False  # Whether a target keeps its queue on disk.
        self.heard = False  # Whether a target is more than a watcher.
        self.writer: object = None  # The last user found to have the right to publish here.


class Entry:
    """The subscribers of one filter."""

    def __init__(self) -> None:
        self.terms: dict[Subscriber, Terms] = {}


class Router:
    def __init__(self, types: TypeTable, topic_levels: int) -> None:
        self._types = types
        self._topic_levels = topic_levels
        self._filters: TopicTree[Entry] = TopicTree()
        self._routes: dict[str, Route] = {}
        self._cached_bytes = 0
        self.traffic = {name: Traffic() for name in ["", *[kind.name for kind in types]]}  # "" is untyped.

    def add(self, topic_filter: str, terms: Terms) -> None:
        entry = self._filters.get(topic_filter) or Entry()
        entry.terms[terms.subscriber] = terms
        self._filters.set(topic_filter, entry)
        self._forget(topic_filter)

    def remove(self, topic_filter: str, subscriber: Subscriber) -> None:
        entry = self._filters.get(topic_filter)
        assert entry is not None
        del entry.terms[subscriber]
        if not entry.terms:
            self._filters.remove(topic_filter)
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
        kind = self._types.type_of(topic)
        route = Route(topic, kind, self._types.device_of(topic), self.traffic[kind.name if kind else ""])
        merged: dict[Subscriber, Terms] = {}
        for entry in self._filters.filters_matching(topic):
            for subscriber, terms in entry.terms.items():
                earlier = merged.get(subscriber)
                merged[subscriber] = (
                    terms
                    if earlier is None
                    else Terms(subscriber, earlier.subscriptions + terms.subscriptions)
                )
        for subscriber, terms in merged.items():
            if route.is_command and subscriber.client_id == route.device:
                route.addressee = terms
            else:
                route.targets.append(terms)
                route.durable = route.durable or (subscriber.durable and terms.qos > 0)
                route.heard = route.heard or not isinstance(subscriber, Watcher)
        return route
