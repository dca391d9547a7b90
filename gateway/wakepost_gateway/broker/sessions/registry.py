"""All the sessions: who gets which, and their return from disk."""

from typing import TYPE_CHECKING, Final

from wakepost_gateway.broker.auth.identity import ANONYMOUS, DeviceIdentity, Identity
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Will, subscription_with
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.store.records import SESSION, SUBSCRIPTION, MissingRecordError

if TYPE_CHECKING:
    from wakepost_gateway.broker.broker import Broker

MAX_WILL_BYTES: Final = 64_000_000
SMALL_WILL: Final = 1000  # Bytes. A device's is far less, and always fits.


class Sessions:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self.by_client: dict[str, Session] = {}
        self.subscriptions = 0
        self.expired = 0
        self.will_size = 0

    @property
    def count(self) -> int:
        return self.subscriptions

    def claim(self, client_id: str, identity: Identity, clean_start: bool, durable: bool) -> Session | None:
        """Clears the way for a new connection, and returns the session that it resumes, if any."""
        broker, session = self._broker, self.by_client.get(client_id)
        foreign = session is not None and session.identity.owner != identity.owner
        if isinstance(identity, DeviceIdentity):
            if client_id != identity.name:
                detail = f"a device's client identifier must be its name, {identity.name!r}"
                raise ProtocolError(reasons.CLIENT_IDENTIFIER_NOT_VALID, detail)
        elif foreign or isinstance(broker.authenticator.identity_of(client_id), DeviceIdentity):
            raise ProtocolError(reasons.NOT_AUTHORIZED, "this client identifier belongs to another login")
        takes_over = session is not None and session.connected
        if broker.statistics.connected >= broker.limits.connections and not takes_over:
            raise ProtocolError(reasons.SERVER_BUSY, "the gateway has reached limits.connections")
        if session is None and len(self.by_client) >= broker.limits.sessions:
            raise ProtocolError(reasons.QUOTA_EXCEEDED, "the gateway has reached limits.sessions")
        if durable and (session is None or clean_start):
            broker.check_disk(reasons.SERVER_BUSY)
        if session is not None and session.connected:  # [MQTT-3.1.4-3]
            session.connection.close(
                reasons.SESSION_TAKEN_OVER, "another connection has this client identifier"
            )
            session = self.by_client.get(client_id)
        if session is not None and (clean_start or foreign or session.ends_at <= broker.services.clock.now):
            session.end()
            return None
        return session

    def check_will(self, will: Will) -> None:
        if will.message.size > SMALL_WILL and self.will_size + will.message.size > MAX_WILL_BYTES:
            raise ProtocolError(
                reasons.QUOTA_EXCEEDED, f"there is room only for wills of up to {SMALL_WILL} bytes"
            )

    def begin(self, client_id: str, identity: Identity, durable: bool) -> Session:
        session = self.by_client[client_id] = Session(self._broker, client_id, identity, durable)
        return session

    def remove(self, session: Session) -> None:
        del self.by_client[session.client_id]

    def revoke(self, session: Session) -> None:
        """Ends a session and its connection, with no will."""
        session.will, session.expiry_s = None, 0
        if session.connection is None:
            session.end()
        else:
            session.connection.close(reasons.ADMINISTRATIVE_ACTION, "this login has been removed")

    def review(self) -> None:
        """Brings the sessions into line with accounts that have changed."""
        for session in list(self.by_client.values()):
            identity = self._identity(session.identity.owner)
            if identity is None:
                self.revoke(session)
            elif identity is not session.identity:
                session.identity = identity
                session.subscriptions.drop_forbidden()
                if session.connected:
                    session.connection.close(reasons.ADMINISTRATIVE_ACTION, "this login has been changed")

    def restore(self) -> None:
        """Each session comes back under a bare identity, until `review` gives it its owner's."""
        journal = self._broker.services.journal
        for key, data in sorted(journal.scan("session/")):
            record = SESSION.decode(data)
            identity = Identity(record.owner) if record.owner else ANONYMOUS
            self.begin(key[len("session/") :], identity, record.durable).restore(record)
        for name in self._broker.services.log.unclaimed("session/"):
            self._restored(name[len("session/") :]).claim_queue()
        for key, data in journal.scan("inbound/session/"):
            self._restored(key[len("inbound/session/") :]).flow.inbound.restore(data)
        for _, data in sorted(journal.scan("subscription/")):
            stored = SUBSCRIPTION.decode(data)
            subscription = subscription_with(stored.topic_filter, stored.options, stored.identifier)
            self._restored(stored.client_id).subscriptions.add(subscription, stored.replaying)
        for session in self.by_client.values():
            self._broker.groups.take_back(session)

    def _restored(self, client_id: str) -> Session:
        if client_id not in self.by_client:
            raise MissingRecordError(f"session/{client_id}")
        return self.by_client[client_id]

    def _identity(self, owner: str) -> Identity | None:
        if not owner:
            return ANONYMOUS
        identity = self._broker.authenticator.identity_of(owner.partition(" ")[2])
        return identity if identity is not None and identity.owner == owner else None
