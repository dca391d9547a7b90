"""`wakepost flash`: its options. The `flash` package does the work."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from wakepost_tools.commands import config_option, wakepost
from wakepost_tools.commands.devices.device_options import device_options, require_modules
from wakepost_tools.options import DURATION, FILE


@wakepost.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@config_option
@click.option(
    "-p", "--provisioning", type=FILE, help="The file that `wakepost device add` wrote on the gateway."
)
@device_options
@click.option("-g", "--group", "groups", metavar="G", multiple=True, help="Put the device in this group.")
@click.option(
    "--replace", is_flag=True, help="Reuse another board's name. That board can then no longer log in."
)
@click.option("--broker", "broker_url", metavar="URL", help="Report to another broker, with no gateway.")
@click.option("--site", "broker_site", help="With --broker: the prefix of every topic.")
@click.option("--broker-user", help="With --broker: the user name.")
@click.option(
    "--broker-password-file",
    type=FILE,
    help="A file with the password, or - for stdin. Or set WAKEPOST_BROKER_PASSWORD.",
)
@click.option("--broker-ca", type=FILE, help="With --broker: its root certificate.")
@click.option("--port", help="The serial port.  [default: the one board that is plugged in]")
@click.option("--image", type=FILE, help="Write this MicroPython image, and download none.")
@click.option(
    "--wait",
    type=DURATION,
    default="0s",
    help="Wait this long for a sleeping board to wake, and do not reset it.",
)
@click.option("--reset", is_flag=True, help="Reset a sleeping board at once.  [default, without --wait]")
@click.option("--erase", is_flag=True, help="Wipe the board first, identity and backlog included.")
@click.option(
    "--output", type=click.Path(file_okay=False, path_type=Path), help="Write to a folder, not a board."
)
@click.option("--dry-run", is_flag=True, help="Check and compile everything, and change nothing.")
def flash(
    names: tuple[str, ...],
    port: str | None,
    image: Path | None,
    wait: float,
    reset: bool,
    erase: bool,
    **options: Any,
) -> None:
    """Make a board into the sensor NAME, or update one over USB.

    A NAME may also be a provisioning file. With several, it does one board after another.
    """
    require_modules("esptool", "mpremote", "mpy_cross", "serial")
    from wakepost_tools.flash import batch, flashing
    from wakepost_tools.flash.board.port import Port

    config_given = (
        click.get_current_context().get_parameter_source("config_path") is not ParameterSource.DEFAULT
    )
    requests = batch.requests_for(names, options, config_given or options["config_path"].exists())
    if options["dry_run"]:
        for request in requests:
            flashing.dry_run(request, image)
    elif folder := options["output"]:
        for request in requests:
            flashing.write_folder(request, folder / str(request.name) if len(requests) > 1 else folder)
    else:
        batch.flash_each(requests, flashing.BoardOptions(Port(port), image, erase, reset, wait))
