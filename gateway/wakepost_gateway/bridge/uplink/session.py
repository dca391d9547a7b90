"""The bridge's session in the cloud: whether it has survived, its subscriptions, and the gateway's own status.

Session Present can mislead. If a CONNACK that said 0 was lost, the next says 1, of a session that is empty. So after
any CONNECT that went unanswered, the session must prove itself by delivering something. The bridge subscribes to its
own status, which it publishes on connecting anyway, so that an old session always has something to deliver.
"""

from collections.abc import Callable
from functools import partial

from wakepost_gateway.bridge.records import SESSION, SessionRecord
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.client.connection import ClientConnection, explain
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import (
    SUBACK,
    V5,
    Connect,
    Message,
    Publish,
    Suback,
    Subscribe,
    Subscription,
    Unsubscribe,
    Will,
)
from wakepost_gateway.mqtt.properties import RECEIVE_MAXIMUM
from wakepost_gateway.mqtt.topics import has_wildcard
from wakepost_gateway.services import Services

KEY = "bridge/session"
ONLINE, OFFLINE = b'{"online":true}', b'{"online":false}'
COMMANDS_IN_FLIGHT = 32
FILTERS_A_PACKET = 8  # AWS takes no more.
PROOF_S = 2.0  # How long after a round trip the session may take to prove itself.
REPLAY_IF_NEW, REPLAY_NEVER = 1, 2  # Retain Handling.


class Session:
    def __init__(
        self,
        services: Services,
        settings: BridgeSettings,
        types: TypeTable,
        known: Callable[[ClientConnection, bool], None],
    ) -> None:
        """`known` is told on each connection, as soon as that is certain, whether the session was kept."""
        self._services = services
        self._types = types
        self._known = known
        self._remap = Remap(settings.remap)
        data = services.journal.get(KEY)
        self.record = SESSION.decode(data) if data else SessionRecord()
        self.status_topic = self._remap.up(f"{types.site}/status") if settings.status else None
        self._will_retain = True
        self._was_in_doubt = False
        self._must_wipe = False
        self._unproven: ClientConnection | None = None
        self._asked: dict[int, dict[str, int | None]] = {}  # By packet identifier: options, or None to leave.
        self._timer = services.timers.new(partial(self.prove, False))

    def introduce(self, connection: ClientConnection, connect: Connect) -> None:
        """With no state of its own, the bridge must not inherit packet identifiers from a former life."""
        v5 = connection.channel.version == V5
        connect.clean_start = not self.record.begun and (v5 or self._must_wipe)
        connect.properties.add(RECEIVE_MAXIMUM, COMMANDS_IN_FLIGHT)
        if self.status_topic:
            connect.will = Will(Message(self.status_topic, OFFLINE, 0, self._will_retain))
        self._was_in_doubt, self.record.in_doubt = self.record.in_doubt, True
        connection.channel.wait_for(self.save())

    def turned_away(self, reason: int) -> None:
        self.record.in_doubt = self._was_in_doubt
        if reason == reasons.RETAIN_NOT_SUPPORTED:
            self._will_retain = False

    def opened(self, connection: ClientConnection, present: bool) -> None:
        if not self.record.begun and connection.channel.version != V5 and (present or self._must_wipe):
            self._must_wipe = not self._must_wipe  # In MQTT 3.1.1 a clean session ends with its connection.
            connection.close()
            return
        self._asked, self._unproven = {}, connection
        self.announce(connection, ONLINE)
        if present and self._was_in_doubt and self.record.filters:
            connection.ping(lambda: self._timer.set(self._services.clock.now + PROOF_S))
        else:
            self.prove(present and not self._was_in_doubt)

    def prove(self, kept: bool) -> None:
        connection, self._unproven = self._unproven, None
        if connection is None or connection.closed:
            return
        self._timer.cancel()
        if not kept:
            self.record.filters = {}
        self._known(connection, kept)
        self.record.begun, self.record.in_doubt = True, False
        batch = self.save()
        if self._subscribe(
            connection
        ):  # No subscription may outlive the knowledge that the session is a new one.
            connection.channel.wait_for(batch)

    def closed(self) -> None:
        self._unproven = None
        self._timer.cancel()

    def announce(self, connection: ClientConnection, payload: bytes) -> None:
        """At QoS 0, like the will: both are retained, and neither may pile up in our own session."""
        if self.status_topic:
            connection.channel.send(
                Publish(Message(self.status_topic, payload), 0, connection.retain_available)
            )

    def acknowledged(self, connection: ClientConnection, suback: Suback) -> None:
        connection.window.acknowledge(("filters", suback.packet_id))
        asked = self._asked.pop(suback.packet_id, {})
        codes = suback.reasons if suback.kind == SUBACK else [0] * len(asked)
        for (topic_filter, options), reason in zip(asked.items(), codes, strict=False):
            if options is None:
                self.record.filters.pop(topic_filter, None)
            elif reason < reasons.FAILURE:
                self.record.filters[topic_filter] = options
            else:
                self._complain(topic_filter, explain(reason, suback.detail), reason)
        if asked:
            self.save()

    def save(self) -> int:
        self._services.journal.put(KEY, SESSION.encode(self.record))
        return self._services.journal.require()

    def _wanted(self, connection: ClientConnection) -> list[Subscription]:
        """None is at QoS 0. RabbitMQ would give it a queue on one node, and hold up CONNECT while that is down."""
        least = min(1, connection.maximum_qos)
        wanted = (
            [Subscription(self.status_topic, least, False, False, REPLAY_NEVER)] if self.status_topic else []
        )
        for kind in self._types:
            if kind.way == "down":
                qos = min(
                    max(kind.qos if kind.uplink_qos is None else kind.uplink_qos, 1), connection.maximum_qos
                )
                replay = REPLAY_IF_NEW if kind.retain else REPLAY_NEVER
                for topic_filter in self._remap.filters(self._types.topic_filter(kind)):
                    if connection.wildcards_available or not has_wildcard(topic_filter):
                        wanted.append(Subscription(topic_filter, qos, True, False, replay))
                    else:
                        self._complain(topic_filter, "it has no wildcard subscriptions", 0)
        return wanted

    def _subscribe(self, connection: ClientConnection) -> bool:
        """Asks only for what the cloud is not known to have. Returns whether there was any."""
        held, wanted = self.record.filters, {each.topic_filter: each for each in self._wanted(connection)}
        stale = [topic_filter for topic_filter in held if topic_filter not in wanted]
        missing = [each for each in wanted.values() if held.get(each.topic_filter) != each.options]
        for start in range(0, len(stale), FILTERS_A_PACKET):
            filters, number = stale[start : start + FILTERS_A_PACKET], len(self._asked) + 1
            self._asked[number] = dict.fromkeys(filters)
            connection.request(("filters", number), Unsubscribe(number, filters))
        for start in range(0, len(missing), FILTERS_A_PACKET):
            some, number = missing[start : start + FILTERS_A_PACKET], len(self._asked) + 1
            self._asked[number] = {each.topic_filter: each.options for each in some}
            connection.request(("filters", number), Subscribe(number, some))
        return bool(self._asked)

    def _complain(self, topic_filter: str, cause: str, reason: int) -> None:
        text = f"the cloud will not send us {topic_filter!r}: {cause}"
        self._services.events.emit("alert", text, "", reason)
