"""Logging in: from a name and a secret to an identity, with a brake on guessing."""

from collections.abc import Callable
from functools import partial
from hmac import compare_digest
from typing import Final

from wakepost_gateway.accounts import Accounts, Device, User, digest
from wakepost_gateway.broker.identity import DeviceIdentity, Identity, UserIdentity
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.runtime import Runtime

FAILURES_KEPT_S: Final = 60
MOST_CHECKS_WAITING: Final = 200

Verdict = Callable[[Identity | ProtocolError], None]


class Access:
    def __init__(self, runtime: Runtime, types: TypeTable, failed_logins: int) -> None:
        self._runtime = runtime
        self._types = types
        self._failed_logins = failed_logins
        self._identities: dict[str, Identity] = {}
        self._failures: dict[tuple[str, str], int] = {}
        self._amnesty = runtime.timers.new(self._failures.clear)
        self._salt: bytes = runtime.host.random.randbytes(16)
        self._proven: dict[Identity, str] = {}  # A quick digest of each password that passed the slow check.
        self._checking: dict[tuple[Identity, str], list[Verdict]] = {}
        self.accounts = Accounts()

    def update(self, accounts: Accounts) -> None:
        """An account that has not changed keeps its identity object."""
        fresh: dict[str, Identity] = {name: UserIdentity(name, user) for name, user in accounts.users.items()}
        for name, device in accounts.devices.items():
            fresh[name] = DeviceIdentity(name, device, self._types)
        for name, old in self._identities.items():
            if name in fresh and fresh[name].account == old.account:
                fresh[name] = old
            else:
                self._proven.pop(old, None)
        self._identities = fresh
        self.accounts = accounts

    def named(self, name: str) -> Identity | None:
        return self._identities.get(name)

    def log_in(self, name: str, secret: bytes, address: str, verdict: Verdict) -> None:
        """Gives the verdict at once if it can, and else in a later turn."""
        identity = self._identities.get(name)
        account = None if identity is None else identity.account
        if identity is not None and self._is_proven(identity, secret):
            verdict(identity)
        elif identity is not None and isinstance(account, User):
            self._check_password(identity, name, secret, address, verdict)
        else:
            verdict(self._count_failure(name if identity else "", address) or _wrong(name))

    def _is_proven(self, identity: Identity, secret: bytes) -> bool:
        if isinstance(identity.account, Device):
            return compare_digest(digest(secret), identity.account.secret_sha256)
        return compare_digest(digest(self._salt + secret), self._proven.get(identity, ""))

    def _count_failure(self, name: str, address: str) -> ProtocolError | None:
        if not self._failures:
            self._amnesty.set(self._runtime.clock.now + FAILURES_KEPT_S)
        count = self._failures[name, address] = self._failures.get((name, address), 0) + 1
        if count <= self._failed_logins:
            return None
        return ProtocolError(reasons.CONNECTION_RATE_EXCEEDED, "too many failed logins; wait a minute")

    def _check_password(
        self, user: Identity, name: str, password: bytes, address: str, verdict: Verdict
    ) -> None:
        attempt = (user, digest(self._salt + password))
        if attempt in self._checking:
            self._checking[attempt].append(verdict)
        elif len(self._checking) >= MOST_CHECKS_WAITING:
            verdict(ProtocolError(reasons.SERVER_BUSY, "too many passwords are being checked; try again"))
        elif refusal := self._count_failure(
            name, address
        ):  # Each slow check counts, or guesses could pile up.
            verdict(refusal)
        else:
            assert isinstance(user.account, User)
            self._checking[attempt] = [verdict]
            done = partial(self._checked, name, user, attempt[1])
            self._runtime.host.check_password(user.account.password_argon2, password, done)

    def _checked(self, name: str, user: Identity, password_digest: str, right: bool) -> None:
        right = right and self._identities.get(name) is user
        if right:
            self._proven[user] = password_digest
        for verdict in self._checking.pop((user, password_digest)):
            verdict(user if right else _wrong(name))


def _wrong(name: str) -> ProtocolError:
    return ProtocolError(reasons.BAD_USER_NAME_OR_PASSWORD, f"the name {name!r} or its password is wrong")
