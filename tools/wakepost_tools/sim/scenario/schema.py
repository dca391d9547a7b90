"""A scenario: the fleet, its site and what happens to them. `docs/reference/simulator.md` explains each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field, structs

from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.schema import Config, load_config
from wakepost_gateway.config.types import TypeSettings, TypeTable
from wakepost_gateway.config.units import Duration
from wakepost_gateway.fleet.settings import with_seconds
from wakepost_node.config import MAX_INTERVAL_S
from wakepost_tools.sim.scenario.events import AnyEvent
from wakepost_tools.sim.scenario.links import LinkChoice, LinkProfile, check_link

DAY_S = 86_400
MONTH_S = 30 * DAY_S
YEAR_S = 365 * DAY_S

MAX_DEVICES = 100_000
MAX_RUN_S = 20.0 * YEAR_S
SITE = "acme/izmir"

FaultLevel = Literal["none", "mild", "harsh"]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Value = Annotated[float, Meta(ge=-1e12, le=1e12)]


class Signal(Table):
    """How the value of one field changes over time."""

    mean: Value = 0.0
    swing: Value = 0.0  # The cycle reaches this far to each side. A wave peaks in the afternoon.
    period: Duration = Duration(DAY_S)
    shape: Literal["wave", "drain"] = "wave"
    wander: Amount = 0.0  # The size of a slow, irregular drift.
    noise: Amount = 0.0
    minimum: Value | None = None
    maximum: Value | None = None
    per_hour: Annotated[float, Meta(ge=0, le=3600)] = 1.0  # Pulses, or changes of a digital input.

    def __post_init__(self) -> None:
        if self.period < 1:
            raise ValueError("period must be at least 1s")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("minimum must not be above maximum")


class Sensor(Table):
    driver: str  # A built-in one, or the user's .py file.
    name: str | None = None
    unit: str | None = None
    decimals: Annotated[int, Meta(ge=0, le=6)] | None = None
    wake: bool | None = None
    options: dict[str, Any] = field(default_factory=dict)  # Whatever else the driver takes.


class Battery(Table):
    capacity_mah: Annotated[float, Meta(gt=0, le=1e7)] = 2500.0
    usable_percent: Annotated[float, Meta(gt=0, le=100)] = 80.0
    self_discharge_percent: Annotated[float, Meta(ge=0, le=100)] = 2.0  # Per month.


class Group(Table):
    name: Annotated[str, Meta(max_length=50)]
    devices: Annotated[int, Meta(ge=1, le=MAX_DEVICES)]
    board: str = "esp32c3"
    link: str | LinkChoice = "wifi"
    tls: bool | Literal["certificate"] = True  # True means a pre-shared key.
    mode: Literal["sleep", "connected"] = "sleep"
    cautious: bool = False
    lease: Duration | None = None
    psm: bool = True
    interval: Duration = Duration(900)
    sample: Duration | None = None
    battery: Battery | Literal["mains"] = field(default_factory=Battery)
    backlog: Annotated[int, Meta(ge=100, le=100_000)] | None = None
    diagnostics: bool = False
    sensors: list[str | Sensor] = field(default_factory=lambda: ["sht4x"])
    signals: dict[str, Signal] = field(default_factory=dict)
    thresholds: dict[str, dict[str, int | float | str]] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)  # The user's .py files.

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name, re.ASCII):
            raise ValueError("name may hold only letters (a to z), digits, - _ and .")
        check_link("link", self.link)
        self.thresholds = with_seconds({"thresholds": self.thresholds})["thresholds"]
        for key, seconds in ("interval", self.interval), ("sample", self.sample):
            if seconds is not None and (seconds % 1 or not 1 <= seconds <= MAX_INTERVAL_S):
                raise ValueError(f"{key} must be a whole number of seconds, from 1s to 7d")
        if self.sample is not None and self.sample > self.interval:
            raise ValueError("sample must not be longer than interval")

    @property
    def address_reuse_s(self) -> float:
        """For how long a device reuses an address from DHCP."""
        return (self.lease or 0) / 2 if self.mode == "sleep" else 0

    def uses_psm(self, link: LinkProfile) -> bool:
        return self.psm and link.psm and self.mode == "sleep"

    def routine_join_s(self, link: LinkProfile) -> float:
        """How long most of a device's joins take."""
        searches = link.cellular and not self.uses_psm(link)
        return link.join + searches * link.search + (self.interval >= self.address_reuse_s) * link.dhcp

    def name_of(self, number: int) -> str:
        return f"{self.name}-{number:0{len(str(self.devices))}}"

    def names(self) -> list[str]:
        return [self.name_of(number) for number in range(1, self.devices + 1)]

    def full_sensors(self) -> list[Sensor]:
        return [Sensor(driver=each) if isinstance(each, str) else each for each in self.sensors]


class Cloud(Table):
    """The limits that the cloud's broker announces in CONNACK."""

    maximum_qos: Literal[1, 2] = 2
    receive_maximum: Annotated[int, Meta(ge=1, le=65_535)] = 100
    topic_alias_maximum: Annotated[int, Meta(ge=0, le=65_535)] = 10


class Scenario(Table):
    title: Annotated[str, Meta(max_length=200)] = ""
    duration: Duration = Duration(7 * DAY_S)
    seed: int = 1
    faults: FaultLevel = "none"
    gateway: Path | None = None  # The user's wakepost.toml.
    types: dict[str, TypeSettings] = field(default_factory=dict)  # These override the gateway's file.
    uplink: str | LinkChoice = "4g"
    cloud: Cloud = field(default_factory=Cloud)
    groups: list[Group] = field(default_factory=list)
    events: list[AnyEvent] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 0 < self.duration <= MAX_RUN_S:
            raise ValueError("duration must be more than 0s, and at most 20 years")
        if not self.groups:
            raise ValueError(
                "there are no devices. Add a [[groups]] table, with a name and a number of devices"
            )
        if self.devices > MAX_DEVICES:
            raise ValueError(f"groups may hold at most {MAX_DEVICES:,} devices in all")
        check_link("uplink", self.uplink)
        TypeTable(SITE, self.types)

    @property
    def devices(self) -> int:
        return sum(group.devices for group in self.groups)

    @property
    def samples(self) -> int:
        return int(
            sum(group.devices * self.duration / (group.sample or group.interval) for group in self.groups)
        )

    def gateway_config(self) -> Config:
        """The user's gateway config or the defaults, with this scenario's types. It always has a bridge."""
        config = Config(site=SITE) if self.gateway is None else load_config(self.gateway)
        types = dict(config.types)
        for name, row in self.types.items():
            changes = {key: value for key, value in structs.asdict(row).items() if value is not None}
            types[name] = structs.replace(types.get(name, row), **changes)
        bridge = config.bridge or BridgeSettings(urls=["mqtts://cloud.invalid"])
        return structs.replace(config, types=types, bridge=bridge)


def default_scenario() -> Scenario:
    """The scenario that runs when none is named. Its warmest afternoons raise an alarm."""
    thresholds: dict[str, dict[str, int | float | str]] = {"temperature": {"above": 28, "hysteresis": 1}}
    return Scenario(groups=[Group(name="sensor", devices=50, thresholds=thresholds, outputs=["relay"])])
