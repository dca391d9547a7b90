"""Types for command-line options that take durations and sizes: `type=DURATION`, `type=SIZE`."""

from collections.abc import Callable

import click
from click.types import FuncParamType


def _unit(name: str) -> Callable[[object], float]:
    def parse(value: object) -> float:
        from wakepost_gateway.config import units

        return units.parse_duration(value) if name == "duration" else units.parse_size(value)

    parse.__name__ = name
    return parse


DURATION: click.ParamType[float] = FuncParamType(_unit("duration"))
SIZE: click.ParamType[float] = FuncParamType(_unit("size"))
