"""Authorization: which topics each kind of client may publish and subscribe to."""

from wakepost_gateway.broker.routing.router import Route
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.topics import matches
from wakepost_gateway.store.accounts import Device, User


class Identity:
    """Who a client is. This base class allows every topic, and serves anonymous clients and the gateway itself."""

    def __init__(self, owner: str, account: Device | User | None = None) -> None:
        # Such as "user ayse". It is stored with each session, to keep other logins out of it.
        self.owner = owner
        self.account = account

    def may_publish(self, route: Route) -> bool:
        return True

    def may_subscribe(self, topic_filter: str) -> bool:
        return True

    def describe_rights(self) -> str:
        """Says what is allowed, for the reason string of a refusal."""
        return "any topic may be used"

    def check_publish(self, route: Route) -> None:
        """Raises `Refusal` unless this identity may publish to the route's topic."""
        if route.is_reserved:
            raise Refusal(reasons.NOT_AUTHORIZED, "no client may publish under $SYS or $share")
        if not self.may_publish(route):
            detail = f"may not publish to {route.topic!r}: {self.describe_rights()}"
            raise Refusal(reasons.NOT_AUTHORIZED, detail)


class DeviceIdentity(Identity):
    """A device may use only its own topics: it publishes the upward types, and subscribes to the downward ones."""

    def __init__(self, name: str, account: Device, types: TypeTable) -> None:
        super().__init__(f"device {name}", account)
        self.name = name
        self.secret_sha256: str = account.secret_sha256
        self._types = types

    def may_publish(self, route: Route) -> bool:
        return route.upward and route.device == self.name

    def may_subscribe(self, topic_filter: str) -> bool:
        message_type = self._types.type_of(topic_filter)
        is_downward = message_type is not None and message_type.way == "down"
        return is_downward and self._types.device_of(topic_filter) == self.name

    def describe_rights(self) -> str:
        prefix = f"{self._types.site}/{self.name}/"
        return (
            f"a device may only publish its upward types and subscribe to its downward ones, under {prefix}"
        )


class UserIdentity(Identity):
    """A user may use the topics that its account's read and write filters match."""

    def __init__(self, name: str, account: User) -> None:
        super().__init__(f"user {name}", account)
        self.password_argon2: str = account.password_argon2
        self._read_filters: tuple[str, ...] = account.read
        self._write_filters: tuple[str, ...] = account.write

    def may_publish(self, route: Route) -> bool:
        if route.authorized_user is self:
            return True
        if any(matches(allowed, route.topic) for allowed in self._write_filters):
            route.authorized_user = self
        return route.authorized_user is self

    def may_subscribe(self, topic_filter: str) -> bool:
        return any(matches(allowed, topic_filter) for allowed in self._read_filters)

    def describe_rights(self) -> str:
        read, write = ", ".join(self._read_filters) or "nothing", ", ".join(self._write_filters) or "nothing"
        return f"{self.owner} may read {read}, and write {write}"


ANONYMOUS = Identity("")
CLOUD = Identity("cloud")  # The sender of the messages that the bridge receives from the cloud.
