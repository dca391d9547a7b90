"""Publishes the broker's counters under `$SYS/broker/`. They are updated only while they have a subscriber."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway import VERSION
from wakepost_gateway.broker.routing.retained import RetainedMessages
from wakepost_gateway.broker.routing.router import Router
from wakepost_gateway.broker.statistics import Statistics
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.services import Services

UPDATE_INTERVAL_S: Final = 10


class SysTopics:
    def __init__(
        self,
        services: Services,
        router: Router,
        retained: RetainedMessages,
        statistics: Statistics,
        read_counters: Callable[[], dict[str, int]],
    ) -> None:
        self._clock = services.clock
        self._router = router
        self._retained = retained
        self._statistics = statistics
        self._read_counters = read_counters
        self._timer = services.timers.new(self._on_timer)
        self._last_refresh = (-1.0, 0)  # The time, and the bytes received by then.

    def before_subscribe(self, topic_filter: str) -> None:
        """Brings the topics up to date for a new `$SYS` subscription, and starts the periodic updates.

        Many subscriptions that arrive in one read share one update.
        """
        moment = self._clock.now, self._statistics.bytes_received
        if topic_filter.startswith("$SYS") and self._last_refresh != moment:
            self._last_refresh = moment
            self._publish_changes()
            self._timer.set(min(self._timer.due_at, self._clock.now + UPDATE_INTERVAL_S))

    def _on_timer(self) -> None:
        if self._publish_changes():
            self._timer.set(self._clock.now + UPDATE_INTERVAL_S)

    def _publish_changes(self) -> bool:
        """Publishes the values that have changed. Returns whether any `$SYS` topic has a subscriber."""
        values = {name: str(count) for name, count in self._read_counters().items()}
        values["uptime"] = f"{int(self._clock.now - self._statistics.started_at)} seconds"
        values["version"] = f"wakepost version {VERSION}"
        subscribed = False
        for name, value in values.items():
            message = Message(f"$SYS/broker/{name}", value.encode(), 0, True)
            route, previous = self._router.route(message.topic), self._retained.get(message.topic)
            if previous is None or previous.payload != message.payload:
                self._retained.store_in_memory(message)
                route.deliver(message, None)
            subscribed = subscribed or bool(route.targets)
        return subscribed
