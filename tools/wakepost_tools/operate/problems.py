"""`wakepost problems`: lists the gateway's problems, or dismisses some."""

from typing import Any

from wakepost_gateway.config.units import plural
from wakepost_gateway.errors import UserError
from wakepost_tools.api import Api
from wakepost_tools.operate.output import ago, print_json, print_line


def show(api: Api, as_json: bool) -> None:
    current = api.get("status")["problems"]
    if as_json:
        print_json(current)
    else:
        print_problems(current, with_keys=True)


def dismiss(api: Api, keys: set[str] | None) -> None:
    """If `keys` is None, it takes every problem that has a key."""
    chosen = keys or {problem["key"] for problem in api.get("status")["problems"] if problem["key"]}
    count = api.post("problems/dismiss", keys=sorted(chosen))["dismissed"]
    print_line(f"{plural(count, 'problem')} dismissed.")
    if keys and (missing := len(keys) - count):
        raise UserError(f"{plural(missing, 'key')} matched no problem. See `wakepost problems list`.")


def print_problems(problems: list[dict[str, Any]], with_keys: bool = False) -> None:
    for problem in problems:
        print_line(f"! {problem['text']}", "red" if problem["level"] == "critical" else "yellow")
        if with_keys and problem["key"] is not None:
            print_line(f"  Raised {ago(problem['age_s'])}. Key: {problem['key']}")
    if not problems:
        print_line("All is well.", "green")
