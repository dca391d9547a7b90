"""The `$SYS` topics, under Mosquitto's names. They are kept up only while somebody subscribes to them."""

from typing import TYPE_CHECKING, Final

from wakepost_gateway import VERSION
from wakepost_gateway.mqtt.packets import Message

if TYPE_CHECKING:
    from wakepost_gateway.broker.broker import Broker

EVERY_S: Final = 10


class Statistics:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._timer = broker.services.timers.new(self._tick)
        self.started_at = broker.services.clock.now
        self._fresh_as_of = (-1.0, 0)
        self.connected = 0
        self.most_connected = 0
        self.connections_accepted = 0  # Accepted, ever.
        self.packets_received = 0
        self.bytes_received = 0

    def count_connection(self) -> None:
        self.connections_accepted += 1
        self.connected += 1
        self.most_connected = max(self.most_connected, self.connected)

    def figures(self) -> dict[str, int]:
        broker, traffic = self._broker, self._broker.router.traffic.values()
        sessions = len(broker.sessions.by_client)
        return {
            "clients/connected": self.connected,
            "clients/disconnected": sessions - self.connected,
            "clients/expired": broker.sessions.expired,
            "clients/maximum": self.most_connected,
            "clients/total": sessions,
            "bytes/received": self.bytes_received,
            "bytes/sent": broker.services.flush_queue.written,
            "messages/received": self.packets_received,
            "publish/bytes/received": sum([each.size for each in traffic]),
            "publish/messages/dropped": sum(broker.queue_limits.totals.values()),
            "publish/messages/received": sum([each.messages for each in traffic]),
            "publish/messages/sent": broker.services.published,
            "retained messages/count": broker.retained.count,
            "subscriptions/count": broker.sessions.subscriptions,
        }

    def expect(self, topic_filter: str) -> None:
        """A subscription is about to be made."""
        moment = self._broker.services.clock.now, self.bytes_received
        if topic_filter.startswith("$SYS") and self._fresh_as_of != moment:
            self._fresh_as_of = moment
            self._publish()
            self._timer.set(min(self._timer.due_at, self._broker.services.clock.now + EVERY_S))

    def _tick(self) -> None:
        if self._publish():
            self._timer.set(self._broker.services.clock.now + EVERY_S)

    def _publish(self) -> bool:
        """Publishes the figures that changed, and returns whether any has a subscriber."""
        broker, heard = self._broker, False
        texts = {name: str(figure) for name, figure in self.figures().items()}
        texts["uptime"] = f"{int(broker.services.clock.now - self.started_at)} seconds"
        texts["version"] = f"wakepost version {VERSION}"
        for name, text in texts.items():
            message = Message(f"$SYS/broker/{name}", text.encode(), 0, True)
            route, last = broker.router.route(message.topic), broker.retained.get(message.topic)
            if last is None or last.payload != message.payload:
                broker.retained.hold(message)
                broker.fan_out(message, route, None)
            heard = heard or bool(route.targets)
        return heard
