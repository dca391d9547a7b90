"""Logging in: turns a name and a password into an identity, and limits the rate of failed attempts."""

from collections.abc import Callable, Iterator
from functools import partial
from hmac import compare_digest
from typing import Final

from wakepost_gateway.broker.auth.identity import ANONYMOUS, DeviceIdentity, Identity, UserIdentity
from wakepost_gateway.broker.auth.listener_access import ListenerAccess
from wakepost_gateway.config.schema import Listener
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.runtime.report_limiter import ReportLimiter
from wakepost_gateway.services import Services
from wakepost_gateway.store.accounts import ANY_PASSWORD, Accounts, digest, pre_shared_key

FAILURE_WINDOW_S: Final = 60
MAX_PENDING_PASSWORD_CHECKS: Final = 200

DEFAULT_LISTENER: Final = Listener(url="mqtt://localhost")  # For a client that came through no socket.

LoginCallback = Callable[[Identity | ProtocolError], None]
LoginSource = tuple[str, str]  # An account's name and a client's address. Failures are counted for each pair.


class Peer:
    """What is known of a client before its CONNECT. `Broker.new_connection` explains the fields."""

    def __init__(
        self, address: str, listener: str, anonymous: bool, certified_name: str, psk_identity: str
    ) -> None:
        self.address = address
        self.listener = listener
        self.anonymous = anonymous
        self.certified_name = certified_name
        self.psk_identity = psk_identity


class Authenticator:
    """A device's secret is random, so SHA-256 checks it at once. A user's password needs argon2, which is slow."""

    def __init__(
        self, services: Services, types: TypeTable, max_failures: int, listeners: list[Listener]
    ) -> None:
        self._services = services
        self._types = types
        self._max_failures = max_failures
        self._listeners = {each.label: ListenerAccess(each, listeners) for each in listeners}
        self._default_access = ListenerAccess(DEFAULT_LISTENER, [])
        self._identities: dict[str, Identity] = {}
        self._failures: dict[LoginSource, int] = {}
        self._failure_reset = services.timers.new(self._failures.clear)
        self._salt: bytes = services.host.random.randbytes(16)
        self._decoy_key: bytes = pre_shared_key(self._salt.hex())
        # A salted SHA-256 of each password that argon2 has verified, so that the next login can skip argon2.
        self._verified_digests: dict[Identity, str] = {}
        # The logins that wait for argon2. Those with the same user and password digest share one check.
        self._pending_checks: dict[tuple[Identity, str], list[LoginCallback]] = {}
        # Counted by address alone, so that the limit says nothing about which names exist.
        self._key_failures: ReportLimiter[str] = ReportLimiter(
            services.timers, services.clock, FAILURE_WINDOW_S, self._report_key_failures, max_failures
        )
        self.accounts = Accounts()

    def set_accounts(self, accounts: Accounts) -> Iterator[None]:
        """Yields after each device, and puts all the accounts in force together at the end.

        An unchanged account keeps its `Identity` object, so callers can detect a change with `is`.
        """
        identities: dict[str, Identity] = {}
        for name, user in accounts.users.items():
            identities[name] = self._unchanged(name, user) or UserIdentity(name, user)
        users = set(identities.values())
        for name, device in accounts.devices.items():
            identities[name] = self._unchanged(name, device) or DeviceIdentity(name, device, self._types)
            yield None
        for outdated in set(self._verified_digests) - users:
            del self._verified_digests[outdated]
        self._identities = identities
        self.accounts = accounts

    def _unchanged(self, name: str, account: object) -> Identity | None:
        identity = self._identities.get(name)
        return identity if identity is not None and identity.account == account else None

    def identity_of(self, name: str) -> Identity | None:
        return self._identities.get(name)

    def identity_of_owner(self, owner: str) -> Identity | None:
        """The identity of a session's owner, such as "user ayse", or None if it may no longer log in."""
        if not owner:
            return ANONYMOUS
        kind, _, name = owner.partition(" ")
        identity = self._identities.get(name)
        if kind in ("anonymous", "guest"):
            label, _, name = name.partition(" ")
            access = self._listeners.get(label, self._default_access)
            identity = access.anonymous if kind == "anonymous" else access.guest(name)
        return identity if identity is not None and identity.owner == owner else None

    def without_password(self, peer: Peer, name: str | None) -> Identity | None:
        """The identity of a client that needs no password, or None if it must `log_in`. May raise `ProtocolError`."""
        access = self._listeners.get(peer.listener, self._default_access)
        if access.needs_certificate and not (peer.certified_name or peer.psk_identity):
            raise ProtocolError(
                reasons.NOT_AUTHORIZED, "this listener needs a client certificate with a Common Name"
            )
        if peer.certified_name and access.certificate_logs_in:
            identity = self._account_on(peer.listener, peer.certified_name)
            if identity is None and access.certificate_is_name:
                identity = access.guest(peer.certified_name)
                if identity is None:
                    raise ProtocolError(
                        reasons.NOT_AUTHORIZED, f"no account is named {peer.certified_name!r}"
                    )
            if identity is not None:
                return identity
        anonymous = (access.anonymous or ANONYMOUS) if peer.anonymous else None
        if name is None:
            if anonymous is None:
                raise ProtocolError(reasons.NOT_AUTHORIZED, "this listener needs a user name and password")
            return anonymous
        account = self._account_on(peer.listener, name)
        if account is None:
            return anonymous if access.guests_are_anonymous else access.guest(name)
        return (
            account if isinstance(account, UserIdentity) and account.password_hash == ANY_PASSWORD else None
        )

    def _account_on(self, listener: str, name: str) -> Identity | None:
        identity = self._identities.get(name)
        if isinstance(identity, UserIdentity) and identity.listeners and listener not in identity.listeners:
            return None
        return identity

    def pre_shared_key(self, name: str) -> bytes:
        """A device's TLS key. Any other name gets a key that nobody holds, so that it fails as a wrong key does."""
        identity = self._identities.get(name)
        return identity.pre_shared_key() if isinstance(identity, DeviceIdentity) else self._decoy_key

    def refuse_pre_shared_key(self, name: str, address: str) -> bool:
        """Reports a handshake that failed on its key. Returns whether the address is past the limit of failures."""
        if not self._key_failures.allow(address):
            return True
        known = isinstance(self._identities.get(name), DeviceIdentity)
        cause = (
            f"the pre-shared key of {name!r} is wrong"
            if known
            else f"no device has the PSK identity {name!r}"
        )
        text = f"a TLS handshake failed: {cause}; `wakepost flash` gives a board its key (from {address})"
        self._services.events.emit("refusal", text, name)  # No reason code: the device has yet to log in.
        return False

    def log_in(
        self, name: str, password: bytes, address: str, on_result: LoginCallback, listener: str = ""
    ) -> None:
        """Calls `on_result` with the identity or an error: at once, or in a later turn if argon2 must run."""
        identity = self._account_on(listener, name)
        if isinstance(identity, UserIdentity):
            self._log_in_user(identity, name, password, address, on_result)
        elif isinstance(identity, DeviceIdentity) and compare_digest(
            digest(password), identity.secret_sha256
        ):
            # A random secret cannot be guessed. A rate limit here would only let an attacker lock a device out.
            on_result(identity)
        else:
            source = (name if identity else "", address)  # All unknown names share one count.
            on_result(_rate_limit_error() if self._is_rate_limited(source) else _wrong_login_error(name))
            self._count_failure(source)

    def _log_in_user(
        self, user: UserIdentity, name: str, password: bytes, address: str, on_result: LoginCallback
    ) -> None:
        password_digest, source = digest(self._salt + password), (name, address)
        if self._is_rate_limited(source):
            on_result(_rate_limit_error())
        elif compare_digest(password_digest, self._verified_digests.get(user, "")):
            on_result(user)
        elif (user, password_digest) in self._pending_checks:
            self._pending_checks[user, password_digest].append(on_result)
        elif len(self._pending_checks) >= MAX_PENDING_PASSWORD_CHECKS:
            on_result(ProtocolError(reasons.SERVER_BUSY, "too many passwords are being checked; try again"))
        else:
            # Count a failure now and undo it on success. Otherwise guesses would be unlimited while argon2 runs.
            self._count_failure(source)
            self._pending_checks[user, password_digest] = [on_result]
            done = partial(self._on_password_checked, user, password_digest, name, address)
            self._services.host.check_password(user.password_hash, password, done)

    def _on_password_checked(
        self, user: UserIdentity, password_digest: str, name: str, address: str, correct: bool
    ) -> None:
        accepted = correct and self._identities.get(name) is user  # The account may have changed meanwhile.
        if accepted:
            self._verified_digests[user] = password_digest
            if (name, address) in self._failures:
                self._failures[name, address] -= 1
        for on_result in self._pending_checks.pop((user, password_digest)):
            on_result(user if accepted else _wrong_login_error(name))

    def _report_key_failures(self, address: str, count: int) -> None:
        text = f"{count} more TLS handshakes failed on their pre-shared keys (from {address})"
        self._services.events.emit("refusal", text, "", reasons.CONNECTION_RATE_EXCEEDED)

    def _is_rate_limited(self, source: LoginSource) -> bool:
        return self._failures.get(source, 0) >= self._max_failures

    def _count_failure(self, source: LoginSource) -> None:
        if not self._failures:
            self._failure_reset.set(self._services.clock.now + FAILURE_WINDOW_S)
        self._failures[source] = self._failures.get(source, 0) + 1


def _rate_limit_error() -> ProtocolError:
    return ProtocolError(reasons.CONNECTION_RATE_EXCEEDED, "too many failed logins; wait a minute")


def _wrong_login_error(name: str) -> ProtocolError:
    return ProtocolError(reasons.BAD_USER_NAME_OR_PASSWORD, f"the name {name!r} or its password is wrong")
