"""`wakepost refused`: the messages that the cloud refused, which the bridge keeps for the operator."""

from pathlib import Path

import click

from wakepost_tools.commands import config_option, json_option, wakepost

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
    from wakepost_tools.operate import refused

    refused.show(Api.at(config_path), after, limit, type_name, search, as_json)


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
    from wakepost_tools.operate import refused

    if bool(numbers) == select_all:
        raise click.UsageError("Give either numbers from `wakepost refused list`, or --all.")
    refused.apply(Api.at(config_path), action, None if select_all else set(numbers))
