"""`wakepost problems`: what needs the operator, and dismissing what has been seen to."""

from pathlib import Path

import click

from wakepost_gateway.errors import UserError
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
    from wakepost_tools.operate.output import ago, print_json, print_line, print_problem

    current = Api.at(config_path).get("status")["problems"]
    if as_json:
        print_json(current)
        return
    for problem in current:
        print_problem(problem)
        if problem["key"] is not None:
            print_line(f"  Raised {ago(problem['age_s'])}. Key: {problem['key']}")
    if not current:
        print_line("All is well.", "green")


@problems.command()
@config_option
@click.argument("keys", nargs=-1)
@click.option("--all", "select_all", is_flag=True, help="Every problem that has a key.")
def dismiss(config_path: Path, keys: tuple[str, ...], select_all: bool) -> None:
    """Hide problems that you have seen to. One that comes back, or becomes critical, is shown again."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate.output import plural, print_line

    if bool(keys) == select_all:
        raise click.UsageError("Give either keys from `wakepost problems list`, or --all.")
    api = Api.at(config_path)
    chosen = set(keys) or {problem["key"] for problem in api.get("status")["problems"] if problem["key"]}
    count = api.post("problems/dismiss", keys=sorted(chosen))["dismissed"]
    print_line(f"{plural(count, 'problem')} dismissed.")
    if (missing := len(set(keys)) - count) > 0:
        raise UserError(f"{plural(missing, 'key')} matched no problem. See `wakepost problems list`.")
