"""All sessions: which one a new connection gets, what an account change does to them, and restoring them."""

from typing import Final

from wakepost_gateway.broker.auth.authenticator import Authenticator
from wakepost_gateway.broker.auth.identity import ANONYMOUS, DeviceIdentity, Identity
from wakepost_gateway.broker.checks import check_disk
from wakepost_gateway.broker.queues.consumer import SESSION_QUEUE
from wakepost_gateway.broker.sessions.session import OnSessionEnd, Session, SessionContext
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, subscription_from_options
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.store.accounts import UnreadableAccounts
from wakepost_gateway.store.records import SESSION, SUBSCRIPTION, UNRELEASED, SessionRecord

SESSION_BYTES: Final = 900  # Roughly what an offline session costs in memory, without its identifier.
LOST_EXPIRY_S: Final = 7 * 86_400  # The expiry of a session whose record is lost, until its client connects.


def _memory_bytes(client_id: str) -> int:
    return SESSION_BYTES + 2 * len(client_id)


class SessionRegistry:
    def __init__(
        self,
        context: SessionContext,
        limits: Limits,
        authenticator: Authenticator,
        by_client: dict[str, Session],
    ) -> None:
        """`by_client` starts empty. It is passed in because `Commands`, which is built earlier, reads it too."""
        self._context = context
        self._services = context.services
        self._limits = limits
        self._authenticator = authenticator
        self._on_end: OnSessionEnd = self._remove  # All sessions share this one bound method, to save memory.
        self.by_client = by_client
        self.expired = 0  # How many sessions have ended by reaching their Session Expiry Interval.

    def resume(
        self, client_id: str, identity: Identity, clean_start: bool, durable: bool, connected_clients: int
    ) -> Session | None:
        """Returns the session that a new connection resumes, or None if the caller must `create` one.

        It closes any other connection with this client identifier, and ends a session that cannot be resumed.
        If the client may not connect, it raises `ProtocolError` and changes nothing.
        """
        session = self.by_client.get(client_id)
        has_other_owner = session is not None and session.identity.owner != identity.owner
        # Clients with no account may replace each other's sessions, even if they came through different listeners.
        is_taken = (
            session is not None and has_other_owner and (identity.has_account or session.identity.has_account)
        )
        self._check_client_id(client_id, identity, is_taken)
        takes_over = session is not None and session.connected
        if connected_clients >= self._limits.connections and not takes_over:
            raise ProtocolError(reasons.SERVER_BUSY, "the gateway has reached limits.connections")
        if session is None and len(self.by_client) >= self._limits.sessions:
            raise ProtocolError(reasons.QUOTA_EXCEEDED, "the gateway has reached limits.sessions")
        memory = self._services.memory
        if memory.clients_full and not takes_over:
            raise ProtocolError(reasons.SERVER_BUSY, "limits.memory has no room for more connections")
        if durable and session is None and memory.stored >= memory.stored_limit:
            raise ProtocolError(reasons.QUOTA_EXCEEDED, "limits.memory has no room for more stored sessions")
        if durable and (session is None or clean_start):
            check_disk(self._services.journal, reasons.SERVER_BUSY)

        if session is not None and takes_over:  # [MQTT-3.1.4-3]
            session.disconnect(reasons.SESSION_TAKEN_OVER, "another connection has this client identifier")
            session = self.by_client.get(client_id)  # With no expiry interval, it ended with that connection.
        if session is None:
            return None
        if clean_start or has_other_owner or session.ends_at <= self._services.clock.now:
            session.end()
            return None
        return session

    def create(self, client_id: str, identity: Identity, durable: bool) -> Session:
        session = Session(self._context, client_id, identity, durable, self._on_end)
        self.by_client[client_id] = session
        self._services.memory.sessions += _memory_bytes(client_id)
        return session

    def revoke(self, session: Session) -> None:
        """Ends a session and closes its connection, without publishing its will."""
        session.will, session.expiry_s = None, 0
        if session.connected:
            session.disconnect(reasons.ADMINISTRATIVE_ACTION, "this login has been removed")
        else:
            session.end()

    def update_clients(self) -> bool:
        """Applies changed accounts to all sessions but the devices'. Returns whether any session was affected."""
        others = [each for each in self.by_client.values() if not isinstance(each.identity, DeviceIdentity)]
        affected = [each for each in others if self._apply_account(each)]
        return bool(affected)

    def update_device(self, client_id: str) -> None:
        """Applies a changed account to this session, if it still exists and is a device's."""
        session = self.by_client.get(client_id)
        if session is not None and isinstance(session.identity, DeviceIdentity):
            self._apply_account(session)

    def _apply_account(self, session: Session) -> bool:
        """Ends the session if its account was removed, or gives it its new rights. Returns whether it did either."""
        if isinstance(self._authenticator.accounts, UnreadableAccounts) and session.identity.has_account:
            return False  # Its account may still exist, and nobody can log in to resume it meanwhile.
        identity = self._authenticator.identity_of_owner(session.identity.owner)
        if identity is None:
            self.revoke(session)
        elif identity.account != session.identity.account:
            session.identity = identity.for_client(session.client_id)
            session.subscriptions.apply_rights(session.identity)
            session.disconnect(reasons.ADMINISTRATIVE_ACTION, "this login has been changed")
        else:
            return False
        return True

    def restore(self) -> None:
        """Loads the stored sessions. Each has a placeholder identity until `update_clients` is called."""
        journal = self._services.journal
        for client_id, record in sorted(SESSION.scan(journal)):
            self._restore(client_id, record)
        for key, stored in sorted(SUBSCRIPTION.scan(journal)):
            if stored.client_id not in self.by_client and stored.owner is not None:
                self._restore_lost(stored.client_id, stored.owner)
            if (session := self.by_client.get(stored.client_id)) is None:
                SUBSCRIPTION.delete(journal, key)
                continue
            subscription = subscription_from_options(stored.topic_filter, stored.options, stored.identifier)
            session.subscriptions.add(subscription, stored.replaying)
        log = self._services.log
        for name in log.unclaimed(SESSION_QUEUE):
            if (session := self.by_client.get(name.removeprefix(SESSION_QUEUE))) is None:
                queue = log.queue(name)  # Nothing says whose it was, so nobody may have it.
                log.count_lost(queue.length)
                queue.discard()
                continue
            session.open_flow()
            session.unload()
        for name, packet_ids in UNRELEASED.scan(journal, SESSION_QUEUE):
            if (session := self.by_client.get(name.removeprefix(SESSION_QUEUE))) is None:
                UNRELEASED.delete(journal, name)
            else:
                session.flow.inbound.restore(packet_ids)

    def _check_client_id(self, client_id: str, identity: Identity, is_taken: bool) -> None:
        """A device must use its name, and always may. Other clients may not use a device's or another login's."""
        if isinstance(identity, DeviceIdentity):
            if client_id != identity.name:
                detail = f"a device's client identifier must be its name, {identity.name!r}"
                raise ProtocolError(reasons.CLIENT_IDENTIFIER_NOT_VALID, detail)
        elif is_taken or isinstance(self._authenticator.identity_of(client_id), DeviceIdentity):
            raise ProtocolError(reasons.NOT_AUTHORIZED, "this client identifier belongs to another login")

    def _remove(self, client_id: str, expired: bool) -> None:
        del self.by_client[client_id]
        self._services.memory.sessions -= _memory_bytes(client_id)
        if expired:
            self.expired += 1

    def _restore(self, client_id: str, record: SessionRecord) -> None:
        identity = Identity(record.owner) if record.owner else ANONYMOUS
        session = self.create(client_id, identity, record.durable)
        session.restore(record)
        session.subscriptions.owner = record.owner

    def _restore_lost(self, client_id: str, owner: str) -> None:
        """Stands in for a session whose own record is lost, so that its queue and subscriptions are kept."""
        now = self._services.clock.now
        self._restore(client_id, SessionRecord(owner, True, LOST_EXPIRY_S, True, now, MAX_PACKET_SIZE, None))
