"""The API's answers as text. Whatever a client chose is made printable, so it cannot drive the terminal."""

import json
from collections.abc import Sequence
from typing import Any

import click

from wakepost_gateway.config.units import format_duration
from wakepost_gateway.process.logs import printable

WIDEST_COLUMN = 60


def say(text: str, colour: str | None = None, aside: bool = False) -> None:
    click.secho(printable(text), fg=colour, err=aside)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Leaves out the columns that are empty. Nothing is cut or wrapped, so that `grep` finds every row whole."""
    columns = [
        [heading, *map(printable, cells)]
        for heading, cells in zip(headings, zip(*rows, strict=True), strict=False)
        if any(cells)
    ]
    if columns:
        layout = "  ".join(f"%-{min(WIDEST_COLUMN, max(map(len, column)))}s" for column in columns)
        head, *lines = [(layout % row).rstrip() for row in zip(*columns, strict=True)]
        click.secho(head, bold=True)
        click.echo("\n".join(lines))


def roughly(seconds: float) -> str:
    """A duration, to a unit that suits its size."""
    seconds = abs(seconds)
    step = 1 if seconds < 600 else 60 if seconds < 86_400 else 3600
    return format_duration(round(seconds / step) * step)


def ago(seconds: float | None) -> str:
    return "never" if seconds is None else f"{roughly(seconds)} ago"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def payload_text(message: dict[str, Any]) -> str:
    prefix = "hex:" if message["encoding"] == "hex" else ""
    return f"{prefix}{message['payload']}{'...' if message['truncated'] else ''}"
