"""`wakepost bench broker`."""

import sys
from pathlib import Path

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import bench


@bench.command()
@click.argument("workloads", nargs=-1)
@click.option("--seconds", type=click.FloatRange(0.1, 120), default=3.0, help="The length of each run.")
@click.option(
    "--rounds", type=click.IntRange(1, 99), default=3, help="Runs for each broker. The median is shown."
)
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True, path_type=Path),
    default=".",
    help="A place on the disk to be measured.",
)
def broker(workloads: tuple[str, ...], seconds: float, rounds: int, folder: Path) -> None:
    """Load the gateway and Mosquitto in turns, on loopback.

    WORKLOADS are suites (main, which is the default; wide; scale) or single rows of them, such as qos1.
    """
    if sys.platform != "linux":
        raise UserError("This benchmark runs on Linux, as the gateway does.")
    from wakepost_tools.bench.broker.report import run

    run(workloads or ["main"], seconds, rounds, folder)
