"""`wakepost bench broker`, `device`, `features`, `fleet`, `history` and `uplink`."""

import sys
from pathlib import Path

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import wakepost
from wakepost_tools.commands.devices.device_options import require_modules

UPLINK_TRIALS = ["steady", "size", "alarm", "reconnect", "drain", "unpack", "spool"]

folder_option = click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True, path_type=Path),
    default=".",
    help="A folder on the disk to be measured.",
)


@wakepost.group()
def bench() -> None:
    """Measure Wakepost side by side with its peers."""


@bench.command()
@click.argument("workloads", nargs=-1)
@click.option("--seconds", type=click.FloatRange(0.1, 120), default=3.0, help="The length of each run.")
@click.option(
    "--rounds", type=click.IntRange(1, 99), default=3, help="Runs for each broker. The median is shown."
)
@folder_option
def broker(workloads: tuple[str, ...], seconds: float, rounds: int, folder: Path) -> None:
    """Load the gateway and Mosquitto in turns, on loopback.

    WORKLOADS are suites (main, which is the default; wide; scale) or single rows of them, such as qos1.
    """
    _require_linux()
    from wakepost_tools.bench.broker.report import run

    run(workloads or ["main"], seconds, rounds, folder)


@bench.command()
@click.option("--devices", type=click.IntRange(1, 50_000), default=5000, help="The size of the fleet.")
@click.option(
    "--interval", type=click.IntRange(1, 86_400), default=300, help="Seconds between a device's wakes."
)
@click.option(
    "--seconds", type=click.FloatRange(0.1, 86_400), default=30.0, help="The length of the run at that pace."
)
@folder_option
def fleet(devices: int, interval: int, seconds: float, folder: Path) -> None:
    """Wake a fleet securely, into the history and over a TLS bridge, on the gateway and on Mosquitto.

    The fleet wakes as fast as it can, and then at its real pace. A run counts only if every reading arrives.
    """
    _require_linux()
    from wakepost_tools.bench.fleet import run

    run(devices, interval, seconds, folder)


@bench.command()
@click.argument("trials", nargs=-1)
@click.option(
    "--scale", type=click.FloatRange(0.001, 10), default=1.0, help="Multiplies every size. Try 0.1 on a Pi."
)
@folder_option
def features(trials: tuple[str, ...], scale: float, folder: Path) -> None:
    """Time each feature through the command line, the API and the page, at a usual size and at ten times that.

    TRIALS are any of fleet, history, alarms, retained, import, rules, store, idle and help. By default all run, which
    takes about five minutes and 2 GB of memory.
    """
    _require_linux()
    from wakepost_tools.bench.features.report import run

    run(trials, scale, folder)


@bench.command()
def device() -> None:
    """Measure a flashed device's wake, and the client alone, beside umqtt.simple on unix MicroPython."""
    require_modules("mpy_cross")
    from wakepost_tools.bench.device.report import run

    run()


@bench.command()
@click.argument("trials", nargs=-1, type=click.Choice(UPLINK_TRIALS), metavar="[TRIAL]...")
@click.option(
    "--trace",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Lines of topic, tab and payload, in place of generated readings.",
)
@folder_option
def uplink(trials: tuple[str, ...], trace: Path | None, folder: Path) -> None:
    """Run the bridge and Mosquitto's in turns, on loopback.

    The trials are steady, size, alarm and reconnect, which are the default; drain; unpack; and spool. Bytes are
    counted as a carrier bills them: with IP, TCP and TLS, in both directions.
    """
    _require_linux()
    from wakepost_tools.bench.uplink.readings import read_trace
    from wakepost_tools.bench.uplink.trials import run

    run(trials or UPLINK_TRIALS[:4], None if trace is None else read_trace(trace), folder)


@bench.command()
@click.option(
    "--devices", type=click.IntRange(2, 2000), default=200, help="Each sends two fields every 5 minutes."
)
@click.option("--days", type=click.IntRange(1, 400), default=365, help="How much history they have.")
@folder_option
def history(devices: int, days: int, folder: Path) -> None:
    """Store, chart and export a year of readings, in the history and in a plain SQLite table. It needs 1 GB of disk."""
    _require_linux()
    from wakepost_tools.bench.history import run

    run(devices, days, folder)


def _require_linux() -> None:
    if sys.platform != "linux":
        raise UserError("This benchmark runs on Linux, as the gateway does.")
