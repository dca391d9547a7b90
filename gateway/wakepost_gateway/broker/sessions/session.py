"""A client's session (section 4.1): its queue, subscriptions and will, and how long they outlive its connection."""

from collections.abc import Callable

from wakepost_gateway.broker.auth.identity import Identity, RuledIdentity
from wakepost_gateway.broker.publisher import Publisher
from wakepost_gateway.broker.queues.commands import Commands
from wakepost_gateway.broker.queues.consumer import Consumer
from wakepost_gateway.broker.queues.drops import SESSION_ENDED, Drops
from wakepost_gateway.broker.queues.groups import Groups
from wakepost_gateway.broker.queues.limits import QueueLimits
from wakepost_gateway.broker.sessions.subscriptions import SubscriptionRegistry, Subscriptions
from wakepost_gateway.broker.sessions.will_quota import WillQuota
from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.delivery.origins import FromCommand, FromGroup
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.delivery.records import message_from, message_record
from wakepost_gateway.mqtt.packets import NEVER, NO_EXPIRY, Publish, Will
from wakepost_gateway.runtime.timers import SLACK_S
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import SESSION, SessionRecord, WillRecord

CloseConnection = Callable[[int, str], None]  # Takes a reason code and a reason string.
OnSessionEnd = Callable[[str, bool], None]  # Takes the client identifier, and whether the session expired.


class SessionContext:
    """The parts of the broker that sessions use. All sessions share one instance."""

    def __init__(
        self,
        services: Services,
        queue_limits: QueueLimits,
        drops: Drops,
        groups: Groups,
        commands: Commands,
        publisher: Publisher,
        subscriptions: SubscriptionRegistry,
        will_quota: WillQuota,
    ) -> None:
        self.services = services
        self.queue_limits = queue_limits
        self.drops = drops
        self.groups = groups
        self.commands = commands
        self.publisher = publisher
        self.subscriptions = subscriptions
        self.will_quota = will_quota


class Session(Consumer):
    """A session that starts with a Session Expiry Interval is durable: all of it is stored on disk.

    Any other session is stored only if it has a will, so that the will can be published after a crash.
    """

    def __init__(
        self, context: SessionContext, client_id: str, identity: Identity, durable: bool, on_end: OnSessionEnd
    ) -> None:
        super().__init__(context.services, context.queue_limits, context.drops, client_id, durable)
        self._context = context
        self._on_end = on_end
        self._close_connection: CloseConnection | None = None
        self.identity = identity
        self.subscriptions = Subscriptions(context.subscriptions, self)
        self.expiry_s = 0
        self.seen_at = context.services.clock.now  # When the client last connected or disconnected.
        self._will: Will | None = None
        # While the client is offline: when its will is to be published, and when the session expires.
        self.will_at = NEVER
        self.ends_at = NEVER
        self._timer = context.services.timers.new(self._check_deadlines)
        self._stored = False
        self._ended = False

    @property
    def will(self) -> Will | None:
        return self._will

    @will.setter
    def will(self, will: Will | None) -> None:
        self._context.will_quota.replace(self._will, will)
        self._will = will

    def has_expiry_and_will(self, expiry_s: int, will: Will | None) -> bool:
        return expiry_s == self.expiry_s and _same_will(self._will, will)

    def may_read(self, topic: str) -> bool:
        """A device's subscriptions lie wholly within its rights, so only access rules need checking."""
        identity = self.identity
        return not isinstance(identity, RuledIdentity) or identity.may_read_all(topic)

    def attach(self, channel: Channel, close: CloseConnection, expiry_s: int, will: Will | None) -> None:
        """Starts using a new connection. A will that was waiting for its delay is cancelled [MQTT-3.1.3-9]."""
        self._channel, self._close_connection = channel, close
        self.expiry_s, self.will = expiry_s, will
        self.maximum_packet_size = channel.maximum_packet_size
        self.will_at = self.ends_at = NEVER
        self._timer.cancel()
        self._mark_seen()
        if self.queued:
            self.flow.outbound.before_resend = self._withdraw_stale
            # Its rights may have changed since the messages were queued.
            if isinstance(self.identity, RuledIdentity):
                self.flow.outbound.screen_backlog(self.may_read)
        self.flow.outbound.attach(channel)
        self.send_pending()

    def detach(self) -> None:
        """The connection has closed. This starts the will delay and the expiry interval, which may both be 0."""
        self._channel = self._close_connection = None
        self.flow.outbound.detach()
        self._mark_seen()
        self.unload()
        if not self.queued and not self.flow.inbound.unreleased:
            self._discard_flow()
        self._set_deadlines()
        self._check_deadlines()

    def unload(self) -> None:
        """Leaves no message in memory for an offline client. Its groups' messages go to their other members."""
        self._context.groups.requeue_unacknowledged(self)
        self.flow.queue.unload()
        self.subscriptions.unload()

    def disconnect(self, reason: int, detail: str) -> None:
        """Closes the client's connection, if it has one. The connection then calls `detach`."""
        if self._close_connection is not None:
            self._close_connection(reason, detail)

    def send_pending(self) -> None:
        """Sends what there is room for: first the queue, then retained messages, commands and groups' messages."""
        channel = self._channel
        if channel is None:
            return
        self.flow.outbound.pump()
        self.subscriptions.send_retained(channel)
        self._context.commands.dispatch(self)
        for group in self.subscriptions.groups:
            group.dispatch()

    def send_unqueued(self, packet: Publish) -> None:
        """Sends a message at QoS 0 that no subscription asked for, if the client is connected."""
        if self._channel is not None:
            self._channel.publish(packet)

    def end(self, expired: bool = False) -> None:
        """Deletes the session, and publishes its will if that is still waiting [MQTT-3.1.2-8]."""
        self._ended = True
        self._timer.discard()
        self._on_end(self.client_id, expired)
        self.subscriptions.discard()
        if self.durable and self.queued:
            self._drops.count(self.client_id, SESSION_ENDED, self.queued)
        self._discard_flow()
        if self._stored:
            SESSION.delete(self._services.journal, self.client_id)
        self._publish_will()

    def save(self) -> None:
        """The journal calls this before a commit, if the session has changed."""
        if self._ended:
            return
        will = self.will
        record = SessionRecord(
            self.identity.owner,
            self.durable,
            self.expiry_s,
            self.connected,
            self.seen_at,
            self.maximum_packet_size,
            None if will is None else WillRecord(message_record(will.message), will.delay_s, will.expiry_s),
        )
        SESSION.put(self._services.journal, self.client_id, record)
        self._stored = True

    def restore(self, record: SessionRecord) -> None:
        """Loads a stored session. Its will delay restarts, as the client could not reconnect while we were off."""
        self._stored = True
        self.expiry_s, self.maximum_packet_size = record.expiry_s, record.maximum_packet_size
        if record.will is not None:
            self.will = Will(message_from(record.will.message), record.will.delay_s, record.will.expiry_s)
        if record.connected:
            self._mark_seen()
        else:
            self.seen_at = record.seen_at
        self._set_deadlines()
        self._timer.set(min(self.will_at, self.ends_at))

    def _withdraw_stale(self, delivery: Delivery) -> None:
        self._context.commands.withdraw_stale(self, delivery)

    def _mark_seen(self) -> None:
        self.seen_at = self._services.clock.now
        if self.durable or self.will is not None:
            self._services.journal.touch(self)

    def _set_deadlines(self) -> None:
        self.ends_at = self.seen_at + self.expiry_s
        if self.will is not None:
            self.will_at = self._services.clock.now + min(self.will.delay_s, self.expiry_s)
            self.ends_at = max(self.ends_at, self.will_at)

    def _check_deadlines(self) -> None:
        now = self._services.clock.now + SLACK_S
        if self.ends_at <= now:
            self.end(expired=self.expiry_s > 0)
        else:
            if self.will_at <= now:
                self._publish_will()
                self._services.journal.touch(self)
            self._timer.set(min(self.will_at, self.ends_at))

    def _publish_will(self) -> None:
        will, self.will, self.will_at = self.will, None, NEVER
        if will is not None:
            if will.expiry_s != NO_EXPIRY:
                will.message.expires_at = self._services.clock.now + will.expiry_s
            self._context.publisher.publish_or_drop(will.message, self.identity, self)

    def _on_settled(self, delivery: Delivery, reason: int, detail: str) -> None:
        if isinstance(delivery.origin, FromCommand):
            self._context.commands.on_settled(self.client_id, delivery.origin.key, reason)
            return
        if isinstance(delivery.origin, FromGroup):
            self._context.groups.on_settled(delivery)
        super()._on_settled(delivery, reason, detail)


def _same_will(old: Will | None, new: Will | None) -> bool:
    if old is None or new is None:
        return old is new
    same_times = old.delay_s == new.delay_s and old.expiry_s == new.expiry_s
    return same_times and message_record(old.message) == message_record(new.message)
