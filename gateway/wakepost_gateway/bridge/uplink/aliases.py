"""Topic aliases for messages to the cloud, and the order of sending that gets the most from them.

The aliases go to the first topics that are sent. But some clouds allow only 5 to 10, and a fleet has far more topics.
So a backlog is sent with each topic's messages together, and the last alias is reassigned to each topic in turn.
"""

from collections import deque

from wakepost_gateway.bridge.spool.fair_queue import FairQueue, peek_at
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import Publish

ALIAS_BYTES = 3  # What the Topic Alias property adds to each packet that sets or uses an alias.
LOOK_AHEAD_MESSAGES = 1000


class Aliases:
    """The channel's `AliasPolicy`."""

    def __init__(self) -> None:
        self.maximum = 0
        # On all connections. It is negative while aliases have been set but not yet used.
        self.saved_bytes = 0
        self.topic_repeats = False  # Whether the next packet will be followed by another on the same topic.
        self._aliases: dict[str, int] = {}  # In the order of their numbers.

    def reset(self, maximum: int) -> None:
        """Aliases last for one connection."""
        self.maximum, self._aliases = maximum, {}

    def has_room_for(self, topics: set[str]) -> bool:
        """Whether each of these topics has an alias, or can get a free one."""
        return len(self._aliases) + len(topics.difference(self._aliases)) <= self.maximum

    def apply(self, publish: Publish) -> None:
        topic, repeats, self.topic_repeats = publish.topic, self.topic_repeats, False
        if alias := self._aliases.get(topic):
            publish.alias, publish.topic = alias, ""
            self.saved_bytes += len(topic.encode()) - ALIAS_BYTES
        elif len(topic) > 2 * ALIAS_BYTES and (repeats or len(self._aliases) < self.maximum):
            if len(self._aliases) == self.maximum:
                self._aliases.popitem()  # Frees the last alias.
            publish.alias = self._aliases[topic] = len(self._aliases) + 1
            self.saved_bytes -= ALIAS_BYTES


class LookAhead:
    """Chooses the order in which a backlog is sent: grouped by topic, if there are too few aliases for its topics."""

    def __init__(self, queue: FairQueue, aliases: Aliases) -> None:
        self._queue = queue
        self._aliases = aliases
        self._planned: deque[Delivery] = deque()

    def next(self) -> Delivery:
        """Returns the next delivery, and sets `Aliases.topic_repeats` for it. The queue must be ready."""
        queue, planned = self._queue.common, self._planned
        while planned and planned[0].position not in queue.open:  # It has expired since it was planned.
            planned.popleft()
        if not planned:
            if not self._aliases.maximum or queue.length <= 1:
                self._aliases.topic_repeats = not queue.length  # A device's own queue sends a turn at a time.
                return self._queue.head()
            self._plan()
        delivery = planned.popleft()
        self._aliases.topic_repeats = len(planned) > 0 and planned[0].message.topic == delivery.message.topic
        return delivery

    def _plan(self) -> None:
        deliveries = peek_at(self._queue.common, LOOK_AHEAD_MESSAGES)
        by_topic: dict[str, list[Delivery]] = {}
        for delivery in deliveries:
            by_topic.setdefault(delivery.message.topic, []).append(delivery)
        if self._aliases.has_room_for(set(by_topic)):
            self._planned.extend(deliveries)
        else:
            for group in by_topic.values():
                self._planned.extend(group)
