"""`wakepost alarms` and `wakepost notify`: the log of alarms, and the notifications that tell people of them."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.commands.devices import DEVICES_HELP, devices_argument

if TYPE_CHECKING:
    from wakepost_gateway.fleet.selector import Selector


@wakepost.group()
def alarms() -> None:
    """List or acknowledge alarms."""


@alarms.command("list", epilog=DEVICES_HELP)
@config_option
@devices_argument(required=False)
@click.option("--only", type=click.Choice(["all", "active", "unacknowledged"]), default="all")
@click.option("--limit", type=click.IntRange(1), default=50, help="The most alarms to show.")
@json_option
def list_alarms(config_path: Path, selector: "Selector", only: str, limit: int, as_json: bool) -> None:
    """Show the active alarms, and then the latest that have ended."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import alarms

    alarms.show(Api.at(config_path), selector, only, limit, as_json)


@alarms.command()
@config_option
@click.argument("ids", nargs=-1, type=click.IntRange(1, 2**53))
@click.option("--all", "select_all", is_flag=True, help="Every alarm that is not acknowledged.")
@click.option("-m", "--note", default="", help="What you found, or did.")
@click.option("--by", metavar="NAME", help="Who you are.  [default: your user on this machine]")
def ack(config_path: Path, ids: tuple[int, ...], select_all: bool, note: str, by: str | None) -> None:
    """Acknowledge alarms, which stops their reminders and escalations."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import alarms

    if bool(ids) == select_all:
        raise click.UsageError("Give either IDs from `wakepost alarms list`, or --all.")
    alarms.acknowledge(Api.at(config_path), None if select_all else ids, note, by)


@wakepost.group()
def notify() -> None:
    """Try the gateway's notifications."""


@notify.command("test")
@config_option
@click.argument("names", nargs=-1)
def test_notifications(config_path: Path, names: tuple[str, ...]) -> None:
    """Send a test message through every [[notify]], or those with these names or numbers.

    The gateway need not be running.
    """
    from wakepost_tools.operate import notify

    notify.send_test(config_path, names)
