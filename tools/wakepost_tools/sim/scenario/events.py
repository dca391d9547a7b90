"""What can happen in a run. A scenario lists these under `[[events]]`, and `faults` draws more from the seed."""

from typing import Any

from msgspec import field

from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.units import Duration


class Event(Table, tag_field="kind", kw_only=True):
    at: Duration  # From the start of the run.


class Spell(Event, kw_only=True):
    duration: Duration


class Outage(Spell, tag="outage", kw_only=True):
    """The cloud cannot be reached."""

    silent: bool = True  # If not, connections are reset and refused.


class SessionLoss(Event, tag="session-loss", kw_only=True):
    """The cloud forgets the gateway's session."""

    retained: bool = False  # And its retained messages too.


class GatewayCrash(Spell, tag="gateway-crash", kw_only=True):
    """The process is killed, and loses what it had not committed."""


class GatewayPowerCut(Spell, tag="gateway-power-cut", kw_only=True):
    """The gateway also loses what was not synced, and boots without the time."""


class DiskFull(Spell, tag="disk-full", kw_only=True):
    """Every commit fails."""


class ClockStep(Spell, tag="clock-step", kw_only=True):
    """The gateway's wall clock is wrong for a while."""

    by: Duration
    backwards: bool = False


class DeviceEvent(Event, kw_only=True):
    devices: str | None = None  # A group, or one device. None is all of them.


class PowerCut(DeviceEvent, tag="power-cut", kw_only=True):
    duration: Duration


class Failure(DeviceEvent, tag="failure", kw_only=True):
    """The devices stop, and never return."""


class HeatWave(DeviceEvent, tag="heat-wave", kw_only=True):
    duration: Duration
    rise: float
    field: str = "temperature"


class Command(DeviceEvent, tag="command", kw_only=True):
    """Published at the cloud."""

    command: str
    arguments: dict[str, Any] = field(default_factory=dict)
    expiry: Duration | None = None

    def __post_init__(self) -> None:
        if self.expiry is not None and self.expiry < 1:
            raise ValueError("expiry must be at least 1s")


class Configure(DeviceEvent, tag="config", kw_only=True):
    """Published at the cloud, and retained."""

    config: dict[str, Any]


AnyEvent = (
    Outage
    | SessionLoss
    | GatewayCrash
    | GatewayPowerCut
    | DiskFull
    | ClockStep
    | PowerCut
    | Failure
    | HeatWave
    | Command
    | Configure
)
# A board sees to these itself, so they also happen in live mode.
ON_THE_BOARD = (PowerCut, Failure, HeatWave)


def kind_of(event: Event) -> str:
    return str(event.__struct_config__.tag)
