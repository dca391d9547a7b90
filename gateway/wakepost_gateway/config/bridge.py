"""The `[bridge]` table, and the limits that some cloud brokers enforce but do not announce in CONNACK."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, structs

from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.units import Duration, Size
from wakepost_gateway.config.urls import Address, parse_url
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE
from wakepost_gateway.mqtt.topics import has_wildcard

MAX_PACK_MESSAGES = 20_000
MIN_BUDGET = 1000
MONTH_S = 30 * 86_400
# The IP, TCP and TLS headers of a request, its response and the acknowledgement of that.
EXCHANGE_BYTES = 200

PING_AFTER = 0.9  # An idle connection is pinged after this share of its keep-alive.
KEEP_ALIVE_S = 240  # Some networks forget a connection that has been idle for longer.
MAX_PACK_SILENCE_S = 300  # By default, the connection may be idle for this long if `pack_age` needs it.
# Under a budget, the default keep-alive is long enough for pings to cost only this share of it, up to a limit.
PING_SHARE = 0.05
MAX_BUDGET_KEEP_ALIVE_S = 1200

Name = Annotated[str, Meta(min_length=1, max_length=10_000)]


class CloudLimits(Struct, frozen=True):
    """The limits of a cloud broker. The `profile` setting picks one from `PROFILES`."""

    maximum_qos: int = 2
    maximum_packet_size: int = MAX_PACKET_SIZE
    receive_maximum: int = 65_535
    keep_alive_s: tuple[int, int] = (1, 65_535)
    session_expiry_s: int = 2**32 - 1
    publishes_a_second: int | None = None
    bytes_a_second: int | None = None
    retained_interval_s: int = 0  # The least time between two retained messages on one topic.
    topic_bytes: int = 65_535
    topic_levels: int = 65_535
    accepts_negative_puback: bool = True  # If not, a negative PUBACK from us ends the connection.
    alpn_on_443: str | None = None  # The ALPN protocol that it requires for mqtts:// on port 443.


PROFILES = {
    "standard": CloudLimits(),
    "aws": CloudLimits(
        maximum_qos=1,
        maximum_packet_size=128_000,
        receive_maximum=100,
        keep_alive_s=(30, 1200),
        session_expiry_s=7 * 86_400,
        publishes_a_second=100,
        bytes_a_second=512 * 1024,
        retained_interval_s=1,
        topic_bytes=256,
        topic_levels=8,
        alpn_on_443="x-amzn-mqtt-ca",
    ),
    "azure": CloudLimits(
        maximum_qos=1,
        maximum_packet_size=512 * 1024,
        keep_alive_s=(1, 1160),
        session_expiry_s=8 * 3600,
        publishes_a_second=1000,
        bytes_a_second=1_000_000,
        topic_bytes=256,
        topic_levels=15,
        accepts_negative_puback=False,
    ),
}


class LinkSettings(Table):
    """How to reach a broker and log in to it."""

    urls: Annotated[list[str], Meta(max_length=64)]
    profile: Literal["standard", "aws", "azure"] = "standard"
    protocol: Literal[5, "5", "3.1.1"] = "5"
    client_id: Name | None = None
    username: Name | None = None
    password_file: Path | None = None
    password_env: Name | None = None
    ca: Path | None = None  # In place of the system's authorities.
    cert: Path | None = None
    key: Path | None = None
    server_name: Name | None = None  # For SNI and verification, in place of the URL's host.
    alpn: Name | None = None
    keep_alive: Duration | None = None
    session_expiry: Duration = Duration(30 * 86_400)
    publishes_a_second: Annotated[int, Meta(ge=1)] | None = None

    def __post_init__(self) -> None:
        if not self.urls:
            raise ValueError('urls is empty. Give at least one, such as "mqtts://broker.example.com:8883"')
        plain = [address for address in self.addresses if not address.tls]
        for name in ("ca", "cert", "key", "server_name", "alpn"):
            if plain and getattr(self, name):
                raise ValueError(f"{name} needs TLS, which {plain[0]} lacks. Use mqtts:// or wss://")
        for name in ("server_name", "alpn"):
            if not re.fullmatch(r"[\w:][\w.:/-]{0,252}", getattr(self, name) or "none", re.ASCII):
                raise ValueError(f"{name} must be a short name in ASCII, with no spaces")
        if self.key and not self.cert:
            raise ValueError("key needs cert, the certificate that goes with it")
        if self.password_file and self.password_env:
            raise ValueError("password_env and password_file are both set. Keep one")
        if (self.password_file or self.password_env) and not self.username and self.protocol == "3.1.1":
            raise ValueError("protocol 3.1.1 allows no password without a username")
        if self.keep_alive is not None and not 1 <= self.keep_alive <= 65_535:
            raise ValueError("keep_alive must be from 1s to 18h")
        if self.session_expiry < 1:
            raise ValueError(
                "session_expiry must be at least 1s, so that the cloud queues commands in an outage"
            )

    @property
    def addresses(self) -> list[Address]:
        try:
            return [parse_url(url) for url in self.urls]
        except ValueError as error:
            raise ValueError(f"urls: the {error}") from None

    @property
    def ping_after_s(self) -> float:
        return PING_AFTER * (self.keep_alive or KEEP_ALIVE_S)

    @property
    def keep_alive_s(self) -> int:
        return round(self.ping_after_s / PING_AFTER)

    @property
    def limits(self) -> CloudLimits:
        profile = PROFILES[self.profile]
        return structs.replace(
            profile, publishes_a_second=self.publishes_a_second or profile.publishes_a_second
        )


class BridgeSettings(LinkSettings):
    """The `[bridge]` table: the link's settings, and those of the spool and the packs."""

    remap: dict[str, str] = field(default_factory=dict)  # From a local prefix to the cloud's.
    status: bool = True  # Publish whether the gateway is online, retained on <site>/status.
    spool_size: Size = Size(1_000_000_000)
    budget: Size | None = None  # Billed bytes a month.
    budget_day: Annotated[int, Meta(ge=1, le=28)] = 1
    pack_messages: Annotated[int, Meta(ge=1, le=MAX_PACK_MESSAGES)] = 4000
    pack_age: Duration = Duration(30)
    pack_receipts: bool = True  # Keep each pack until `unpack` confirms it.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.remap = {_prefix(local): _prefix(cloud) for local, cloud in self.remap.items()}
        if len(set(self.remap.values())) < len(self.remap):
            raise ValueError(
                "remap gives two prefixes the same name in the cloud, so messages from it would be ambiguous"
            )
        if self.spool_size < 1000:
            raise ValueError('spool_size must be at least 1 kB. Give its unit, as in "500 MB"')
        if self.budget is not None and self.budget < MIN_BUDGET:
            raise ValueError('budget must be at least 1 kB. Give its unit, as in "50 MB"')

    @property
    def ping_after_s(self) -> float:
        for_packs = 0 if self.keep_alive else min(self.pack_age, MAX_PACK_SILENCE_S)
        return max(super().ping_after_s, for_packs)

    @property
    def keep_alive_s(self) -> int:
        """Under a budget this may be longer than `ping_after_s` needs, so that pings can be put off."""
        if self.keep_alive or self.budget is None:
            return super().keep_alive_s
        for_budget = EXCHANGE_BYTES * MONTH_S / (PING_SHARE * self.budget) / PING_AFTER
        return max(super().keep_alive_s, min(round(for_budget), MAX_BUDGET_KEEP_ALIVE_S))


def _prefix(text: str) -> str:
    prefix = text.removesuffix("/")
    if not prefix or has_wildcard(prefix) or not prefix.isprintable() or len(prefix) > 1000:
        raise ValueError(f'remap takes topic prefixes with no + or #, such as "acme/izmir", and not {text!r}')
    return prefix
