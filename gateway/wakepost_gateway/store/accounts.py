"""Who may log in: devices and users. Only hashes of their secrets are kept."""

import hashlib

from msgspec import Struct, field

FORMAT = 1


class Device(Struct, frozen=True):
    secret_sha256: str  # A device's secret is random, so a fast hash is enough.


class User(Struct, frozen=True):
    password_argon2: str
    read: tuple[str, ...] = ()  # Topic filters.
    write: tuple[str, ...] = ()


class Accounts(Struct):
    """A name is a device's or a user's, never both."""

    format: int = FORMAT
    devices: dict[str, Device] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)


def digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()
