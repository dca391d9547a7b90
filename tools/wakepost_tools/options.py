"""`DURATION`, the type of a command-line option that takes a duration such as 15m."""

import click
from click.types import FuncParamType


def duration(value: object) -> float:
    from wakepost_gateway.config.units import parse_duration

    return parse_duration(value)


DURATION: click.ParamType[float] = FuncParamType(duration)
