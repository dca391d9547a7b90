"""Link profiles: what the simulator assumes of Wi-Fi, LTE-M, NB-IoT and the rest."""

from functools import cache
from pathlib import Path
from typing import Annotated

from msgspec import Meta, structs

from wakepost_gateway.config.mistakes import suggest
from wakepost_gateway.config.reader import Table, read_toml
from wakepost_gateway.config.units import Duration

Rate = Annotated[float, Meta(ge=0.1, le=10_000_000)]
Loss = Annotated[float, Meta(ge=0, le=50)]


class LinkProfile(Table):
    delay: Duration
    rate_kbps: Rate
    loss_percent: Loss
    join: Duration
    search: Duration
    leave: Duration
    signal_dbm: int
    cellular: bool
    dhcp: Duration = Duration(0)
    psm: bool = False


class LinkChoice(Table):
    """A link in a scenario: the name of a profile, and any figures that override it."""

    profile: str
    delay: Duration | None = None
    rate_kbps: Rate | None = None
    loss_percent: Loss | None = None
    join: Duration | None = None  # The whole of a routine join, as `diagnostics` reports it.
    leave: Duration | None = None
    signal_dbm: Annotated[int, Meta(ge=-140, le=0)] | None = None

    def __post_init__(self) -> None:
        check_link("profile", self.profile)


@cache
def profiles() -> dict[str, LinkProfile]:
    return read_toml(Path(__file__).with_name("links.toml"), dict[str, LinkProfile])


def check_link(key: str, link: str | LinkChoice) -> None:
    if isinstance(link, str) and link not in profiles():
        raise ValueError(f"{key}: no link is called {link!r}. {suggest(link, profiles())}")


def link_name(link: str | LinkChoice) -> str:
    return link if isinstance(link, str) else link.profile


def link_profile(link: str | LinkChoice) -> LinkProfile:
    """With the overrides of a `LinkChoice`, except `join`, whose meaning depends on a group's settings."""
    if isinstance(link, str):
        return profiles()[link]
    changes = {key: value for key, value in structs.asdict(link).items() if value is not None}
    changes.pop("join", None)
    return structs.replace(profiles()[changes.pop("profile")], **changes)
