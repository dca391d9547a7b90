"""Builds the broker from its parts, and offers the operations that the rest of the gateway needs."""

from collections.abc import Callable, Iterator
from functools import partial

from wakepost_gateway.broker.auth.authenticator import Authenticator, Peer
from wakepost_gateway.broker.auth.identity import ANONYMOUS, Identity
from wakepost_gateway.broker.auth.response_grants import ResponseGrants
from wakepost_gateway.broker.checks import check_disk
from wakepost_gateway.broker.connections.connection import Connection
from wakepost_gateway.broker.connections.context import ConnectionContext
from wakepost_gateway.broker.connections.memory_guard import MemoryGuard
from wakepost_gateway.broker.connections.update_topic import UpdateTopic
from wakepost_gateway.broker.publisher import Publisher
from wakepost_gateway.broker.queues.commands import Commands
from wakepost_gateway.broker.queues.drops import Drops
from wakepost_gateway.broker.queues.groups import Groups
from wakepost_gateway.broker.queues.limits import QueueLimits
from wakepost_gateway.broker.routing.retained import RetainedMessages
from wakepost_gateway.broker.routing.router import Router
from wakepost_gateway.broker.routing.subscriber import DeliveryOptions, Watcher
from wakepost_gateway.broker.routing.sys_topics import SysTopics
from wakepost_gateway.broker.sessions.registry import SessionRegistry
from wakepost_gateway.broker.sessions.session import Session, SessionContext
from wakepost_gateway.broker.sessions.subscriptions import SubscriptionRegistry
from wakepost_gateway.broker.sessions.will_quota import WillQuota
from wakepost_gateway.broker.statistics import Statistics
from wakepost_gateway.config.schema import Config
from wakepost_gateway.delivery.channel import Transport
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message, Subscription
from wakepost_gateway.services import Services
from wakepost_gateway.store.accounts import Accounts


class Broker:
    def __init__(self, services: Services, config: Config, accounts: Accounts) -> None:
        types, limits = config.type_table(), config.limits
        self.services = services
        self.types = types
        self.limits = limits
        self.statistics = Statistics(services.clock.now)

        self.router = router = Router(types, limits.topic_levels, services.memory)
        self.retained = retained = RetainedMessages(services, int(limits.retained_size))
        self._sys_topics = SysTopics(services, router, retained, self.statistics, self.sys_counters)

        self.authenticator = Authenticator(services, types, limits.failed_logins, config.listeners)
        self.response_grants = grants = ResponseGrants(services, router)

        sessions_by_client: dict[str, Session] = {}
        self.drops = drops = Drops(services)
        self.queue_limits = queue_limits = QueueLimits(services.log, limits, drops)
        groups = Groups(services, router, queue_limits)
        self.commands = commands = Commands(services, limits, router, grants, drops, sessions_by_client)

        self.publisher = publisher = Publisher(services, types, router, retained, grants, commands)

        will_quota = WillQuota(services.memory)
        self.subscriptions = SubscriptionRegistry(
            services, limits, router, retained, groups, self._sys_topics
        )
        session_context = SessionContext(
            services, queue_limits, drops, groups, commands, publisher, self.subscriptions, will_quota
        )
        self.sessions = SessionRegistry(session_context, limits, self.authenticator, sessions_by_client)

        self.update_topic = UpdateTopic()
        self._connection_context = ConnectionContext(
            services,
            limits,
            self.statistics,
            self.authenticator,
            router,
            publisher,
            self.sessions,
            will_quota,
            self.update_topic,
        )
        self.memory_guard = MemoryGuard(services, self._connection_context.open_connections)

        self.sessions.restore()
        groups.discard_orphaned_queues()
        self.set_accounts(accounts)

    def new_connection(
        self,
        transport: Transport,
        address: str,
        anonymous: bool,
        certified_name: str = "",
        psk_identity: str = "",
        listener: str = "",
    ) -> Connection:
        """Starts serving a transport that a listener has accepted.

        `anonymous` is whether that listener allows clients with no login. `certified_name` is the Common Name
        of the client's verified certificate, if it gave one. `psk_identity` names the device whose pre-shared key
        the client has used, if any. `listener` is the label of the configured listener, if the client came through one.
        """
        peer = Peer(address, listener, anonymous, certified_name, psk_identity)
        return Connection(self._connection_context, transport, peer)

    def publish(self, message: Message, identity: Identity = ANONYMOUS) -> int:
        """Publishes a message that does not come from an MQTT client. See `Publisher.publish`."""
        return self.publisher.publish(message, identity)

    def watch(self, topic_filter: str, callback: Callable[[Message], None]) -> Callable[[], None]:
        """Calls `callback` with each matching message as it is routed. Returns a function that stops the calls."""
        watcher = Watcher(callback)
        self._sys_topics.before_subscribe(topic_filter)
        self.router.add(topic_filter, DeliveryOptions(watcher, Subscription(topic_filter)))
        return partial(self.router.remove, topic_filter, watcher)

    def set_accounts(self, accounts: Accounts) -> None:
        for _ in self.set_accounts_in_steps(accounts):
            pass

    def set_accounts_in_steps(self, accounts: Accounts) -> Iterator[None]:
        """Other work may be done between the steps, except another change of accounts.

        All logins and all users' rights change in one step. The sessions of removed devices end in later ones.
        """
        yield from self.authenticator.set_accounts(accounts)
        if self.sessions.update_clients():
            self.router.clear_cache()  # Routes leave out the subscribers that may not read them.
        for client_id in list(self.sessions.by_client):
            yield None
            self.sessions.update_device(client_id)

    def clear_retained(self, topic: str) -> None:
        self.publisher.clear_retained(topic)

    def forget_device(self, name: str) -> None:
        """Deletes a device's session, commands, response grants and retained messages."""
        if name in self.sessions.by_client:
            self.sessions.revoke(self.sessions.by_client[name])
        self.commands.cancel(name)
        self.response_grants.revoke(name)
        for message in self.retained.matching(f"{self.types.site}/{name}/#"):
            self.clear_retained(message.topic)

    def check_disk(self) -> None:
        """Raises `Refusal` while the disk cannot be written."""
        check_disk(self.services.journal)

    def shut_down(self) -> None:
        self._connection_context.open_connections.close_all(
            reasons.SERVER_SHUTTING_DOWN, "the gateway is stopping"
        )

    def sys_counters(self) -> dict[str, int]:
        """The numbers that are published under `$SYS/broker/`, by Mosquitto's names for them."""
        statistics, traffic = self.statistics, self.router.traffic.values()
        sessions = len(self.sessions.by_client)
        return {
            "clients/connected": statistics.connected,
            "clients/disconnected": sessions - statistics.connected,
            "clients/expired": self.sessions.expired,
            "clients/maximum": statistics.peak_connected,
            "clients/total": sessions,
            "bytes/received": statistics.bytes_received,
            "bytes/sent": self.services.flush_queue.written,
            "messages/received": statistics.packets_received,
            "publish/bytes/received": sum([each.size for each in traffic]),
            "publish/messages/dropped": sum(self.drops.totals.values()),
            "publish/messages/received": sum([each.messages for each in traffic]),
            "publish/messages/sent": self.services.published,
            "retained messages/count": self.retained.count,
            "subscriptions/count": self.subscriptions.count,
        }
