"""The `[[notify]]` tables, each of which sends notifications to one Apprise URL."""

import re
from pathlib import Path
from typing import Annotated, Literal, get_args

from msgspec import Meta, field

from wakepost_gateway.config.reader import Table, read_text
from wakepost_gateway.config.units import Duration
from wakepost_gateway.errors import UserError

Kind = Literal["alarm", "offline", "battery", "sensor", "rollback", "gateway"]

MAX_RECIPIENTS = 20

_URL = re.compile(r"[A-Za-z0-9]{1,32}://.*")


class NotifySettings(Table):
    """A URL usually holds a secret, so no message may quote it."""

    url: str | None = None
    url_file: Path | None = None
    name: Annotated[str, Meta(max_length=50)] = ""
    kinds: Annotated[list[Kind], Meta(min_length=1)] = field(default_factory=lambda: list(get_args(Kind)))
    devices: list[str] = field(default_factory=list)  # Names or patterns.
    groups: list[str] = field(default_factory=list)
    delay: Duration = Duration(0)
    repeat: Duration | None = None

    def __post_init__(self) -> None:
        if (self.url is None) == (self.url_file is None):
            raise ValueError("give either url or url_file")
        if self.url is not None and not _URL.fullmatch(self.url.strip()):
            raise ValueError('url must be an Apprise URL, such as "ntfys://my-topic"')
        if self.url_file is not None and re.search(r"\w\w:[/\\]", str(self.url_file)):
            raise ValueError("url_file must name a file. Put the URL in that file, or give it as url")
        if self.repeat is not None and self.repeat < 1:
            raise ValueError("repeat must be at least 1s. Remove the line to send each notification once")

    def read_url(self) -> str:
        if self.url_file is None:
            return (self.url or "").strip()
        lines = [line.strip() for line in read_text(self.url_file).splitlines()]
        urls = [line for line in lines if line and not line.startswith("#")]
        if len(urls) != 1 or not _URL.fullmatch(urls[0]):
            raise UserError(
                f"{self.url_file} must hold one Apprise URL, such as ntfys://my-topic, without quotes."
            )
        return urls[0]


def by_name(tables: list[NotifySettings]) -> dict[str, NotifySettings]:
    """A table with no name is known by its number. Raises `ValueError` if two have the same name."""
    named = {table.name or str(number): table for number, table in enumerate(tables, 1)}
    if len(named) < len(tables):
        raise ValueError("notify: two of these tables have the same name. Change one of them")
    return named
