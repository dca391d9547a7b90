"""The path of every published message: authorize it, apply its type, store it, and deliver it."""

from collections.abc import Callable
from typing import Final, Protocol

from wakepost_gateway.broker.auth.identity import ANONYMOUS, Identity
from wakepost_gateway.broker.auth.response_grants import ResponseGrants
from wakepost_gateway.broker.checks import check_disk
from wakepost_gateway.broker.queues.commands import Commands
from wakepost_gateway.broker.routing.retained import RetainedMessages
from wakepost_gateway.broker.routing.router import Route, Router
from wakepost_gateway.broker.routing.subscriber import Subscriber
from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.delivery.queue import OVERHEAD_BYTES
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.forwarding import check_properties, forwardable
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.services import Services

READING_TYPES: Final = ("telemetry", "count", "alarm")


class Uplink(Protocol):
    """The bridge to the cloud, as the broker sees it."""

    def offer(self, message: Message, message_type: MessageType, use_reserve: bool, /) -> None:
        """Takes a message for the cloud, or raises `Refusal`. See `Publisher.publish` for `use_reserve`."""


class Publisher:
    def __init__(
        self,
        services: Services,
        types: TypeTable,
        router: Router,
        retained: RetainedMessages,
        response_grants: ResponseGrants,
        commands: Commands,
    ) -> None:
        self._services = services
        self._types = types
        self._router = router
        self._retained = retained
        self._response_grants = response_grants
        self._commands = commands
        self.uplink: Uplink | None = None  # Set if a bridge is configured.
        self.record_reading: Callable[[Message], None] | None = None  # Set if the history is on.

    def publish(
        self,
        message: Message,
        identity: Identity,
        sender: Subscriber | None = None,
        use_reserve: bool = False,
    ) -> int:
        """Routes a message and returns the reason code to acknowledge it with, or raises `Refusal` and does nothing.

        The acknowledgement must wait until `message.batch` is committed. `sender` is the session of the client
        that published it, if any. `use_reserve` is for a message that its sender cannot retry, such as a will: it
        may use the space reserved for those, and is accepted even while the disk is failing.
        """
        route = self._router.route(message.topic)
        check_properties(message)
        grant = None if sender is None else self._response_grants.find(sender.client_id, message.topic)
        if grant is None:
            identity.check_publish(route)
        elif not identity.may_publish(route):
            message.retain = False  # A grant allows a response, but not a lasting change to the topic.
        if grant is not None and grant.to_cloud and self.uplink is not None:
            self._send_to_cloud(message, self._types["reply"], use_reserve)
            has_recipient = True
        else:
            has_recipient = self._route(message, route, identity, sender, use_reserve)
        if grant is not None and sender is not None:
            self._response_grants.notify_listeners(sender.client_id, message)
        route.traffic.count(message)
        return reasons.SUCCESS if has_recipient else reasons.NO_MATCHING_SUBSCRIBERS

    def publish_or_drop(self, message: Message, identity: Identity, sender: Subscriber | None = None) -> None:
        """Publishes a message that cannot be retried, such as a will. A refusal is logged instead of raised."""
        try:
            self.publish(forwardable(message), identity, sender, True)
        except Refusal as refusal:
            text = f"dropped a message to {message.topic!r}: {refusal.detail}"
            self._services.events.emit("drop", text, sender.client_id if sender else "", refusal.reason_code)

    def clear_retained(self, topic: str) -> None:
        """Deletes a retained message here and, if its topic has a message type, in the cloud."""
        self.publish_or_drop(Message(topic, b"", 1, True), ANONYMOUS)
        message_type = self._types.type_of(topic)
        # Publishing has already forwarded the deletion if the type is an upward one.
        if message_type is not None and message_type.way == "down" and self.uplink is not None:
            self._send_to_cloud(Message(topic, b"", 1, True), message_type, True)

    def _route(
        self, message: Message, route: Route, identity: Identity, sender: Subscriber | None, use_reserve: bool
    ) -> bool:
        """Returns whether a client, a device's command queue or the bridge is to get the message.

        Every step that can refuse comes before any step that has an effect, so a refusal changes nothing.
        """
        has_recipient = route.has_subscribers
        message_type = route.message_type
        if message_type is not None:
            if route.is_command and message.retain and not message.payload:
                return False  # This asks to delete a retained command, but commands are never retained.
            self._apply_type(message, message_type, route)
        record = self.record_reading if _is_reading(message, message_type) else None
        is_durable = (route.durable or record is not None) and message.qos > 0
        is_stored = message.retain or route.is_command or is_durable
        may_overflow = message.qos > 0 and has_recipient and self._services.memory.messages_tight
        if (is_stored or may_overflow) and not use_reserve:
            self._check_disk(message, message_type)
        if message.retain:
            self._retained.check_room(message, route.retained, use_reserve)
        if route.is_command:
            self._commands.accept(message, route, identity)
            has_recipient = True
        elif route.upward and message_type is not None and self.uplink is not None:
            self._send_to_cloud(message, message_type, use_reserve)
            has_recipient = True
        if record is not None:
            record(message)
        if is_stored and message.qos:
            message.batch = self._services.journal.require()
        if message.retain:
            route.retained = self._retained.store(message, route.retained)
        route.deliver(message, sender)
        return has_recipient

    def _check_disk(self, message: Message, message_type: MessageType | None) -> None:
        if message.retain and not message.payload and self._retained.get(message.topic) is not None:
            return  # Deleting frees room.
        priority = "normal" if message_type is None else message_type.priority
        check_disk(self._services.journal, reasons.QUOTA_EXCEEDED, message.size + OVERHEAD_BYTES, priority)

    def _apply_type(self, message: Message, message_type: MessageType, route: Route) -> None:
        message.retain = (message.retain or message_type.retain) and not route.is_command
        if message_type.expiry is not None and message.expires_at == NEVER:
            message.expires_at = self._services.clock.now + message_type.expiry
        if not route.upward:  # At QoS 0, a message to a sleeping device would not be queued for it.
            message.qos = max(message.qos, message_type.qos)

    def _send_to_cloud(self, message: Message, message_type: MessageType, use_reserve: bool) -> None:
        assert self.uplink is not None
        if message_type.spool and not use_reserve:
            self._check_disk(message, message_type)
        self.uplink.offer(message, message_type, use_reserve)
        if message_type.spool and message.qos:
            message.batch = self._services.journal.require()


def _is_reading(message: Message, message_type: MessageType | None) -> bool:
    """Whether the history keeps it. Only a JSON object has fields to keep."""
    return (
        message_type is not None
        and (message.payload.startswith(b"{") or message.payload.lstrip().startswith(b"{"))
        and message_type.name in READING_TYPES
    )
