"""The bridge's MQTT session in the cloud: whether it survived, its subscriptions, and the gateway's status topic.

Session Present can mislead. If a CONNACK that said 0 is lost, the next one says 1, though the session is new and empty.
So after a CONNECT that got no answer, the bridge trusts the session only once it delivers a message, which an empty
session cannot. To make sure that an old session has one to deliver, the bridge subscribes to its own status topic, on
which it publishes after every connect.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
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

ONLINE, OFFLINE = b'{"online":true}', b'{"online":false}'
COMMANDS_IN_FLIGHT = 32
MAX_FILTERS_PER_PACKET = 8  # The limit of AWS IoT Core.
VERIFY_TIMEOUT_S = 2.0  # How long to wait for a delivery, after one round trip.
REPLAY_IF_NEW, REPLAY_NEVER = 1, 2  # Values of the subscription option Retain Handling.


class State(Enum):
    DISCONNECTED = auto()
    CONNECTING = auto()  # CONNECT is sent, and Session Present can be trusted.
    CONNECTING_UNVERIFIED = auto()  # The same, but an earlier CONNECT may have created an empty session.
    VERIFYING = auto()  # CONNACK has come. We wait for a delivery, to show that the session is the old one.
    READY = auto()  # We know whether the session was kept, and messages may be sent.


class Session:
    def __init__(
        self,
        services: Services,
        settings: BridgeSettings,
        types: TypeTable,
        receipts_topic: str | None,
        spare_packet_ids: Callable[[], Iterator[int]],
        on_ready: Callable[[ClientConnection, bool], None],
    ) -> None:
        """`on_ready(connection, session_kept)` is called each time that the state becomes READY."""
        self._services = services
        self._types = types
        self._receipts_topic = receipts_topic
        self._spare_packet_ids = spare_packet_ids
        self._on_ready = on_ready
        self._remap = Remap(settings.remap)
        self.record = SESSION.get(services.journal) or SessionRecord()
        self.status_topic = self._remap.up(f"{types.site}/status") if settings.status else None
        self._state = State.DISCONNECTED
        self._connection: ClientConnection | None = None
        self._will_retain = True
        self._needs_clean_session = False  # MQTT 3.1.1 only: see `on_open`.
        # Each SUBSCRIBE and UNSUBSCRIBE in flight, by packet identifier: its filters, with their options or None.
        self._requests: dict[int, dict[str, int | None]] = {}
        self._verify_timer = services.timers.new(partial(self._finish_verifying, False))

    def prepare_connect(self, connection: ClientConnection, connect: Connect) -> None:
        # A new database starts clean. Otherwise it could inherit the QoS 2 packet identifiers of an earlier one.
        v5 = connection.channel.version == V5
        connect.clean_start = not self.record.established and (v5 or self._needs_clean_session)
        connect.properties.add(RECEIVE_MAXIMUM, COMMANDS_IN_FLIGHT)
        if self.status_topic:
            connect.will = Will(Message(self.status_topic, OFFLINE, 0, self._will_retain))
        self._connection = connection
        self._state = State.CONNECTING_UNVERIFIED if self.record.unverified else State.CONNECTING
        self.record.unverified = True
        connection.channel.wait_for(self.save())

    def on_connect_refused(self, reason: int) -> None:
        # A refused CONNECT cannot have changed the session.
        self.record.unverified = self._state is State.CONNECTING_UNVERIFIED
        if reason == reasons.RETAIN_NOT_SUPPORTED:
            self._will_retain = False

    def on_open(self, connection: ClientConnection, session_present: bool) -> None:
        v5 = connection.channel.version == V5
        if not self.record.established and not v5 and (session_present or self._needs_clean_session):
            # In MQTT 3.1.1 a clean session ends with its connection. So discarding an earlier database's session
            # takes three connections: one that finds it, one with Clean Session, and one that starts ours.
            self._needs_clean_session = not self._needs_clean_session
            connection.close()
            return
        self._requests = {}
        self.publish_status(connection, ONLINE)
        if session_present and self._state is State.CONNECTING_UNVERIFIED and self.record.filters:
            self._state = State.VERIFYING
            connection.ping(lambda: self._verify_timer.set(self._services.clock.now + VERIFY_TIMEOUT_S))
        else:
            self._become_ready(connection, session_present and self._state is State.CONNECTING)

    def on_delivery(self) -> None:
        """The cloud has sent PUBLISH or PUBREL, which an empty session would not."""
        self._finish_verifying(True)

    def on_suback(self, connection: ClientConnection, suback: Suback) -> None:
        """Takes a SUBACK or an UNSUBACK."""
        connection.window.acknowledge(("filters", suback.packet_id))
        request = self._requests.pop(suback.packet_id, {})
        codes = suback.reasons if suback.kind == SUBACK else [0] * len(request)
        for (topic_filter, options), reason in zip(request.items(), codes, strict=False):
            if options is None:
                self.record.filters.pop(topic_filter, None)
            elif reason < reasons.FAILURE:
                self.record.filters[topic_filter] = options
            else:
                self._alert_denied(topic_filter, explain(reason, suback.detail), reason)
        if request:
            self.save()

    def on_close(self) -> None:
        self._state, self._connection = State.DISCONNECTED, None
        self._verify_timer.cancel()

    def publish_status(self, connection: ClientConnection, payload: bytes) -> None:
        """Uses QoS 0, as the will does, so that our own subscription does not queue either while we are offline."""
        if self.status_topic:
            connection.channel.send(
                Publish(Message(self.status_topic, payload), 0, connection.retain_available)
            )

    def save(self) -> int:
        """Returns the number of the batch that commits the record."""
        SESSION.put(self._services.journal, "", self.record)
        return self._services.journal.require()

    def _finish_verifying(self, session_kept: bool) -> None:
        if self._state is State.VERIFYING:
            assert self._connection is not None
            self._verify_timer.cancel()
            self._become_ready(self._connection, session_kept)

    def _become_ready(self, connection: ClientConnection, session_kept: bool) -> None:
        self._state = State.READY
        if not session_kept:
            self.record.filters = {}
        self._on_ready(connection, session_kept)
        self.record.established, self.record.unverified = True, False
        batch = self.save()
        self._update_subscriptions(connection)
        if self._requests:
            # Commit first. After a crash, a delivery on a new subscription would make a new session look old.
            connection.channel.wait_for(batch)

    def _wanted_subscriptions(self, connection: ClientConnection) -> list[Subscription]:
        """Avoids QoS 0: RabbitMQ ties such a subscription to one node, and stalls CONNECT while that node is down."""
        wanted = [
            Subscription(topic, min(1, connection.maximum_qos), False, False, REPLAY_NEVER)
            for topic in (self.status_topic, self._receipts_topic)
            if topic
        ]
        for message_type in self._types:
            if message_type.way != "down":
                continue
            qos = min(max(message_type.cloud_qos, 1), connection.maximum_qos)
            replay = REPLAY_IF_NEW if message_type.retain else REPLAY_NEVER
            for topic_filter in self._remap.filters(self._types.topic_filter(message_type)):
                if connection.wildcards_available or not has_wildcard(topic_filter):
                    wanted.append(Subscription(topic_filter, qos, True, False, replay))
                else:
                    self._alert_denied(topic_filter, "it has no wildcard subscriptions", 0)
        return wanted

    def _update_subscriptions(self, connection: ClientConnection) -> None:
        """Subscribes to what the session lacks, and unsubscribes from what the settings no longer need."""
        granted = self.record.filters
        wanted = {each.topic_filter: each for each in self._wanted_subscriptions(connection)}
        stale = [topic_filter for topic_filter in granted if topic_filter not in wanted]
        missing = [each for each in wanted.values() if granted.get(each.topic_filter) != each.options]
        packet_ids = self._spare_packet_ids()
        for start in range(0, len(stale), MAX_FILTERS_PER_PACKET):
            filters, packet_id = stale[start : start + MAX_FILTERS_PER_PACKET], next(packet_ids)
            self._requests[packet_id] = dict.fromkeys(filters)
            connection.request(("filters", packet_id), Unsubscribe(packet_id, filters))
        for start in range(0, len(missing), MAX_FILTERS_PER_PACKET):
            subscriptions, packet_id = missing[start : start + MAX_FILTERS_PER_PACKET], next(packet_ids)
            self._requests[packet_id] = {each.topic_filter: each.options for each in subscriptions}
            connection.request(("filters", packet_id), Subscribe(packet_id, subscriptions))

    def _alert_denied(self, topic_filter: str, cause: str, reason: int) -> None:
        text = f"the cloud denies the subscription to {topic_filter!r}: {cause}"
        self._services.events.emit("alert", text, "", reason)
