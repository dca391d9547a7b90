"""Who may log in: devices and users. Only hashes of their secrets are kept."""

import hashlib
import hmac

from msgspec import Struct, field

from wakepost_gateway.config.rights import Rights, Rules

FORMAT = 1

# These stand in for a hash, for users that Mosquitto knew only from its ACL file.
ANY_PASSWORD = "any"
NO_PASSWORD = "none"  # The user logs in with a certificate.


class Device(Struct, frozen=True):
    secret_sha256: str  # A device's secret is random, so a fast hash is enough.


class User(Struct, frozen=True):
    # An imported one may be in any of Mosquitto's formats.
    password_hash: str = field(name="password_argon2")
    # `Rights` explains these four.
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    patterns: Rules | None = None
    # If any are named, the user exists only on those, and not on the dashboard.
    listeners: tuple[str, ...] = ()

    @property
    def rights(self) -> Rights:
        return Rights(read=self.read, write=self.write, deny=self.deny, patterns=self.patterns)


class Accounts(Struct, forbid_unknown_fields=True):
    """The content of `accounts.json`. A device and a user never share a name."""

    format: int = FORMAT
    devices: dict[str, Device] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    has_had_users: bool = False  # It keeps the dashboard locked after the last user is removed.
    groups: dict[str, set[str]] = field(default_factory=dict)  # Each group's devices. None is empty.

    def __post_init__(self) -> None:
        self.has_had_users = self.has_had_users or bool(self.users)

    def groups_of(self, device: str) -> list[str]:
        return sorted(group for group, members in self.groups.items() if device in members)

    def leave_group(self, group: str, devices: set[str]) -> None:
        self.groups[group] -= devices
        if not self.groups[group]:
            del self.groups[group]


class UnreadableAccounts(Accounts):
    """Stands in for accounts that are damaged. Nobody can log in, but no account counts as removed."""


def digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def pre_shared_key(secret_sha256: str) -> bytes:
    """A device's TLS key. Flashed boards hold it, so this derivation can never change."""
    return hmac.digest(secret_sha256.encode(), b"wakepost tls-psk", "sha256")[:16]
