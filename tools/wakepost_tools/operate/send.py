"""`wakepost send` and `withdraw`: sends devices a command and waits for their replies, or takes it back."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from wakepost_gateway.config.units import plural
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import read_object
from wakepost_gateway.fleet.selector import Selector
from wakepost_tools.api import Api
from wakepost_tools.operate.output import (
    outcome_text,
    payload_text,
    print_json,
    print_line,
    print_table,
    rounded_duration,
)
from wakepost_tools.operate.sending import describe_delivery, parse_value, raise_refusals, split_pair, target
from wakepost_tools.operate.waiting import poll, progress_bar


def send(
    api: Api,
    selector: Selector,
    command: str,
    pairs: Sequence[str],
    expiry_s: float | None,
    wait: bool,
    as_json: bool,
) -> None:
    if expiry_s is not None and expiry_s < 1:
        raise UserError("--expiry must be at least 1s.")
    arguments = read_object(command.encode(errors="replace")) if "{" in command else {"command": command}
    arguments |= {key: parse_value(text) for key, text in map(split_pair, pairs)}
    if not isinstance(name := arguments.pop("command", None), str):
        raise UserError("""A command is a name such as read, or JSON such as '{"command": "read"}'.""")
    sent = api.post("commands", **target(selector), command=name, arguments=arguments, expiry_s=expiry_s)
    device = selector.single_name
    if not as_json:  # While waiting, only the replies go to standard output.
        expiry = rounded_duration(sent["expires_in_s"] or 0)
        print_line(f"Queued {name}, for up to {expiry}. {describe_delivery(device, sent)}", to_stderr=wait)
    elif not wait:
        print_json(sent)
    if "warning" in sent:
        print_line(f"Warning: {sent['warning']}", "yellow", to_stderr=True)
    if late := sent.get("may_expire"):
        print_line(
            f"Warning: it may expire before the next wake of {plural(late, 'device')}.",
            "yellow",
            to_stderr=True,
        )
    if wait and device:
        _print_outcome(_wait_for_one(api, selector, sent), device, as_json)
    elif wait and sent["queued"]:
        _print_outcomes(_wait_for_many(api, selector, sent), sent["queued"], as_json)
    raise_refusals(sent)


def withdraw(api: Api, selector: Selector, command_id: str | None) -> None:
    answer = api.post("commands/withdraw", **target(selector), id=command_id)
    print_line(f"Withdrew {plural(answer['withdrawn'], 'command')}.")
    if sent := answer["already_sent"]:
        raise UserError(f"It is too late for {plural(sent, 'command')}, already sent but not acknowledged.")
    if command_id and not answer["withdrawn"]:
        raise UserError(
            f"The command {command_id} is not queued. `wakepost status DEVICE` shows its outcome."
        )


def _outcomes(api: Api, selector: Selector, sent: dict[str, Any]) -> Iterator[list[dict[str, Any]]]:
    """Yields the command's records until all have ended, or for one expiry period after the last delivery."""
    deadline = None
    for found in poll(lambda: api.get("commands", **target(selector), id=sent["id"]), sent["expires_in_s"]):
        yield found["commands"]
        outcomes = {each["outcome"] for each in found["commands"]}
        if "queued" not in outcomes:
            deadline = deadline or time.monotonic() + sent["expires_in_s"]
            if "delivered" not in outcomes or time.monotonic() > deadline:
                return


def _wait_for_one(api: Api, selector: Selector, sent: dict[str, Any]) -> dict[str, Any]:
    (found,) = deque(_outcomes(api, selector, sent), maxlen=1)
    if not found:
        raise UserError(
            f"Newer commands to {selector.devices} have pushed this one out of the gateway's history."
        )
    return found[0]


def _wait_for_many(api: Api, selector: Selector, sent: dict[str, Any]) -> list[dict[str, Any]]:
    with progress_bar(sent["queued"]) as show:
        for found in _outcomes(api, selector, sent):
            answered = sum(each["outcome"] == "answered" for each in found)
            show(answered, f"{answered:,} of {sent['queued']:,} answered")
    return found


def _print_outcomes(commands: list[dict[str, Any]], total: int, as_json: bool) -> None:
    if as_json:
        print_json({"commands": commands})
    else:
        rows = [
            (
                each["device"],
                outcome_text(each),
                payload_text(each["reply"]) if each["reply"] else "",
            )
            for each in commands
        ]
        print_table(("DEVICE", "OUTCOME", "REPLY"), rows)
    if failed := total - sum(each["outcome"] == "answered" and not each["failed"] for each in commands):
        raise UserError(f"{failed:,} of {plural(total, 'device')} did not report success.")


def _print_outcome(command: dict[str, Any], device: str, as_json: bool) -> None:
    """Prints the reply, and raises `UserError` unless the command succeeded."""
    outcome, reply = command["outcome"], command["reply"]
    if as_json:
        print_json(command)
    elif reply:
        print_line(payload_text(reply))
    if outcome == "delivered":
        raise UserError(f"{device} received the command, but has not answered.")
    if outcome == "expired":
        raise UserError(f"The command expired before {device} received it.")
    if outcome != "answered":
        raise UserError(f"The command was {outcome}. `wakepost status {device}` says more.")
    if command["failed"]:
        raise UserError(f"{device} answered that the command failed.")
