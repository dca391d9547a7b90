"""Authorization: which topics each kind of client may publish and subscribe to."""

from wakepost_gateway.broker.auth.rules import AccessRules
from wakepost_gateway.broker.routing.router import Route
from wakepost_gateway.config.rights import Rights
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.mqtt.topics import overlaps
from wakepost_gateway.store.accounts import Device, User, pre_shared_key


class Identity:
    """Who a client is. This base class allows every topic, and serves anonymous clients and the gateway itself."""

    def __init__(self, owner: str, account: Device | User | Rights | None = None) -> None:
        # Such as "user ayse". It is stored with each session, to keep other logins out of it.
        self.owner = owner
        self.account = account

    @property
    def has_account(self) -> bool:
        return self.owner.startswith(("user ", "device "))

    def may_publish(self, route: Route) -> bool:
        return True

    def may_read_all(self, topic_filter: str) -> bool:
        """Whether it may read a topic or, given a filter, every topic that the filter matches."""
        return True

    def grants_subscription(self, topic_filter: str) -> bool:
        """Whether SUBSCRIBE succeeds. The subscription delivers only the topics that `may_read_all` allows."""
        return self.may_read_all(topic_filter)

    def may_write(self, topic_filter: str) -> bool:
        """The same for writing. `may_publish` is quicker for one topic."""
        return True

    def for_client(self, client_id: str) -> "Identity":
        """This identity as it applies to one session, whose client identifier the rules may refer to."""
        return self

    def describe_rights(self) -> str:
        """Says what is allowed, for the reason string of a refusal."""
        return "any topic may be used"

    def check_publish(self, route: Route) -> None:
        """Raises `Refusal` unless this identity may publish to the route's topic."""
        if route.is_reserved:
            raise Refusal(
                reasons.NOT_AUTHORIZED, "under $SYS and $share, only a bridge's state may be published"
            )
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
        self._key = b""

    def prefix(self) -> str:
        """The start of each of its topics."""
        return f"{self._types.site}/{self.name}/"

    def pre_shared_key(self) -> bytes:
        if not len(self._key):
            self._key = pre_shared_key(self.secret_sha256)
        return self._key

    def may_publish(self, route: Route) -> bool:
        return route.upward and route.device == self.name

    def may_read_all(self, topic_filter: str) -> bool:
        message_type = self._types.type_of(topic_filter)
        is_downward = message_type is not None and message_type.way == "down"
        return is_downward and self._types.device_of(topic_filter) == self.name

    def may_write(self, topic_filter: str) -> bool:
        message_type = self._types.type_of(topic_filter)
        is_upward = message_type is not None and message_type.way == "up"
        return is_upward and self._types.device_of(topic_filter) == self.name

    def describe_rights(self) -> str:
        return f"a device may only publish its upward types and subscribe to its downward ones, under {self.prefix()}"


class RuledIdentity(Identity):
    """A client under access rules. Its subscriptions may be wider than its rights, and deliver what it may read."""

    def __init__(
        self,
        owner: str,
        account: Device | User | Rights | None,
        name: str,
        rules: AccessRules,
        client_id: str = "",
    ) -> None:
        super().__init__(owner, account)
        self.name = name
        self._rules = rules
        self._client_id = client_id  # Empty outside MQTT, where no rule with %c applies.

    def for_client(self, client_id: str) -> Identity:
        return RuledIdentity(self.owner, self.account, self.name, self._rules, client_id)

    def may_publish(self, route: Route) -> bool:
        if route.authorized_user is self:
            return True
        if self.may_write(route.topic) or self._rules.bridge_state.covers(
            route.topic, self._client_id, self.name
        ):
            route.authorized_user = self
        return route.authorized_user is self

    def may_read_all(self, topic_filter: str) -> bool:
        return self._rules.read.covers(topic_filter, self._client_id, self.name)

    def may_write(self, topic_filter: str) -> bool:
        return self._rules.write.covers(topic_filter, self._client_id, self.name)

    def grants_subscription(self, topic_filter: str) -> bool:
        """Tools ask for `#` and `$SYS/#` by themselves, and Mosquitto grants every filter, so clients rely on both."""
        if self._rules.is_from_acl_file or topic_filter == "#" or topic_filter.startswith("$SYS/"):
            return True
        return self.may_read_all(topic_filter) or self.may_read_some(topic_filter)

    def read_filters(self) -> list[str]:
        """Every topic that it may read matches one of these. A denial may still exclude some of those topics."""
        return self._rules.read.filters(self._client_id, self.name)

    def may_read_some(self, topic_filter: str) -> bool:
        return any(overlaps(each, topic_filter) for each in self.read_filters())

    def describe_rights(self) -> str:
        return f"{self.owner} {self._rules.description}"


class UserIdentity(RuledIdentity):
    def __init__(self, name: str, account: User) -> None:
        super().__init__(f"user {name}", account, name, AccessRules(account.rights))
        self.password_hash: str = account.password_hash
        self.listeners: tuple[str, ...] = account.listeners


class GuestIdentity(RuledIdentity):
    """A client with no account, on a listener that limits such clients."""

    def __init__(self, owner: str, rights: Rights) -> None:
        super().__init__(owner, rights, "", AccessRules(rights))

    def named(self, name: str) -> Identity:
        return RuledIdentity(f"{self.owner} {name}", self.account, name, self._rules)


ANONYMOUS = Identity("")
CLOUD = Identity("cloud")  # The sender of the messages that the bridge receives from the cloud.
