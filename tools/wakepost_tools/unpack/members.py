"""Shares a group's work on a broker that has no shared subscriptions, such as RabbitMQ.

Every member receives every pack, and publishes only those of its own sites. The members announce themselves on one
topic, and all work out the same owner for a site by rendezvous hashing. While they disagree, a pack may be published
twice or by nobody, and then its gateway resends it.
"""

from collections.abc import Callable
from hashlib import blake2b

from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.mqtt.packets import Message, Publish
from wakepost_gateway.services import Services

HEARTBEAT_S = 2
GONE_AFTER_S = 7
MAX_MEMBERS = 100


class Members:
    def __init__(self, services: Services, topic: str, own_id: str, on_change: Callable[[], None]) -> None:
        self.topic = topic
        self._clock = services.clock
        self._own_id = own_id.encode()
        self._on_change = on_change
        self._heard_at: dict[bytes, float] = {}  # For each of the others.
        self._connection: ClientConnection | None = None
        self._timer = services.timers.new(self._beat)

    def owns(self, site: str) -> bool:
        members = [self._own_id, *self._heard_at]
        return max(members, key=lambda each: blake2b(each + b" " + site.encode()).digest()) == self._own_id

    def start(self, connection: ClientConnection) -> None:
        self._connection = connection
        self._beat()

    def on_heartbeat(self, member: bytes) -> None:
        is_new = member not in self._heard_at
        if member == self._own_id or (is_new and len(self._heard_at) >= MAX_MEMBERS):
            return
        self._heard_at[member] = self._clock.now
        if is_new:
            self._timer.set(self._clock.now)  # So that it learns of us at once.
            self._on_change()

    def _beat(self) -> None:
        if self._connection is None or not self._connection.open:
            return
        self._connection.channel.send(Publish(Message(self.topic, self._own_id), 0, False))
        self._timer.set(self._clock.now + HEARTBEAT_S)
        living = {each: at for each, at in self._heard_at.items() if at > self._clock.now - GONE_AFTER_S}
        if len(living) < len(self._heard_at):
            self._heard_at = living
            self._on_change()
