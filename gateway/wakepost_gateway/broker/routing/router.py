"""Finds the subscribers of a topic. The result is a `Route`, which is cached until the subscriptions change."""

from typing import Final

from wakepost_gateway.broker.routing.retained import Slot
from wakepost_gateway.broker.routing.subscriber import DeliveryOptions, Subscriber, Watcher, merge
from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.topics import SHARE, has_control_character, has_wildcard, is_too_long, matches
from wakepost_gateway.mqtt.tree import TopicTree
from wakepost_gateway.runtime.memory import MemoryBudget

CACHE_BYTES: Final = 48_000_000  # For the cache of routes. Under a small memory budget, it gets less.
ROUTE_OVERHEAD_BYTES: Final = 300  # Roughly what a route costs in memory, without its topic and targets.
TARGETS_OVERHEAD_BYTES: Final = 100  # The same for a tuple of targets,
MERGED_OPTIONS_BYTES: Final = 200  # and for a target that merges overlapping subscriptions.
# A full cache takes no more routes, so that it still serves its part of a larger set of topics. In case its topics
# have gone out of use, it is emptied after this many misses for each route that it holds.
MISSES_PER_ROUTE: Final = 8

Targets = tuple[DeliveryOptions, ...]


class Traffic:
    """The number of messages accepted of one message type, and the total size of their payloads in bytes."""

    def __init__(self) -> None:
        self.messages = 0
        self.size = 0

    def count(self, message: Message) -> None:
        self.messages += 1
        self.size += len(message.payload)


class Route:
    """Everything about a message that depends only on its topic: its type, its device and its subscribers."""

    def __init__(self, topic: str, message_type: MessageType | None, device: str, traffic: Traffic) -> None:
        self.topic = topic
        self.message_type = message_type
        self.device = device
        self.traffic = traffic
        # An upward type goes from a device toward the cloud.
        self.upward = message_type is not None and message_type.way == "up"
        self.is_command = message_type is not None and message_type.name == "command"
        self.is_reserved = topic.startswith("$") and _is_reserved(topic)
        self.targets: Targets = ()
        # On a command topic, the device's own subscription. It is not in `targets`, because `Commands` serves it.
        self.command_target: DeliveryOptions | None = None
        self.durable = False  # Whether any target would queue a QoS 1 or 2 message on disk.
        self.has_subscribers = False  # Whether any target is a session or a group, rather than a `Watcher`.
        # The last user that was allowed to publish here, cached so that its filters are not matched each time.
        self.authorized_user: object = None
        self.retained: Slot | None = None  # Where the topic's retained message was last stored.
        self.memory_bytes = 0  # What it counts as in the cache.

    def deliver(self, message: Message, sender: Subscriber | None) -> None:
        """Hands a message to every target."""
        for options in self.targets:
            if not (options.no_local and options.subscriber is sender):  # [MQTT-3.8.3-3]
                options.subscriber.deliver(message, options)
            elif options.for_own_messages is not None:
                options.subscriber.deliver(message, options.for_own_messages)


class FilterSubscribers:
    """The subscribers of one topic filter. Most filters have only one, so the dict is not made until a second."""

    def __init__(self, first: DeliveryOptions) -> None:
        self._single: DeliveryOptions | None = first
        self._by_subscriber: dict[Subscriber, DeliveryOptions] | None = None

    def add(self, options: DeliveryOptions) -> None:
        if self._by_subscriber is None:
            self._by_subscriber = {each.subscriber: each for each in self.targets()}
            self._single = None
        self._by_subscriber[options.subscriber] = options

    def remove(self, subscriber: Subscriber) -> bool:
        """Returns whether any subscriber is left."""
        if self._by_subscriber is not None:
            del self._by_subscriber[subscriber]
        return bool(self._by_subscriber)

    def targets(self) -> list[DeliveryOptions]:
        return [self._single] if self._single is not None else list((self._by_subscriber or {}).values())


class Router:
    def __init__(self, types: TypeTable, max_topic_levels: int, memory: MemoryBudget) -> None:
        self._memory = memory
        self._types = types
        self._max_topic_levels = max_topic_levels
        self._by_filter: dict[str, FilterSubscribers] = {}
        self._wildcards: TopicTree[FilterSubscribers] = TopicTree()
        self._cache: dict[str, Route] = {}
        # Topics that only wildcards match mostly have the same targets, so their routes share one tuple.
        self._shared_targets: dict[Targets, Targets] = {}
        self._misses = 0  # Since the cache became full.
        self._cache_limit = min(CACHE_BYTES, memory.cache_limit)
        # By the name of the message type. Topics that have no type count under "".
        self.traffic = {name: Traffic() for name in ["", *[each.name for each in types]]}

    def add(self, topic_filter: str, options: DeliveryOptions) -> None:
        """Adds a subscription, or replaces the one that the same subscriber has to this filter."""
        if topic_filter in self._by_filter:
            self._by_filter[topic_filter].add(options)
        else:
            self._by_filter[topic_filter] = FilterSubscribers(options)
            if has_wildcard(topic_filter):
                self._wildcards.add(topic_filter, self._by_filter[topic_filter])
        self._invalidate(topic_filter)

    def remove(self, topic_filter: str, subscriber: Subscriber) -> None:
        if not self._by_filter[topic_filter].remove(subscriber):
            del self._by_filter[topic_filter]
            if has_wildcard(topic_filter):
                self._wildcards.remove(topic_filter)
        self._invalidate(topic_filter)

    def route(self, topic: str) -> Route:
        """Raises `Refusal` if the topic is too deep or too long, or holds a control character."""
        route = self._cache.get(topic)
        if route is None:
            route = self._build(topic)
            if self._memory.routes < self._cache_limit:
                self._add_to_cache(route)
            else:
                self._misses += 1
                if self._misses > MISSES_PER_ROUTE * len(self._cache):
                    self.clear_cache()
        return route

    def check_depth(self, topic: str, reason: int) -> None:
        if topic.count("/") >= self._max_topic_levels:
            raise Refusal(reason, f"a topic may have at most {self._max_topic_levels} levels")

    def clear_cache(self) -> None:
        self._cache.clear()
        self._shared_targets.clear()
        self._memory.routes = self._misses = 0

    def _add_to_cache(self, route: Route) -> None:
        route.memory_bytes = ROUTE_OVERHEAD_BYTES + 2 * len(route.topic)
        targets = route.targets
        if route.topic not in self._by_filter:
            route.targets = self._shared_targets.setdefault(targets, targets)
        if route.targets is targets:
            route.memory_bytes += TARGETS_OVERHEAD_BYTES
            for options in targets:
                route.memory_bytes += 8 + (MERGED_OPTIONS_BYTES if options.is_merged else 0)
        self._cache[route.topic] = route
        self._memory.routes += route.memory_bytes

    def _invalidate(self, topic_filter: str) -> None:
        """Drops the cached routes that a filter could match. For a wildcard filter, it drops them all."""
        if has_wildcard(topic_filter):
            self.clear_cache()
        elif (route := self._cache.pop(topic_filter, None)) is not None:
            self._memory.routes -= route.memory_bytes

    def _build(self, topic: str) -> Route:
        self.check_depth(topic, reasons.TOPIC_NAME_INVALID)
        if has_control_character(topic):  # Many subscribers would disconnect on receiving it (section 5.4.9).
            raise Refusal(reasons.TOPIC_NAME_INVALID, f"the topic {topic!r} holds a control character")
        if is_too_long(topic):
            raise Refusal(reasons.TOPIC_NAME_INVALID, "a topic may have at most 65,535 bytes")
        message_type = self._types.type_of(topic)
        traffic = self.traffic[message_type.name if message_type else ""]
        route = Route(topic, message_type, self._types.device_of(topic), traffic)
        matching = self._wildcards.filters_matching(topic)
        if topic in self._by_filter:
            matching.append(self._by_filter[topic])
        targets: list[DeliveryOptions] = []
        for options in matching[0].targets() if len(matching) == 1 else _merged_targets(matching):
            subscriber = options.subscriber
            if not subscriber.may_read(topic):  # Rights are checked here, once, and not for each message.
                continue
            if route.is_command and subscriber.client_id == route.device:
                route.command_target = options
            else:
                targets.append(options)
                route.durable = route.durable or (subscriber.durable and options.qos > 0)
                route.has_subscribers = route.has_subscribers or not isinstance(subscriber, Watcher)
        route.targets = tuple(targets)
        return route


def _is_reserved(topic: str) -> bool:
    """Clients may not publish under `$share`, nor under `$SYS`, except where Mosquitto's bridges report their state."""
    is_own = topic == "$SYS" or topic.startswith(("$SYS/", SHARE))
    return is_own and not matches("$SYS/broker/connection/+/state", topic)


def _merged_targets(matching: list[FilterSubscribers]) -> list[DeliveryOptions]:
    """Returns one target for each subscriber, however many of its filters match."""
    targets = [options for subscribers in matching for options in subscribers.targets()]
    if len({options.subscriber for options in targets}) == len(targets):
        return targets
    by_subscriber: dict[Subscriber, list[DeliveryOptions]] = {}
    for options in targets:
        by_subscriber.setdefault(options.subscriber, []).append(options)
    return [merge(overlapping) for overlapping in by_subscriber.values()]
