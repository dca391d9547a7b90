"""Prints the API's responses. Control characters in clients' text are escaped, so it cannot control the terminal."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import click

from wakepost_gateway.config.units import format_duration
from wakepost_gateway.process.logs import printable

MAX_COLUMN_WIDTH = 60
MAX_NAMES_SHOWN = 5
LAYOUT_ROWS = 1000  # A table's first rows decide its layout, and the rest are printed as they come.


def print_line(text: str, colour: str | None = None, to_stderr: bool = False) -> None:
    click.secho(printable(text), fg=colour, err=to_stderr)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_json_list(items: Iterable[object], end: str = "") -> None:
    """Prints a JSON array an item at a time."""
    click.echo("[", nl=False)
    for number, item in enumerate(items):
        click.echo(f"{', ' if number else ''}{json.dumps(item)}", nl=False)
    click.echo(f"]{end}")


def print_json_with_devices(fields: dict[str, Any], devices: Iterable[object]) -> None:
    """Prints one JSON object: `fields`, and last the list of `devices`, in place of any field of that name."""
    others = {key: value for key, value in fields.items() if key != "devices"}
    click.echo(json.dumps(others | {"devices": []}).removesuffix("[]}"), nl=False)
    print_json_list(devices, end="}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints rows under headings, without the empty columns. No row is cut or wrapped, so `grep` works on it."""
    rest = ([printable(cell) for cell in row] for row in rows)
    first = list(islice(rest, LAYOUT_ROWS))
    widths = {
        index: min(MAX_COLUMN_WIDTH, max(map(len, [headings[index], *cells])))
        for index, cells in enumerate(zip(*first, strict=True))
        if any(cells) or len(first) == LAYOUT_ROWS
    }

    def line(row: Sequence[str]) -> str:
        return "  ".join(row[index].ljust(width) for index, width in widths.items()).rstrip()

    if widths:
        click.secho(line(headings), bold=True)
        for row in chain(first, rest):
            click.echo(line(row))


def rounded_duration(seconds: float) -> str:
    """Formats a duration, rounded to seconds, minutes or hours according to its length."""
    seconds = abs(seconds)
    step = 1 if seconds < 600 else 60 if seconds < 86_400 else 3600
    return format_duration(round(seconds / step) * step)


def ago(seconds: float | None) -> str:
    return "never" if seconds is None else f"{rounded_duration(seconds)} ago"


def name_some(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def outcome_text(command: dict[str, Any]) -> str:
    return "failed" if command["failed"] else str(command["outcome"])


def payload_text(message: dict[str, Any]) -> str:
    prefix = "hex:" if message["encoding"] == "hex" else ""
    return f"{prefix}{message['payload']}{'...' if message['truncated'] else ''}"
