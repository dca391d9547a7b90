"""The broker's parts, and the path that every message takes through them."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from wakepost_gateway.broker.auth.authenticator import Access
from wakepost_gateway.broker.auth.identity import ANONYMOUS, Identity
from wakepost_gateway.broker.auth.response_grants import ResponseGrants
from wakepost_gateway.broker.connections.connection import Connection
from wakepost_gateway.broker.queues.commands import Commands
from wakepost_gateway.broker.queues.drops import QueueLimits
from wakepost_gateway.broker.queues.groups import Groups
from wakepost_gateway.broker.routing.retained import Retained
from wakepost_gateway.broker.routing.router import DeliveryOptions, Route, Router, Watcher
from wakepost_gateway.broker.sessions.registry import Sessions
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.broker.statistics import Statistics
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.delivery.channel import Transport
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import NEVER, Message, Subscription
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.services import Services
from wakepost_gateway.store.accounts import Accounts


class Uplink(Protocol):
    def offer(self, message: Message, kind: MessageType, reserved: bool) -> None:
        """Takes a message for the cloud, or raises `Refusal`. One that is `reserved` has no sender to keep it."""


class Broker:
    def __init__(self, services: Services, types: TypeTable, limits: Limits, accounts: Accounts) -> None:
        self.services = services
        self.types = types
        self.limits = limits
        self.uplink: Uplink | None = None
        self.connections: dict[Connection, None] = {}
        self.large_unauthenticated: dict[Connection, None] = {}  # Not yet accepted, but holding much.
        self.authenticator = Access(services, types, limits.failed_logins)
        self.router = Router(types, limits.topic_levels)
        self.retained = Retained(services, int(limits.retained_size))
        self.response_grants = ResponseGrants(services, self.router)
        self.queue_limits = self.drops = QueueLimits(services, limits)
        self.statistics = Statistics(self)
        self.commands = Commands(self)
        self.groups = Groups(self)
        self.sessions = self.subscriptions = Sessions(self)
        self.publisher = self
        self.sessions.restore()
        self.groups.drop_orphans()
        self.set_accounts(accounts)

    def publish(
        self,
        message: Message,
        identity: Identity = ANONYMOUS,
        sender: Session | None = None,
        reserved: bool = False,
    ) -> int:
        """Routes a message and returns the reason code to acknowledge it with, or raises `Refusal` and does nothing.

        The acknowledgement must wait until `message.batch` is committed.
        """
        route = self.router.route(message.topic)
        grant = None if sender is None else self.response_grants.find(sender.client_id, message.topic)
        if grant is None:
            identity.check_publish(route)
        elif not identity.may_publish(route):
            message.retain = False
        if grant is not None and grant.to_cloud and self.uplink is not None:
            self._send_up(message, self.types["reply"], reserved)
            heard = True
        else:
            heard = self._route(message, route, identity, sender, reserved)
        if grant is not None and sender is not None:
            for listener in self.response_grants.listeners:
                listener(sender.client_id, message)
        route.traffic.messages += 1
        route.traffic.size += len(message.payload)
        return reasons.SUCCESS if heard else reasons.NO_MATCHING_SUBSCRIBERS

    def announce(
        self, message: Message, identity: Identity = ANONYMOUS, sender: Session | None = None
    ) -> None:
        """Publishes what nobody could send again, such as a will. It may use the room kept for that."""
        try:
            self.publish(message, identity, sender, True)
        except Refusal as refusal:
            text = f"dropped a message to {message.topic!r}: {refusal.detail}"
            self.services.events.emit("drop", text, sender.client_id if sender else "", refusal.reason_code)

    def watch(self, topic_filter: str, callback: Callable[[Message], None]) -> Callable[[], None]:
        """Calls back with each matching message as it is routed, and returns a function that stops that."""
        watcher = Watcher(callback)
        self.statistics.expect(topic_filter)
        self.router.add(topic_filter, DeliveryOptions(watcher, Subscription(topic_filter)))
        return partial(self.router.remove, topic_filter, watcher)

    def set_accounts(self, accounts: Accounts) -> None:
        self.authenticator.update(accounts)
        self.sessions.review()

    def clear_retained(self, topic: str) -> None:
        """Deletes a retained message here and, if it has a type, in the cloud."""
        self.announce(Message(topic, b"", 1, True))
        kind = self.types.type_of(topic)
        if kind is not None and kind.way == "down" and self.uplink is not None:
            self._send_up(Message(topic, b"", 1, True), kind, True)

    def forget_device(self, name: str) -> None:
        """Clears a device's session, commands and retained topics."""
        if name in self.sessions.by_client:
            self.sessions.revoke(self.sessions.by_client[name])
        self.commands.cancel(name)
        self.response_grants.revoke(name)
        for message in self.retained.matching(f"{self.types.site}/{name}/#"):
            self.clear_retained(message.topic)

    def shut_down(self) -> None:
        for connection in list(self.connections):
            connection.close(reasons.SERVER_SHUTTING_DOWN, "the gateway is stopping")

    def new_connection(
        self, transport: Transport, address: str, anonymous: bool, certified_name: str = ""
    ) -> Connection:
        return Connection(self, transport, address, anonymous, certified_name)

    def check_disk(self, reason: int = reasons.QUOTA_EXCEEDED) -> None:
        if self.services.journal.failure:
            raise Refusal(reason, f"the gateway cannot write to its disk: {self.services.journal.failure}")

    def fan_out(self, message: Message, route: Route, sender: Session | None) -> None:
        for terms in route.targets:
            if not (terms.no_local and terms.subscriber is sender):  # [MQTT-3.8.3-3]
                terms.subscriber.deliver(message, terms)
            elif terms.for_own is not None:
                terms.subscriber.deliver(message, terms.for_own)

    def _route(
        self, message: Message, route: Route, identity: Identity, sender: Session | None, reserved: bool
    ) -> bool:
        """Each step that can refuse comes before any that has an effect. Returns whether anybody wanted it."""
        heard = route.heard
        kind = route.kind
        if kind is not None:
            if route.is_command and message.retain and not message.payload:
                return False  # An attempt to clear a retained command, of which there are none.
            self._apply_type(message, kind, route)
        stored = message.retain or route.is_command or (route.durable and message.qos > 0)
        if stored and not reserved:
            self.check_disk()
        if message.retain:
            self.retained.check_room(message, reserved)
        if route.is_command:
            self.commands.accept(message, route, identity)
            heard = True
        elif route.upward and kind is not None and self.uplink is not None:
            self._send_up(message, kind, reserved)
            heard = True
        if stored and message.qos:
            message.batch = self.services.journal.require()
        if message.retain:
            self.retained.store(message)
        self.fan_out(message, route, sender)
        return heard

    def _apply_type(self, message: Message, kind: MessageType, route: Route) -> None:
        message.retain = (message.retain or kind.retain) and not route.is_command
        if kind.expiry is not None and message.expires_at == NEVER:
            message.expires_at = self.services.clock.now + kind.expiry
        if not route.upward:  # At QoS 0 it would not wait for a device that sleeps.
            message.qos = max(message.qos, kind.qos)

    def _send_up(self, message: Message, kind: MessageType, reserved: bool) -> None:
        assert self.uplink is not None
        if kind.spool and not reserved:
            self.check_disk()
        self.uplink.offer(message, kind, reserved)
        if kind.spool and message.qos:
            message.batch = self.services.journal.require()
