"""`wakepost send` and `wakepost configure`: sends a device a command, or new settings."""

import json
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from wakepost_gateway.config.units import parse_duration
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import read_object
from wakepost_tools.api import Api, NoAnswer
from wakepost_tools.operate.output import payload_text, print_json, print_line, rounded_duration

POLL_INTERVAL_S = 0.1

_DURATION_KEYS = {
    "interval": "interval_s",
    "interval_s": "interval_s",
    "sample": "sample_s",
    "sample_s": "sample_s",
}
_BOOLEANS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def send(
    api: Api,
    device: str,
    command: str,
    pairs: Sequence[str],
    expiry_s: float | None,
    wait: bool,
    as_json: bool,
) -> None:
    if expiry_s is not None and expiry_s < 1:
        raise UserError("--expiry must be at least 1s.")
    arguments = read_object(command.encode(errors="replace")) if "{" in command else {"command": command}
    arguments |= {key: _parse_value(text) for key, text in map(_split_pair, pairs)}
    if not isinstance(name := arguments.pop("command", None), str):
        raise UserError("""A command is a name such as read, or JSON such as '{"command": "read"}'.""")
    sent = api.post("commands", device=device, command=name, arguments=arguments, expiry_s=expiry_s)
    if not as_json:  # While waiting, only the reply goes to standard output.
        expiry = rounded_duration(sent["expires_in_s"])
        print_line(f"Queued {name}, for up to {expiry}. {_describe_delivery(device, sent)}", to_stderr=wait)
    if "warning" in sent:
        print_line(f"Warning: {sent['warning']}", "yellow", to_stderr=True)
    if wait:
        _print_outcome(_wait_for_outcome(api, device, sent), device, as_json)
    elif as_json:
        print_json(sent)


def configure(api: Api, device: str, pairs: Sequence[str], as_json: bool) -> None:
    changes: dict[str, Any] = {}
    for key, text in map(_split_pair, pairs):
        *path, last = _path(key)
        table = changes
        for level in path:
            table = table.setdefault(level, {})
            if not isinstance(table, dict):
                raise UserError(f"{key} contradicts an earlier setting. Give them in two commands.")
        if last in table:
            raise UserError(f"{key} is given twice.")
        table[last] = _parse_setting(key, text)
    response = api.post("config", device=device, changes=changes)
    if as_json:
        print_json(response)
    else:
        saved = json.dumps(response["config"], ensure_ascii=False)
        print_line(f"Saved {saved}. {_describe_delivery(device, response)}")


def _wait_for_outcome(api: Api, device: str, sent: dict[str, Any]) -> dict[str, Any]:
    """Polls until the command is answered or fails. Once it is delivered, waits one more expiry period at most."""
    deadline = None
    while True:
        found = _fetch_command(api, device, sent)
        if not found:
            raise UserError(f"Newer commands to {device} have pushed this one out of the gateway's history.")
        command: dict[str, Any] = found[0]
        if command["outcome"] == "delivered":
            deadline = deadline or time.monotonic() + sent["expires_in_s"]
        if command["outcome"] not in ("queued", "delivered") or (deadline and time.monotonic() > deadline):
            return command
        time.sleep(POLL_INTERVAL_S if command["age_s"] < 10 else 10 * POLL_INTERVAL_S)


def _fetch_command(api: Api, device: str, sent: dict[str, Any]) -> Any:
    """Fetches the command's record, waiting for the gateway if it is down.

    The command survives a restart. Reporting an error instead would lead the user to send it twice.
    """
    deadline = None
    while True:
        try:
            return api.get("commands", device=device, id=sent["id"])["commands"]
        except NoAnswer:
            if deadline is None:
                print_line(
                    "The gateway has stopped, with the command on its disk. Waiting for it.", to_stderr=True
                )
                deadline = time.monotonic() + sent["expires_in_s"]
            if time.monotonic() > deadline:
                raise
        time.sleep(POLL_INTERVAL_S)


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
    if read_object(reply["payload"].encode()).get("ok") is False:
        raise UserError(f"{device} answered that the command failed.")


def _describe_delivery(device: str, response: dict[str, Any]) -> str:
    """A sentence that says when the device should receive the command or setting."""
    status, wake_in_s = response["status"], response["wake_in_s"]
    if status == "awake":
        return f"{device} is connected."
    if status != "asleep":
        return f"{device} is {status}, and will receive it when it connects."
    if wake_in_s is None:
        return f"{device} will receive it when it next wakes."
    if wake_in_s < 1:
        return f"{device} is due now."
    return f"{device} should wake in {rounded_duration(wake_in_s)}."


def _split_pair(pair: str) -> tuple[str, str]:
    key, equals, text = pair.partition("=")
    if not equals or not key.strip():
        raise UserError(f"{pair!r} is not KEY=VALUE. Write it with no spaces around the =.")
    return key.strip(), text


def _parse_value(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        # Accept True and False too: as a string, "False" would be truthy on the device.
        return {"true": True, "false": False}.get(text.lower(), text)


def _path(key: str) -> list[str]:
    """A key's path in the config message: `temperature.above` is short for `thresholds.temperature.above`."""
    path = _DURATION_KEYS.get(key, key).split(".")
    return path if len(path) == 1 or path[0] == "thresholds" else ["thresholds", *path]


def _parse_setting(key: str, text: str) -> object:
    text = text.strip()
    if not text:
        return None
    if key == "diagnostics":
        return _BOOLEANS.get(text.lower(), text)
    if key not in _DURATION_KEYS:
        return _parse_value(text)
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UserError(f"{key}: {error}.") from None
    return int(seconds) if seconds.is_integer() else seconds
