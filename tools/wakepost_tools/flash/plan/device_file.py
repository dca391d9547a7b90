"""The device file: how a kind of device is wired and how it behaves. One file can serve a whole fleet."""

import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field, structs

from wakepost_boards import Battery, Led, Pin
from wakepost_gateway.config.reader import Table, matching
from wakepost_gateway.config.schema import check_site
from wakepost_gateway.config.units import Duration, format_duration
from wakepost_gateway.config.urls import parse_url
from wakepost_node.config import MAX_INTERVAL_S
from wakepost_tools.provision.provisioning import DEVICE_SCHEMES

Driver = Literal["sht3x", "sht4x", "bme280", "ds18b20", "dht22", "adc", "digital", "pulse"]
Identifier = Annotated[
    str, matching("[A-Za-z_][A-Za-z0-9_-]{0,31}", "up to 32 letters (a to z), digits, - or _, as in soil_2")
]

MIN_LEASE_S = 600  # An address is reused for half of it, and the other half must outlast a wake.
MAX_FALLBACKS = 3
PreSharedKey = Annotated[
    str, matching("([0-9a-fA-F]{2}){1,32}", "up to 32 bytes, as pairs of hexadecimal digits")
]

_I2C_KEYS = ("sda", "scl", "address")
DRIVER_KEYS = {
    "sht3x": _I2C_KEYS,
    "sht4x": _I2C_KEYS,
    "bme280": _I2C_KEYS,
    "ds18b20": ("pin", "rom"),
    "dht22": ("pin",),
    "adc": ("pin", "scale", "offset"),
    "digital": ("pin", "pull", "invert", "wake"),
    "pulse": ("pin", "pull"),
}
_COMMON_KEYS = ("driver", "name", "unit", "decimals")


class Sensor(Table):
    driver: Driver | None = None
    file: Path | None = None  # The user's own driver, in place of `driver`.
    options: dict[str, Any] | None = None  # Passed to the driver in `file`.
    name: Identifier | None = None
    unit: Annotated[str, Meta(max_length=16)] | None = None
    decimals: Annotated[int, Meta(ge=0, le=6)] | None = None
    pin: Pin | None = None
    sda: Pin | None = None
    scl: Pin | None = None
    address: Annotated[int, Meta(ge=8, le=119)] | None = None
    rom: Annotated[str, matching("[0-9a-fA-F]{16}", "16 hexadecimal digits")] | None = None
    scale: float | None = None
    offset: float | None = None
    pull: Literal["up", "down", "external"] | None = None
    invert: bool | None = None
    wake: bool | None = None

    def __post_init__(self) -> None:
        if bool(self.driver) == bool(self.file):
            raise ValueError(f"a sensor takes either driver ({', '.join(DRIVER_KEYS)}) or file")
        if self.file:
            check_user_file("file", self.file)
        if self.driver:
            driver_keys = DRIVER_KEYS[self.driver]
            for key in set_keys(self):
                if key not in driver_keys + _COMMON_KEYS:
                    raise ValueError(
                        f"{key} does not apply to {self.driver}, which takes {', '.join(driver_keys)}"
                    )
            if "pin" in driver_keys and self.pin is None:
                raise ValueError(f"{self.driver} needs pin, the GPIO number that it is wired to")


class Threshold(Table):
    above: float | None = None
    below: float | None = None
    hysteresis: Annotated[float, Meta(ge=0)] | None = None
    delay: Duration | None = field(default=None, name="for")
    change: Annotated[float, Meta(gt=0)] | None = None
    offset: float | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        if not set_keys(self):
            raise ValueError("a threshold needs above, below, change, offset or scale")
        if self.delay is not None and not (self.delay <= MAX_INTERVAL_S and self.delay.is_integer()):
            raise ValueError(f"for must be whole seconds, of at most {format_duration(MAX_INTERVAL_S)}")
        if self.scale == 0:
            raise ValueError("scale cannot be 0")
        if self.above is not None and self.below is not None and self.below >= self.above:
            raise ValueError("below must be less than above: the alarm is for values outside the two")

    def applied_to(self, rule: dict[str, Any]) -> dict[str, Any]:
        """A rule of the firmware's settings, with these keys on top. A limit replaces the rule's whole alarm."""
        given = set_keys(self)
        if "delay" in given:
            given["for"] = int(given.pop("delay"))
        if "above" in given or "below" in given:
            rule = {key: value for key, value in rule.items() if key in ("change", "offset", "scale")}
        return rule | given


class Network(Table):
    """One Wi-Fi network."""

    ssid: str
    password: str | None = None  # Empty for an open network.
    lease: Duration | None = None  # How long the router lends an address for.
    static: list[str] | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.ssid.encode()) <= 32:
            raise ValueError("ssid must be 1 to 32 bytes long")
        if self.password and not 8 <= len(self.password.encode()) <= 64:
            raise ValueError("password must be 8 to 64 characters long, or empty for an open network")
        if any(character < " " for character in self.ssid + (self.password or "")):
            raise ValueError("a backslash in double quotes is an escape. Put that text in single quotes")
        try:
            if self.static is not None:
                _address, _mask, _router, _dns = map(IPv4Address, self.static)
        except ValueError:
            raise ValueError("static must list four IPv4 addresses: own, mask, router and DNS") from None
        if self.lease and self.static:
            raise ValueError("lease is for an address from DHCP, and static replaces DHCP. Keep one")
        if self.lease and self.lease < MIN_LEASE_S:
            raise ValueError(
                f"lease must be at least {format_duration(MIN_LEASE_S)}, or 0s to reuse no address"
            )


class Wifi(Network):
    fallbacks: Annotated[list[Network], Meta(max_length=MAX_FALLBACKS)] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(network.password is None for network in self.fallbacks):
            raise ValueError('fallbacks each need a password, which is "" for an open network')


class Cellular(Table):
    apn: Annotated[str, matching("[A-Za-z0-9._-]{1,100}", "letters, digits, dots and hyphens")]
    user: str | None = None
    password: str | None = None
    sim_pin: Annotated[str, matching("[0-9]{4,8}", "4 to 8 digits")] | None = None
    psm: bool | None = None


class Broker(Table):
    """Any MQTT 5 broker, in place of a Wakepost gateway."""

    url: str
    site: str
    user: str | None = None
    password: str | None = None
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    psk: PreSharedKey | None = None
    psk_identity: Annotated[str, matching("[ -~]{1,128}", "up to 128 ASCII characters")] | None = None
    ntp: str = "pool.ntp.org"
    cautious: bool = False  # For a broker that allows neither packets before CONNACK nor a delayed will.

    def __post_init__(self) -> None:
        check_site(self.site)
        tls = parse_url(self.url, DEVICE_SCHEMES).tls
        if tls and not (self.ca or self.psk):
            raise ValueError(
                "url needs ca, the broker's root certificate, since a board has none of its own; or psk"
            )
        if not tls and (self.ca or self.cert or self.psk):
            raise ValueError("url has no TLS, so takes no certificates or keys. Use mqtts://")
        if self.psk_identity and not self.psk:
            raise ValueError("psk_identity needs psk, the key")
        if bool(self.cert) != bool(self.key):
            raise ValueError("a client certificate needs both cert and key")


class DeviceFile(Table):
    board: str | None = None
    interval: Duration | None = None
    sample: Duration | None = None
    mode: Literal["sleep", "connected"] | None = None
    diagnostics: bool | None = None
    tls: Literal["psk", "certificate"] | None = None
    commands: list[Path] = field(default_factory=list)
    wifi: Wifi | None = None
    cellular: Cellular | None = None
    broker: Broker | None = None
    battery: Battery | None = None
    led: Led | None = None
    sensors: list[Sensor] = field(default_factory=list)
    thresholds: dict[str, Threshold] = field(default_factory=dict)
    outputs: dict[Identifier, Pin] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key, seconds in [("interval", self.interval), ("sample", self.sample)]:
            if seconds is not None and not (1 <= seconds <= MAX_INTERVAL_S and seconds.is_integer()):
                raise ValueError(f"{key} must be whole seconds, from 1s to {format_duration(MAX_INTERVAL_S)}")
        if self.wifi and self.cellular:
            raise ValueError("cellular and wifi cannot both be used. Keep one")
        for path in self.commands:
            check_user_file("commands", path)


def set_keys(table: Table) -> dict[str, Any]:
    """The table's keys that were set, with their values."""
    return {key: value for key, value in structs.asdict(table).items() if value not in (None, [], {})}


def check_user_file(key: str, path: Path) -> None:
    """Checks that the board can import a user's file under its name. `key` is the setting that names it."""
    if not re.fullmatch(r"[A-Za-z_]\w{0,31}\.py", path.name, re.ASCII):
        raise ValueError(
            f"{key} names {path.name}, which the board could not import. Name it like soil_probe.py"
        )
    if path.stem in DRIVER_KEYS:
        raise ValueError(f"{key} names {path.name}, which would hide the built-in driver. Rename it")
