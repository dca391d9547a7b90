"""Prints the API's responses. Control characters in clients' text are escaped, so it cannot control the terminal."""

import json
from collections.abc import Sequence
from typing import Any

import click

from wakepost_gateway.config.units import format_duration
from wakepost_gateway.process.logs import printable

MAX_COLUMN_WIDTH = 60


def print_line(text: str, colour: str | None = None, to_stderr: bool = False) -> None:
    click.secho(printable(text), fg=colour, err=to_stderr)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints rows under headings, without the empty columns. No row is cut or wrapped, so `grep` works on it."""
    columns = [
        [heading, *map(printable, cells)]
        for heading, cells in zip(headings, zip(*rows, strict=True), strict=False)
        if any(cells)
    ]
    if columns:
        layout = "  ".join(f"%-{min(MAX_COLUMN_WIDTH, max(map(len, column)))}s" for column in columns)
        head, *lines = [(layout % row).rstrip() for row in zip(*columns, strict=True)]
        click.secho(head, bold=True)
        click.echo("\n".join(lines))


def rounded_duration(seconds: float) -> str:
    """Formats a duration, rounded to seconds, minutes or hours according to its length."""
    seconds = abs(seconds)
    step = 1 if seconds < 600 else 60 if seconds < 86_400 else 3600
    return format_duration(round(seconds / step) * step)


def ago(seconds: float | None) -> str:
    return "never" if seconds is None else f"{rounded_duration(seconds)} ago"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def payload_text(message: dict[str, Any]) -> str:
    prefix = "hex:" if message["encoding"] == "hex" else ""
    return f"{prefix}{message['payload']}{'...' if message['truncated'] else ''}"
