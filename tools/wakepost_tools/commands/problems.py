"""`wakepost problems`: what needs the operator, and dismissing what has been seen to."""

from pathlib import Path

import click

from wakepost_tools.commands import config_option, json_option, wakepost


@wakepost.group()
def problems() -> None:
    """List or dismiss the gateway's problems."""


@problems.command("list")
@config_option
@json_option
def list_problems(config_path: Path, as_json: bool) -> None:
    """Show every problem. One that has a key stays until its cause ends, or until you dismiss it."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import problems

    problems.show(Api.at(config_path), as_json)


@problems.command()
@config_option
@click.argument("keys", nargs=-1)
@click.option("--all", "select_all", is_flag=True, help="Every problem that has a key.")
def dismiss(config_path: Path, keys: tuple[str, ...], select_all: bool) -> None:
    """Hide problems that you have seen to. One that comes back, or becomes critical, is shown again."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import problems

    if bool(keys) == select_all:
        raise click.UsageError("Give either keys from `wakepost problems list`, or --all.")
    problems.dismiss(Api.at(config_path), None if select_all else set(keys))
