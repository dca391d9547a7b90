"""`wakepost alarms` and `wakepost notify`: the log of alarms, and the notifications that tell people of them."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.commands.devices import DEVICES_HELP, devices_argument

if TYPE_CHECKING:
    from wakepost_gateway.fleet.selector import Selector

IDS_PER_REQUEST = 5000  # The gateway limits the size of a request.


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
    from wakepost_tools.operate.alarms import print_alarms
    from wakepost_tools.operate.output import plural, print_json_list, print_line

    page, found = Api.at(config_path).get_list("alarms", only=only, limit=limit, **selector.as_arguments())
    if as_json:
        print_json_list(found)
        return
    print_alarms(found)
    counts, more = page["counts"], f" To see all {page['found']:,}, raise --limit." * (page["found"] > limit)
    print_line(
        f"{plural(counts['all'], 'alarm')}: {counts['active']:,} active, "
        f"{counts['unacknowledged']:,} not acknowledged.{more}",
        to_stderr=True,
    )


@alarms.command()
@config_option
@click.argument("ids", nargs=-1, type=click.IntRange(1, 2**53))
@click.option("--all", "select_all", is_flag=True, help="Every alarm that is not acknowledged.")
@click.option("-m", "--note", default="", help="What you found, or did.")
@click.option("--by", metavar="NAME", help="Who you are.  [default: your user on this machine]")
def ack(config_path: Path, ids: tuple[int, ...], select_all: bool, note: str, by: str | None) -> None:
    """Acknowledge alarms, which stops their reminders and escalations."""
    from wakepost_gateway.fleet.alarm_log import MAX_ALARMS
    from wakepost_tools.api import Api
    from wakepost_tools.operate.output import plural, print_line

    if bool(ids) == select_all:
        raise click.UsageError("Give either IDs from `wakepost alarms list`, or --all.")
    api, user = Api.at(config_path), by or os.environ.get("SUDO_USER") or getpass.getuser()
    if select_all:
        ids = tuple(each["id"] for each in api.get_list("alarms", only="unacknowledged", limit=MAX_ALARMS)[1])
    answers = [
        api.post("alarms/acknowledge", ids=ids[start : start + IDS_PER_REQUEST], note=note, by=user)
        for start in range(0, len(ids), IDS_PER_REQUEST)
    ]
    print_line(f"{plural(sum(len(each['acknowledged']) for each in answers), 'alarm')} acknowledged.")
    if already := [str(number) for each in answers for number in each["already"]]:
        print_line(f"Already acknowledged, and left as they were: {', '.join(already)}.", "yellow")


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
    from wakepost_gateway.config.notify import by_name
    from wakepost_gateway.config.schema import load_config
    from wakepost_gateway.notify.wording import Notification
    from wakepost_gateway.process.notifications import send_to_all
    from wakepost_tools.operate.output import print_line

    config = load_config(config_path)
    if not (tables := by_name(config.notify)):
        raise UserError(
            f'{config_path} has no [[notify]] table. Add one, with url = "ntfys://my-topic" or the like.'
        )
    if unknown := [name for name in names if name not in tables]:
        raise UserError(f"There is no [[notify]] {unknown[0]!r}. Choose from: {', '.join(tables)}.")
    test = Notification(f"{config.site}: test", ["This is a test of the gateway's notifications."], "info")
    failures = send_to_all({name: tables[name] for name in names or tables}, test)
    for name, failure in failures.items():
        outcome = f"failed: {failure.rstrip('.')}" if failure else "sent"
        print_line(f"[[notify]] {name}: {outcome}.", "red" if failure else "green")
    if any(failures.values()):
        raise click.exceptions.Exit(1)
