"""`wakepost flash`: its options. The `flash` package does the work."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, wakepost
from wakepost_tools.options import DURATION
from wakepost_tools.prompts import FILE


@wakepost.command()
@click.argument("name", required=False)
@config_option
@click.option(
    "-p", "--provisioning", type=FILE, help="The file that `wakepost device add` wrote on the gateway."
)
@click.option("-d", "--device", "device_file", type=FILE, help="A device file. Options override it.")
@click.option(
    "--board", help="esp32, esp32c3, esp32c6, esp32s3, t-sim7000g or a .toml file.  [default: by chip]"
)
@click.option("--wifi", metavar="NETWORK", help="The Wi-Fi network's name.")
@click.option(
    "--wifi-password-file",
    type=FILE,
    help="A file with the password, or - for stdin. Or set WAKEPOST_WIFI_PASSWORD.",
)
@click.option(
    "--wifi-lease",
    metavar="DURATION",
    help="The router's DHCP lease time. Within it the device reuses its address, which shortens each wake.",
)
@click.option("--apn", help="The SIM card's access point name.")
@click.option(
    "--sensor", "sensors", multiple=True, help="A sensor, such as sht4x, ds18b20:pin=4,name=soil or mine.py."
)
@click.option(
    "--threshold",
    "thresholds",
    multiple=True,
    help="Such as temperature:above=30,for=10m. Also below, hysteresis, change, scale and offset.",
)
@click.option("--command", "commands", metavar="FILE", multiple=True, help="A command of your own.")
@click.option("--interval", metavar="DURATION", help="Time between reports.  [default: 15m]")
@click.option("--sample", metavar="DURATION", help="Time between readings.  [default: the interval]")
@click.option(
    "--mode", type=click.Choice(["sleep", "connected"]), help="What to do between reports.  [default: sleep]"
)
@click.option(
    "--tls",
    type=click.Choice(["psk", "certificate"]),
    help="A pre-shared key is cheaper, and a certificate gives forward secrecy.  [default: psk]",
)
@click.option(
    "--host",
    help="The host name that the device connects to.  [default: the first in the gateway's certificate]",
)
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
    port: str | None, image: Path | None, wait: float, reset: bool, erase: bool, **options: Any
) -> None:
    """Make a board into the sensor NAME, or update one."""
    if not all(map(find_spec, ("esptool", "mpremote", "mpy_cross", "serial"))):
        raise UserError(
            "The flashing tools are not installed. Install Wakepost with its extra: wakepost[flash]"
        )
    from wakepost_tools.flash import flashing
    from wakepost_tools.flash.board.port import Port
    from wakepost_tools.flash.plan.request import build_request

    config_given = (
        click.get_current_context().get_parameter_source("config_path") is not ParameterSource.DEFAULT
    )
    request = build_request(options, use_local_gateway=config_given or options["config_path"].exists())
    if options["dry_run"]:
        flashing.dry_run(request, image)
    elif options["output"]:
        flashing.write_folder(request, options["output"])
    else:
        flashing.flash(request, flashing.BoardOptions(Port(port), image, erase, reset, wait))
