"""What can happen in a run. A scenario lists these under `[[events]]`, and `faults` draws more from the seed."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.units import Duration, Size
from wakepost_gateway.fleet.settings import with_seconds


class Event(Table, tag_field="kind", kw_only=True):
    at: Duration  # From the start of the run.


class TemporaryFault(Event, kw_only=True):
    duration: Duration


class Outage(TemporaryFault, tag="outage", kw_only=True):
    """The cloud cannot be reached."""

    silent: bool = True  # Packets are dropped. If false, connections are reset and refused.


class SessionLoss(Event, tag="session-loss", kw_only=True):
    """The cloud forgets the gateway's session."""

    retained: bool = False  # If true, it also forgets its retained messages.


class GatewayCrash(TemporaryFault, tag="gateway-crash", kw_only=True):
    """The process is killed, and loses what it had not committed."""


class GatewayPowerCut(TemporaryFault, tag="gateway-power-cut", kw_only=True):
    """Like a crash, but commits that were not synced may be lost too, and the gateway boots with its clock unset."""


class DiskFull(TemporaryFault, tag="disk-full", kw_only=True):
    """Every commit fails."""


class CardDamage(TemporaryFault, tag="card-damage", kw_only=True):
    """The gateway is killed, and one bit of its queued messages flips before it starts again."""


class UnpackCrash(TemporaryFault, tag="unpack-crash", kw_only=True):
    """`wakepost unpack` is killed. It matters only if a type is packed."""

    lose_state: bool = False  # If true, it starts again with an empty state folder.


class ClockStep(TemporaryFault, tag="clock-step", kw_only=True):
    """The gateway's wall clock is wrong for a while."""

    by: Duration
    backwards: bool = False


class GreedyDevice(TemporaryFault, tag="greedy-device", kw_only=True):
    """An extra device publishes in a loop. At the end, what it left in the spool is purged."""

    type: Literal["telemetry", "alarm", "count"] = "telemetry"
    rate: Annotated[float, Meta(gt=0, le=10_000)] = 10.0  # Messages a second.
    size: Size = Size(200)  # Of each payload.

    def __post_init__(self) -> None:
        if not 8 <= self.size <= 2_000_000:
            raise ValueError("size must be from 8 B to 2 MB")


class DeviceEvent(Event, kw_only=True):
    devices: str | None = None  # A group, or one device. None is all of them.


class PowerCut(DeviceEvent, tag="power-cut", kw_only=True):
    duration: Duration


class Failure(DeviceEvent, tag="failure", kw_only=True):
    """The devices stop, and never return."""


class Replacement(DeviceEvent, tag="replacement", kw_only=True):
    """A new board, with empty flash, takes each device's name."""


class FlashDamage(DeviceEvent, tag="flash-damage", kw_only=True):
    """One of each board's files is damaged while the board sleeps."""


class HeatWave(DeviceEvent, tag="heat-wave", kw_only=True):
    """A field rises by `rise`, and falls again."""

    duration: Duration
    rise: float
    field: str = "temperature"


class Command(DeviceEvent, tag="command", kw_only=True):
    """An operator publishes a command at the cloud."""

    command: str
    arguments: dict[str, Any] = field(default_factory=dict)
    expiry: Duration | None = None

    def __post_init__(self) -> None:
        if self.expiry is not None and self.expiry < 1:
            raise ValueError("expiry must be at least 1s")


class Configure(DeviceEvent, tag="config", kw_only=True):
    """An operator publishes a retained config at the cloud."""

    config: dict[str, Any]

    def __post_init__(self) -> None:
        self.config = with_seconds(self.config)


UpdateChange = Literal["good", "crash", "hang", "broken-driver", "wrong-address", "wrong-password"]


class Update(DeviceEvent, tag="update", kw_only=True):
    """An operator sends an update over the air, as soon as the gateway is running and knows the devices."""

    change: UpdateChange = "good"


AnyEvent = (
    Outage
    | SessionLoss
    | GatewayCrash
    | GatewayPowerCut
    | DiskFull
    | CardDamage
    | UnpackCrash
    | ClockStep
    | GreedyDevice
    | PowerCut
    | Failure
    | Replacement
    | FlashDamage
    | HeatWave
    | Command
    | Configure
    | Update
)
# A board simulates these itself, so they also happen in live mode.
BOARD_EVENTS = (PowerCut, Failure, Replacement, FlashDamage, HeatWave)


def kind_of(event: Event) -> str:
    return str(event.__struct_config__.tag)
