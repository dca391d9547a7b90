"""The top level of `wakepost.toml`, and its `[[listeners]]` and `[limits]` tables."""

from itertools import combinations
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field, structs

from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.history import HistorySettings
from wakepost_gateway.config.home_assistant import HomeAssistantSettings
from wakepost_gateway.config.notify import MAX_RECIPIENTS, NotifySettings, by_name
from wakepost_gateway.config.reader import Table, matching, read_toml
from wakepost_gateway.config.rights import Rights
from wakepost_gateway.config.types import Qos, TypeSettings, TypeTable
from wakepost_gateway.config.units import Duration, Size, format_size
from wakepost_gateway.config.urls import Address, parse_url
from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.topics import has_wildcard

MIN_MEMORY_BYTES = 1_000_000

Count = Annotated[int, Meta(ge=1)]


class Listener(Table):
    url: str
    name: Annotated[str, matching(r"[\w-]{1,64}", "up to 64 letters, digits, - and _")] | None = None
    anonymous: bool | Rights = False
    guests: bool | Rights | None = None  # Clients whose name has no account. By default they are anonymous.
    cert: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None  # A client with a certificate from this authority needs no password.
    client_cert: Literal["optional", "login", "required"] = "optional"
    origins: list[str] = field(default_factory=list)  # Web pages that may open a WebSocket.

    def __post_init__(self) -> None:
        if self.address.tls and not (self.cert and self.key):
            raise ValueError(f"url {self.url} needs cert and key. `wakepost init` makes both")
        if not self.address.tls and (self.cert or self.key or self.client_ca):
            raise ValueError(f"url {self.url} has no TLS, so takes no certificates. Use mqtts:// or wss://")
        for rights in self.anonymous, self.guests:
            if isinstance(rights, Rights):
                rights.check()
        if self.client_cert != "optional" and not self.client_ca:
            raise ValueError(
                "client_cert needs client_ca, the authority that issued the clients' certificates"
            )
        if self.origins and not self.address.websocket:
            raise ValueError("origins applies only to ws:// and wss://")

    @property
    def address(self) -> Address:
        return parse_url(self.url)

    @property
    def label(self) -> str:
        """Accounts and stored sessions refer to the listener by this."""
        return self.name or self.url.strip()


def rsa_file_beside(path: Path) -> Path:
    """Beside `server.pem` and `server.key`, a listener also serves `server-rsa.pem` and `server-rsa.key`."""
    return path.with_stem(f"{path.stem}-rsa")


class Limits(Table):
    # Announced in CONNACK.
    maximum_qos: Qos = 2
    retain_available: bool = True
    wildcard_subscription_available: bool = True
    shared_subscription_available: bool = True
    subscription_identifier_available: bool = True
    receive_maximum: Annotated[int, Meta(ge=1, le=65_535)] = 4096
    topic_alias_maximum: Annotated[int, Meta(ge=0, le=65_535)] = 64
    maximum_packet_size: Size = Size(2_000_000)
    maximum_session_expiry: Duration = Duration(365 * 86_400)
    maximum_keep_alive: Duration | None = None
    # For the whole gateway.
    memory: Size | None = None  # By default, half of what the machine or the cgroup has.
    connections: Count = 20_000
    sessions: Count = 200_000
    total_subscriptions: Count = 1_000_000
    retained_size: Size = Size(256_000_000)
    command_size: Size = Size(32_000_000)
    total_queue_size: Size = Size(2_000_000_000)
    # For each client.
    connect_timeout: Duration = Duration(10)
    failed_logins: Count = 10  # Allowed in a minute, for one user name from one address.
    topic_levels: Annotated[int, Meta(ge=12)] = 201
    subscriptions: Count = 20_000
    commands: Count = 1000
    queue_messages: Count = 1_000_000
    queue_size: Size = Size(512_000_000)
    memory_queue_size: Size = Size(32_000_000)

    def __post_init__(self) -> None:
        if not 20 <= self.maximum_packet_size <= 268_435_460:
            raise ValueError("maximum_packet_size must be from 20 B to 268 MB")
        if self.maximum_keep_alive is not None and not 1 <= self.maximum_keep_alive <= 65_535:
            raise ValueError("maximum_keep_alive must be from 1s to 18h")
        if self.memory is not None and self.memory < MIN_MEMORY_BYTES:
            raise ValueError(
                f'memory must be at least {format_size(MIN_MEMORY_BYTES)}. Give its unit, as in "300 MB"'
            )
        if self.connect_timeout <= 0:
            raise ValueError("connect_timeout must be more than 0s")


class Config(Table):
    site: str
    data_dir: Path = Path("data")
    clock: Literal["auto", "trusted", "untrusted"] = "auto"
    listeners: list[Listener] = field(default_factory=lambda: [Listener(url="mqtt://127.0.0.1:1883")])
    limits: Limits = field(default_factory=Limits)
    history: HistorySettings = field(default_factory=HistorySettings)
    web: WebSettings | None = None
    bridge: BridgeSettings | None = None
    home_assistant: HomeAssistantSettings | None = None
    notify: Annotated[list[NotifySettings], Meta(max_length=MAX_RECIPIENTS)] = field(default_factory=list)
    types: dict[str, TypeSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_site(self.site)
        by_name(self.notify)
        types = self.type_table()
        if not self.listeners:
            raise ValueError("listeners is empty, so nothing could connect. Add a [[listeners]] table")
        bound = [each.address for each in (*self.listeners, self.web) if each and each.address.port]
        for first, second in combinations(bound, 2):
            if (first.host, first.port) == (second.host, second.port):
                raise ValueError(f"listeners: {first} and {second} need the same port. Change one of them")
        names = [listener.name for listener in self.listeners if listener.name]
        if len(set(names)) < len(names):
            raise ValueError("listeners: two have the same name. Change one of them")
        for prefix in self.bridge.remap if self.bridge else ():
            if not types.has_topics_under(prefix):
                raise ValueError(
                    f"bridge.remap: no type's topics begin with {prefix!r}. "
                    f"The local prefix goes on the left, such as {self.site!r}"
                )

    def type_table(self) -> TypeTable:
        return TypeTable(self.site, self.types)


def check_site(site: str) -> None:
    """Raises `ValueError` unless `site` can be the prefix of every topic."""
    levels = site.split("/")
    invalid = has_wildcard(site) or site.startswith("$") or not site.isprintable()
    if (
        invalid
        or len(site) > 200
        or len(levels) > 8
        or not all(level and level == level.strip() for level in levels)
    ):
        raise ValueError(
            f'site {site!r} must be a topic prefix such as "acme/izmir": up to 8 levels and 200 characters, '
            "with no +, # or leading $, and no / or space at the ends"
        )


def load_config(path: Path) -> Config:
    if not path.exists():
        raise UserError(
            f"There is no {path.absolute()}. Change to the gateway's folder, name its file with -c, "
            "or make one with `wakepost init`."
        )
    config = read_toml(path, Config)
    return structs.replace(config, data_dir=path.absolute().parent / config.data_dir)
