"""`wakepost status`, `send`, `configure` and `retained`: operating a running gateway and its devices."""

from pathlib import Path

import click

from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.options import DURATION


@wakepost.command()
@config_option
@click.argument("device", required=False)
@click.option("--all", "show_all", is_flag=True, help="List every device, and not only the first 50.")
@json_option
def status(config_path: Path, device: str | None, show_all: bool, as_json: bool) -> None:
    """Show the devices, the uplink and the backlog.

    With DEVICE, show that one in full. Devices with a problem come first.
    """
    from wakepost_tools.api import Api
    from wakepost_tools.operate import status

    if device is None:
        status.show_gateway(Api.at(config_path), show_all, as_json)
    else:
        status.show_device(Api.at(config_path), device, as_json)


@wakepost.command()
@config_option
@click.argument("device")
@click.argument("command")
@click.argument("arguments", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--expiry", type=DURATION, help="How long the command stays queued.  [default: long enough for two wakes]"
)
@click.option(
    "--wait", is_flag=True, help="Wait for the reply and print it. Fails unless it reports success."
)
@json_option
def send(
    config_path: Path,
    device: str,
    command: str,
    arguments: tuple[str, ...],
    expiry: float | None,
    wait: bool,
    as_json: bool,
) -> None:
    """Send a command, which waits until its device wakes.

    COMMAND is a name or a JSON object. A VALUE is JSON, or else text.

    \b
      wakepost send shed read --wait
      wakepost send shed set output=valve value=true --expiry 30m
    """
    from wakepost_tools.api import Api
    from wakepost_tools.operate import devices

    devices.send(Api.at(config_path), device, command, arguments, expiry, wait, as_json)


@wakepost.command()
@config_option
@click.argument("device")
@click.argument("settings", nargs=-1, required=True, metavar="KEY=VALUE...")
@json_option
def configure(config_path: Path, device: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Change a device's settings.

    The keys are interval, sample and diagnostics; FIELD.above, FIELD.below, FIELD.hysteresis and FIELD.for for an
    alarm; FIELD.change to report early when a value moves that far; and FIELD.scale and FIELD.offset to calibrate.
    KEY= with no value removes a setting. The others stay as they are.

    \b
      wakepost configure shed interval=10m temperature.above=30 temperature.for=10m
    """
    from wakepost_tools.api import Api
    from wakepost_tools.operate import devices

    devices.configure(Api.at(config_path), device, settings, as_json)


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
