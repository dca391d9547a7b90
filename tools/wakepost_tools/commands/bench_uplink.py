"""`wakepost bench uplink`."""

import sys
from pathlib import Path

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import bench

TRIALS = ["size", "alarm", "reconnect", "drain", "spool"]


@bench.command()
@click.argument("trials", nargs=-1, type=click.Choice(TRIALS), metavar="[TRIAL]...")
@click.option(
    "--trace",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Lines of topic, tab and payload, in place of generated readings.",
)
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True, path_type=Path),
    default=".",
    help="A place on the disk to be measured.",
)
def uplink(trials: tuple[str, ...], trace: Path | None, folder: Path) -> None:
    """Run the bridge and Mosquitto's in turns, on loopback.

    The trials are size, alarm and reconnect, which are the default; drain; and spool. Bytes are MQTT's, both ways.
    """
    if sys.platform != "linux":
        raise UserError("This benchmark runs on Linux, as the gateway does.")
    from wakepost_tools.bench.uplink.readings import read_trace
    from wakepost_tools.bench.uplink.trials import run

    run(trials or TRIALS[:3], None if trace is None else read_trace(trace), folder)
