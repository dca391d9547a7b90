"""`wakepost refused`: the messages that the cloud refused, which the bridge keeps for the operator."""

from pathlib import Path

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, json_option, wakepost

OUTCOMES = {
    "queued": "queued again",
    "expired": "had expired, and will not be sent",
    "superseded": "had been replaced by a later value, and will not be sent",
    "refused": "refused again",
    "discarded": "discarded",
}

numbers_argument = click.argument("numbers", nargs=-1, type=click.IntRange(1, 2**53))
type_option = click.option("--type", "type_name", help="Only messages of this type, such as alarm.")
search_option = click.option(
    "--search", default="", help="Only those with this in the topic, reason or payload."
)
all_option = click.option("--all", "select_all", is_flag=True, help="Every message that is set aside.")


@wakepost.group()
def refused() -> None:
    """List, retry or discard what the cloud refused."""


@refused.command("list")
@config_option
@click.option("--after", type=click.IntRange(0, 2**53), default=0, help="Start after this number.")
@click.option("--limit", type=click.IntRange(1, 1000), default=50)
@type_option
@search_option
@json_option
def list_refused(
    config_path: Path, after: int, limit: int, type_name: str | None, search: str, as_json: bool
) -> None:
    """Show refused messages and the reasons, oldest first."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate.output import ago, plural, print_json, print_line, print_table

    page = Api.at(config_path).get("refused", after=after, limit=limit, type=type_name, search=search)
    if as_json:
        print_json(page)
        return
    rows = [
        [str(each["number"]), ago(each["ago_s"]), each["topic"], each["text"], each["preview"]]
        for each in page["messages"]
    ]
    print_table(["NUMBER", "REFUSED", "TOPIC", "REASON", "PAYLOAD"], rows)
    more = f" For more, add --after {rows[-1][0]}." if limit == len(rows) < page["found"] else ""
    by_type = page["found_by_type"]
    counts = (
        ": " + ", ".join(f"{count:,} {name}" for name, count in sorted(by_type.items())) if by_type else ""
    )
    print_line(f"{plural(sum(by_type.values()), 'message')} set aside{counts}.{more}", to_stderr=True)
    if not page["is_complete"]:
        print_line(f"The search ended at number {page['through']}.", "yellow", to_stderr=True)


@refused.command()
@config_option
@numbers_argument
@all_option
def retry(config_path: Path, numbers: tuple[int, ...], select_all: bool) -> None:
    """Send refused messages again, once the cause is fixed."""
    _apply(config_path, "retry", numbers, select_all)


@refused.command()
@config_option
@numbers_argument
@all_option
def discard(config_path: Path, numbers: tuple[int, ...], select_all: bool) -> None:
    """Delete refused messages permanently."""
    _apply(config_path, "discard", numbers, select_all)


def _apply(config_path: Path, action: str, numbers: tuple[int, ...], select_all: bool) -> None:
    from wakepost_tools.api import Api
    from wakepost_tools.operate.output import plural, print_line

    if bool(numbers) == select_all:
        raise click.UsageError("Give either numbers from `wakepost refused list`, or --all.")
    answer = Api.at(config_path).post(f"refused/{action}", numbers=None if select_all else numbers)
    for outcome, count in answer["outcomes"].items():
        print_line(f"{plural(count, 'message')} {OUTCOMES[outcome]}.")
    if select_all and not answer["count"]:
        print_line("No message is set aside.")
    if (missing := len(set(numbers)) - answer["count"]) > 0:
        raise UserError(f"{plural(missing, 'number')} matched no message. See `wakepost refused list`.")
