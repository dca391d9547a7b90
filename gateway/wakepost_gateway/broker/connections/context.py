"""The parts of the broker that connections use."""

from typing import Final

from wakepost_gateway.broker.auth.authenticator import Authenticator
from wakepost_gateway.broker.connections.open_connections import OpenConnections
from wakepost_gateway.broker.connections.update_topic import UpdateTopic
from wakepost_gateway.broker.publisher import Publisher
from wakepost_gateway.broker.routing.router import Router
from wakepost_gateway.broker.sessions.registry import SessionRegistry
from wakepost_gateway.broker.sessions.will_quota import WillQuota
from wakepost_gateway.broker.statistics import Statistics
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.services import Services

MAX_UNREAD_ACK_BYTES: Final = 1_000_000  # Allowed on top of the messages that may wait for a slow reader.


class ConnectionContext:
    """All connections share one instance."""

    def __init__(
        self,
        services: Services,
        limits: Limits,
        statistics: Statistics,
        authenticator: Authenticator,
        router: Router,
        publisher: Publisher,
        sessions: SessionRegistry,
        will_quota: WillQuota,
        update_topic: UpdateTopic,
    ) -> None:
        self.services = services
        self.limits = limits
        self.statistics = statistics
        self.authenticator = authenticator
        self.router = router
        self.publisher = publisher
        self.sessions = sessions
        self.will_quota = will_quota
        self.update_topic = update_topic
        self.open_connections = OpenConnections()
        self.max_unread_bytes = 2 * int(limits.memory_queue_size) + MAX_UNREAD_ACK_BYTES
