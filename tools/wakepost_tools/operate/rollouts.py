"""`wakepost rollout`: prints rollouts, and waits for one to end."""

from collections.abc import Iterable
from typing import Any

from wakepost_gateway.config.units import plural
from wakepost_gateway.errors import UserError
from wakepost_tools.api import NO_LIMIT, Api
from wakepost_tools.operate.output import ago, print_json, print_json_with_devices, print_line, print_table
from wakepost_tools.operate.waiting import PATIENCE_S, poll, progress_bar


def report_start(api: Api, rollout: dict[str, Any], wait: bool, as_json: bool) -> None:
    number = rollout["number"]
    if not as_json:
        first = f", {rollout['canary']:,} of them first" if rollout["canary"] else ""
        follow = "Ctrl-C stops only the waiting." if wait else f"`wakepost rollout show {number}` follows it."
        print_line(f"Rollout {number} goes to {plural(rollout['total'], 'device')}{first}. {follow}")
    if wait:
        wait_for(api, number, as_json)
    elif as_json:
        print_json(rollout)


def wait_for(api: Api, number: int, as_json: bool) -> None:
    """Raises `UserError` unless every device confirms."""
    with progress_bar(1) as show_progress:
        for rollout in poll(lambda: api.get("rollout", number=number, limit=0), PATIENCE_S):
            show_progress(1 - rollout["unfinished"] / max(1, rollout["total"]), _phases(rollout))
            if not rollout["unfinished"]:
                break
    total = rollout["total"]
    confirmed = sum(rollout["phases"].get(phase, 0) for phase in ("confirmed", "up to date"))
    if as_json:
        show(api, number, as_json)
    else:
        _print_devices(rollout["failures"])
    outcome = f"Rollout {number} is {rollout['state']}: {confirmed:,} of {plural(total, 'device')} confirmed."
    if confirmed < total:
        raise UserError(outcome)
    if not as_json:
        print_line(outcome, "green")


def show(api: Api, number: int, as_json: bool) -> None:
    rollout, devices = api.get_list("rollout", number=number, limit=NO_LIMIT)
    if as_json:
        print_json_with_devices(rollout, devices)
    else:
        print_rollouts([rollout])
        print_line("")
        _print_devices(devices)


def show_all(api: Api, as_json: bool) -> None:
    rollouts = api.get("rollouts")["rollouts"]
    if as_json:
        print_json(rollouts)
    elif rollouts:
        print_rollouts(rollouts)
    else:
        print_line("There are no rollouts yet. `wakepost update` starts one.", to_stderr=True)


def cancel(api: Api, number: int) -> None:
    phases = api.post("rollouts/cancel", number=number)["phases"]
    print_line(f"Cancelled rollout {number}.")
    if kept := phases.get("confirmed", 0) + phases.get("trial", 0):
        print_line(
            f"It has reached {plural(kept, 'device')}. `wakepost rollout revert {number}` takes it back."
        )


def print_rollouts(rollouts: Iterable[dict[str, Any]]) -> None:
    rows = [
        (
            str(each["number"]),
            ago(each["age_s"]),
            each["state"] + (f", reverted by {each['reverted_by']}" if each["reverted_by"] else ""),
            _phases(each),
            each["summary"],
        )
        for each in rollouts
    ]
    print_table(("ROLLOUT", "STARTED", "STATE", "DEVICES", "CHANGES"), rows)


def _phases(rollout: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {phase}" for phase, count in sorted(rollout["phases"].items()))


def _print_devices(devices: Iterable[dict[str, str]]) -> None:
    print_table(
        ("DEVICE", "PHASE", "CAUSE"), ((each["name"], each["phase"], each["cause"]) for each in devices)
    )
