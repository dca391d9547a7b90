"""Spends the cloud's topic aliases where they save most.

An alias costs three bytes each time that it is set or used, and saves the topic each time that it is used. While
a backlog drains we can see which topics will come again. Otherwise a free alias is a bet on the first topic to ask,
and one that has proved a poor bet is moved, at a cost that earlier savings pay.
"""

from collections import Counter, deque

from wakepost_gateway.bridge.spool.backlogs import Backlog
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import Publish

COST = 3
LOOK_AHEAD = 1000
MAX_COUNTED = 20_000
UNKNOWN = -1


class Aliases:
    def __init__(self) -> None:
        self.maximum = 0
        self.saved = 0  # Bytes, on all connections. Below zero while bets have not paid.
        self.coming = UNKNOWN  # How many more are about to follow on the topic of the next packet.
        self._aliases: dict[str, int] = {}
        self._topics: list[str] = []
        self._uses: Counter[str] = Counter()
        self._hand = 0

    def reset(self, maximum: int) -> None:
        self.maximum = maximum
        self._aliases, self._topics, self._uses = {}, [], Counter()

    def apply(self, publish: Publish) -> None:
        topic, coming, self.coming = publish.topic, self.coming, UNKNOWN
        if len(self._uses) >= MAX_COUNTED + len(self._topics):
            self._uses = Counter({each: self._uses[each] // 2 for each in self._topics})
        self._uses[topic] += 1
        if alias := self._aliases.get(topic):
            publish.alias, publish.topic = alias, ""
            self.saved += len(topic.encode()) - COST
        elif len(topic) > 2 * COST and (alias := self._choose(topic, coming)):
            if alias > len(self._topics):
                self._topics.append(topic)
            else:
                del self._aliases[self._topics[alias - 1]]
                self._topics[alias - 1] = topic
            publish.alias = self._aliases[topic] = alias
            self.saved -= COST

    def _choose(self, topic: str, coming: int) -> int:
        if len(self._topics) < self.maximum:
            may_bet = coming == UNKNOWN and self.saved > -COST * self.maximum
            return len(self._topics) + 1 if may_bet or coming > 0 or self._uses[topic] > 1 else 0
        if coming > 0:
            return self.maximum  # Each run in turn borrows the last one.
        self._hand = self._hand % self.maximum + 1
        holder = self._topics[self._hand - 1]
        much_better = self._uses[topic] * len(topic) > 2 * (self._uses[holder] + 1) * len(holder)
        return self._hand if much_better and self.saved > -COST * self.maximum - COST else 0


class Runs:
    """Looks ahead in a backlog. With more topics than aliases, it sends each topic's messages together."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._plan: deque[tuple[Delivery, int]] = deque()

    def next(self, aliases: int) -> tuple[Delivery, int]:
        """A delivery, and how many are to follow on its topic. Something must be waiting."""
        queue = self._backlog.queue
        while self._plan:
            delivery, coming = self._plan.popleft()
            if delivery.position in queue.open:
                return delivery, coming
        if not aliases or queue.length == 1:
            return self._backlog.head(), UNKNOWN
        deliveries = self._backlog.peek(LOOK_AHEAD)
        left = Counter(delivery.message.topic for delivery in deliveries)
        if len(left) > aliases:
            places = {topic: place for place, topic in enumerate(left)}
            deliveries.sort(key=lambda delivery: places[delivery.message.topic])
        beyond = UNKNOWN if queue.waiting else 0
        for delivery in deliveries:
            left[delivery.message.topic] -= 1
            self._plan.append((delivery, left[delivery.message.topic] or beyond))
        return self._plan.popleft()
