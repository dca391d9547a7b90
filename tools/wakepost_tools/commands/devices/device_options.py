"""The options that describe a device, which `wakepost flash` and `wakepost update` share."""

from importlib.util import find_spec

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import Command
from wakepost_tools.options import FILE

_OPTIONS = [
    click.option("-d", "--device", "device_file", type=FILE, help="A device file. Options override it."),
    click.option(
        "--board", help="esp32, esp32c3, esp32c6, esp32s3, t-sim7000g or a .toml file.  [at first: by chip]"
    ),
    click.option("--wifi", metavar="NETWORK", help="The Wi-Fi network's name."),
    click.option(
        "--wifi-password-file",
        type=FILE,
        help="A file with the password, or - for stdin. Or set WAKEPOST_WIFI_PASSWORD.",
    ),
    click.option(
        "--wifi-lease",
        metavar="DURATION",
        help="The router's DHCP lease time. Within it the device reuses its address, which shortens each wake.",
    ),
    click.option("--apn", help="The SIM card's access point name."),
    click.option(
        "--sensor",
        "sensors",
        multiple=True,
        help="A sensor, such as sht4x, ds18b20:pin=4,name=soil or mine.py.",
    ),
    click.option(
        "--threshold",
        "thresholds",
        multiple=True,
        help="Such as temperature:above=30,for=10m. Also below, hysteresis, change, scale and offset.",
    ),
    click.option("--command", "commands", metavar="FILE", multiple=True, help="A command of your own."),
    click.option("--interval", metavar="DURATION", help="Time between reports.  [at first: 15m]"),
    click.option("--sample", metavar="DURATION", help="Time between readings.  [at first: the interval]"),
    click.option(
        "--mode",
        type=click.Choice(["sleep", "connected"]),
        help="What to do between reports.  [at first: sleep]",
    ),
    click.option(
        "--tls",
        type=click.Choice(["psk", "certificate"]),
        help="A pre-shared key is cheaper, and a certificate gives forward secrecy.  [at first: psk]",
    ),
    click.option(
        "--host",
        help="The host name that the device connects to.  [at first: the first in the gateway's certificate]",
    ),
]


def device_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def require_modules(*names: str) -> None:
    if not all(map(find_spec, names)):
        raise UserError(
            "The flashing tools are not installed. Install Wakepost with its extra: wakepost[flash]"
        )
