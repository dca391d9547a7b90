"""`wakepost refused`: the messages that the bridge has set aside."""

from pathlib import Path

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, json_option, wakepost

numbers_argument = click.argument("numbers", nargs=-1, type=click.IntRange(1, 2**53))
all_option = click.option("--all", "every", is_flag=True, help="Every message that is set aside.")


@wakepost.group()
def refused() -> None:
    """List, retry or discard what the cloud refused."""


@refused.command("list")
@config_option
@click.option("--after", type=click.IntRange(0, 2**53), default=0, help="Start after this number.")
@click.option("--limit", type=click.IntRange(1, 1000), default=50)
@json_option
def list_refused(config_path: Path, after: int, limit: int, as_json: bool) -> None:
    """Show them with their reasons, oldest first."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate.output import ago, plural, print_json, print_table, say

    page = Api.at(config_path).get("refused", after=after, limit=limit)
    if as_json:
        print_json(page)
        return
    rows = [
        [str(each["number"]), ago(each["ago_s"]), each["topic"], each["text"], each["preview"]]
        for each in page["messages"]
    ]
    print_table(["NUMBER", "REFUSED", "TOPIC", "REASON", "PAYLOAD"], rows)
    more = f" For more, add --after {rows[-1][0]}." if limit == len(rows) < page["total"] else ""
    say(f"{plural(page['total'], 'message')} set aside.{more}", aside=True)


@refused.command()
@config_option
@numbers_argument
@all_option
def retry(config_path: Path, numbers: tuple[int, ...], every: bool) -> None:
    """Send them again, once the cause is mended."""
    _act(config_path, "retry", numbers, every, "queued again")


@refused.command()
@config_option
@numbers_argument
@all_option
def discard(config_path: Path, numbers: tuple[int, ...], every: bool) -> None:
    """Delete them for good."""
    _act(config_path, "discard", numbers, every, "discarded")


def _act(config_path: Path, action: str, numbers: tuple[int, ...], every: bool, done: str) -> None:
    from wakepost_tools.api import Api
    from wakepost_tools.operate.output import plural, say

    if bool(numbers) == every:
        raise click.UsageError("Give either numbers from `wakepost refused list`, or --all.")
    count = Api.at(config_path).post(f"refused/{action}", numbers=None if every else numbers)["count"]
    say(f"{plural(count, 'message')} {done}.")
    if (missing := len(set(numbers)) - count) > 0:
        raise UserError(f"{plural(missing, 'number')} named nothing. See `wakepost refused list`.")
