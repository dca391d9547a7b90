"""`wakepost status`, `send`, `withdraw`, `configure` and `retained`: operating a running gateway and its devices."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.commands.devices import DEVICES_HELP, devices_argument
from wakepost_tools.options import DURATION

if TYPE_CHECKING:
    from wakepost_gateway.fleet.selector import Selector


@wakepost.command(epilog=DEVICES_HELP)
@config_option
@devices_argument(required=False)
@json_option
def status(config_path: Path, selector: "Selector", as_json: bool) -> None:
    """Show the devices, the uplink and the backlog.

    Devices with a problem come first, and without --all only 50 are listed. One that is named is shown in full.
    """
    from wakepost_tools.api import Api
    from wakepost_tools.operate import status

    if selector.single_name:
        status.show_device(Api.at(config_path), selector.single_name, as_json)
    elif selector.devices or selector.group:
        status.show_devices(Api.at(config_path), selector, as_json)
    else:
        status.show_gateway(Api.at(config_path), selector.all, as_json)


@wakepost.command(epilog=DEVICES_HELP)
@config_option
@devices_argument(words="COMMAND [KEY=VALUE]...")
@click.option(
    "--expiry", type=DURATION, help="How long the command stays queued.  [default: long enough for two wakes]"
)
@click.option(
    "--wait", is_flag=True, help="Wait for the replies and print them. Fails unless all report success."
)
@json_option
def send(
    config_path: Path,
    selector: "Selector",
    words: tuple[str, ...],
    expiry: float | None,
    wait: bool,
    as_json: bool,
) -> None:
    """Send a command, which waits until its device wakes.

    COMMAND is a name or a JSON object. A VALUE is JSON, or else text.

    \b
      wakepost send shed read --wait
      wakepost send --group valves set output=valve value=true --expiry 30m
    """
    from wakepost_tools.api import Api
    from wakepost_tools.operate import send

    send.send(Api.at(config_path), selector, words[0], words[1:], expiry, wait, as_json)


@wakepost.command(epilog=DEVICES_HELP)
@config_option
@devices_argument()
@click.option("--id", "command_id", help="Only the command with this id, which `send --json` prints.")
def withdraw(config_path: Path, selector: "Selector", command_id: str | None) -> None:
    """Take back the commands that are still queued for devices."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import send

    send.withdraw(Api.at(config_path), selector, command_id)


@wakepost.command(epilog=DEVICES_HELP)
@config_option
@devices_argument(words="KEY=VALUE...")
@click.option("--wait", is_flag=True, help="Wait until every device has received the settings.")
@json_option
def configure(
    config_path: Path, selector: "Selector", words: tuple[str, ...], wait: bool, as_json: bool
) -> None:
    """Change devices' settings.

    The keys are interval, sample and diagnostics; FIELD.above, FIELD.below, FIELD.hysteresis and FIELD.for for an
    alarm; FIELD.change to report early when a value moves that far; and FIELD.scale and FIELD.offset to calibrate.
    KEY= with no value removes a setting. The others stay as they are.

    \b
      wakepost configure shed interval=10m temperature.above=30 temperature.for=10m
      wakepost configure 'freezer-*' interval=5m
    """
    from wakepost_tools.api import Api
    from wakepost_tools.operate import configure

    configure.configure(Api.at(config_path), selector, words, wait, as_json)


@wakepost.group()
def retained() -> None:
    """List or clear retained messages."""


@retained.command("list")
@config_option
@click.argument("topic_filter", metavar="[FILTER]", default="#")
@json_option
def list_retained(config_path: Path, topic_filter: str, as_json: bool) -> None:
    """List the retained messages that match FILTER, or all."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import retained

    retained.show(Api.at(config_path), topic_filter, as_json)


@retained.command("clear")
@config_option
@click.argument("topic_filter", metavar="FILTER")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def clear_retained(config_path: Path, topic_filter: str, yes: bool) -> None:
    """Clear the retained messages that match FILTER."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import retained

    retained.clear(Api.at(config_path), topic_filter, yes)
