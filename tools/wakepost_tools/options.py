"""The types of command-line options: `FILE`, and `DURATION` for a time such as 15m."""

from pathlib import Path

import click
from click.types import FuncParamType


def duration(value: object) -> float:
    from wakepost_gateway.config.units import parse_duration

    return parse_duration(value)


FILE = click.Path(dir_okay=False, path_type=Path)
DURATION: click.ParamType[float] = FuncParamType(duration)
