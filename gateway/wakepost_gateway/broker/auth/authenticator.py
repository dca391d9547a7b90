"""Logging in: from a name and a secret to an identity, with a brake on guessing."""

from collections.abc import Callable
from functools import partial
from hmac import compare_digest
from typing import Final

from wakepost_gateway.broker.auth.identity import DeviceIdentity, Identity, UserIdentity
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.services import Services
from wakepost_gateway.store.accounts import Accounts, digest

FAILURES_KEPT_S: Final = 60
MAX_CHECKS_WAITING: Final = 200

Verdict = Callable[[Identity | ProtocolError], None]


class Access:
    def __init__(self, services: Services, types: TypeTable, failed_logins: int) -> None:
        self._services = services
        self._types = types
        self._failed_logins = failed_logins
        self._identities: dict[str, Identity] = {}
        self._failures: dict[tuple[str, str], int] = {}
        self._failure_reset = services.timers.new(self._failures.clear)
        self._salt: bytes = services.host.random.randbytes(16)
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

    def identity_of(self, name: str) -> Identity | None:
        return self._identities.get(name)

    def log_in(self, name: str, secret: bytes, address: str, verdict: Verdict) -> None:
        """Gives the verdict at once if it can, and else in a later turn."""
        identity = self._identities.get(name)
        if isinstance(identity, UserIdentity):
            self._log_in_user(identity, name, secret, address, verdict)
        elif isinstance(identity, DeviceIdentity) and compare_digest(digest(secret), identity.secret_sha256):
            verdict(identity)  # Nobody can guess a random secret, so no guesser may lock its device out.
        else:
            guesser = (name if identity else "", address)
            verdict(_slow_down() if self._is_braked(guesser) else _wrong(name))
            self._count_failure(guesser)

    def _log_in_user(
        self, user: UserIdentity, name: str, password: bytes, address: str, verdict: Verdict
    ) -> None:
        quick, guesser = digest(self._salt + password), (name, address)
        if self._is_braked(guesser):
            verdict(_slow_down())
        elif compare_digest(quick, self._proven.get(user, "")):
            verdict(user)
        elif (user, quick) in self._checking:
            self._checking[user, quick].append(verdict)
        elif len(self._checking) >= MAX_CHECKS_WAITING:
            verdict(ProtocolError(reasons.SERVER_BUSY, "too many passwords are being checked; try again"))
        else:
            self._count_failure(guesser)  # Until it proves right, or guesses could pile up meanwhile.
            self._checking[user, quick] = [verdict]
            done = partial(self._checked, user, quick, name, address)
            self._services.host.check_password(user.password_argon2, password, done)

    def _checked(self, user: UserIdentity, quick: str, name: str, address: str, right: bool) -> None:
        right = right and self._identities.get(name) is user
        if right:
            self._proven[user] = quick
            if (name, address) in self._failures:
                self._failures[name, address] -= 1
        for verdict in self._checking.pop((user, quick)):
            verdict(user if right else _wrong(name))

    def _is_braked(self, guesser: tuple[str, str]) -> bool:
        return self._failures.get(guesser, 0) >= self._failed_logins

    def _count_failure(self, guesser: tuple[str, str]) -> None:
        if not self._failures:
            self._failure_reset.set(self._services.clock.now + FAILURES_KEPT_S)
        self._failures[guesser] = self._failures.get(guesser, 0) + 1


def _slow_down() -> ProtocolError:
    return ProtocolError(reasons.CONNECTION_RATE_EXCEEDED, "too many failed logins; wait a minute")


def _wrong(name: str) -> ProtocolError:
    return ProtocolError(reasons.BAD_USER_NAME_OR_PASSWORD, f"the name {name!r} or its password is wrong")
