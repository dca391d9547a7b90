"""What each kind of client may publish and subscribe to."""

from wakepost_gateway.broker.routing.router import Route
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.topics import matches
from wakepost_gateway.store.accounts import Device, User


class Identity:
    """As it stands, an anonymous client or the gateway itself, which may use any topic."""

    def __init__(self, owner: str, account: Device | User | None = None) -> None:
        self.owner = owner  # What its sessions are stored under.
        self.account = account

    def may_publish(self, route: Route) -> bool:
        return True

    def may_subscribe(self, topic_filter: str) -> bool:
        return True

    def check_publish(self, route: Route) -> None:
        if route.reserved:
            raise Refusal(reasons.NOT_AUTHORIZED, "no client may publish under $SYS or $share")
        if not self.may_publish(route):
            raise Refusal(
                reasons.NOT_AUTHORIZED, f"may not publish to {route.topic!r}: {self.describe_rights()}"
            )

    def describe_rights(self) -> str:
        """For the reason string of a refusal."""
        return "any topic may be used"


class DeviceIdentity(Identity):
    def __init__(self, name: str, account: Device, types: TypeTable) -> None:
        super().__init__(f"device {name}", account)
        self.name = name
        self.secret_sha256: str = account.secret_sha256
        self._types = types

    def may_publish(self, route: Route) -> bool:
        return route.upward and route.device == self.name

    def may_subscribe(self, topic_filter: str) -> bool:
        kind = self._types.type_of(topic_filter)
        return kind is not None and kind.way == "down" and self._types.device_of(topic_filter) == self.name

    def describe_rights(self) -> str:
        prefix = f"{self._types.site}/{self.name}/"
        return f"a device may publish only its upward types, and take only its downward ones, under {prefix}"


class UserIdentity(Identity):
    def __init__(self, name: str, account: User) -> None:
        super().__init__(f"user {name}", account)
        self.password_argon2: str = account.password_argon2
        self._read: tuple[str, ...] = account.read
        self._write: tuple[str, ...] = account.write

    def may_publish(self, route: Route) -> bool:
        if route.writer is not self and any(matches(allowed, route.topic) for allowed in self._write):
            route.writer = self
        return route.writer is self

    def may_subscribe(self, topic_filter: str) -> bool:
        return any(matches(allowed, topic_filter) for allowed in self._read)

    def describe_rights(self) -> str:
        read, write = ", ".join(self._read) or "nothing", ", ".join(self._write) or "nothing"
        return f"{self.owner} may read {read}, and write {write}"


ANONYMOUS = Identity("")
CLOUD = Identity("cloud")
