"""`wakepost send` and `wakepost configure`."""

import json
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from wakepost_gateway.config.units import parse_duration
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import read_object
from wakepost_tools.api import Api, NoAnswer
from wakepost_tools.operate.output import payload_text, print_json, roughly, say

ASK_EVERY_S = 0.1

_PERIODS = {
    "interval": "interval_s",
    "interval_s": "interval_s",
    "sample": "sample_s",
    "sample_s": "sample_s",
}
_SWITCHES = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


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
    arguments |= {key: _value(text) for key, text in map(_split, pairs)}
    if not isinstance(name := arguments.pop("command", None), str):
        raise UserError("""A command is a name such as read, or JSON such as '{"command": "read"}'.""")
    sent = api.post("commands", device=device, command=name, arguments=arguments, expiry_s=expiry_s)
    if not as_json:  # While waiting, only the reply goes to standard output.
        say(f"Queued {name}, for up to {roughly(sent['expires_in_s'])}. {_arrival(device, sent)}", aside=wait)
    if "warning" in sent:
        say(f"Warning: {sent['warning']}", "yellow", aside=True)
    if wait:
        _report(_settled(api, device, sent), device, as_json)
    elif as_json:
        print_json(sent)


def configure(api: Api, device: str, pairs: Sequence[str], as_json: bool) -> None:
    changes: dict[str, Any] = {}
    for key, text in map(_split, pairs):
        *path, last = _path(key)
        table = changes
        for level in path:
            table = table.setdefault(level, {})
            if not isinstance(table, dict):
                raise UserError(f"{key} contradicts an earlier setting. Give them in two commands.")
        if last in table:
            raise UserError(f"{key} is given twice.")
        table[last] = _setting(key, text)
    answer = api.post("config", device=device, changes=changes)
    if as_json:
        print_json(answer)
    else:
        say(f"Saved {json.dumps(answer['config'], ensure_ascii=False)}. {_arrival(device, answer)}")


def _settled(api: Api, device: str, sent: dict[str, Any]) -> dict[str, Any]:
    """A command that has been delivered gets as long again to be answered."""
    give_up_at = None
    while True:
        found = _ask_after(api, device, sent)
        if not found:
            raise UserError(f"So many commands have gone to {device} since that this one is forgotten.")
        command: dict[str, Any] = found[0]
        if command["outcome"] == "delivered":
            give_up_at = give_up_at or time.monotonic() + sent["expires_in_s"]
        if command["outcome"] not in ("queued", "delivered") or (
            give_up_at and time.monotonic() > give_up_at
        ):
            return command
        time.sleep(ASK_EVERY_S if command["age_s"] < 10 else 10 * ASK_EVERY_S)


def _ask_after(api: Api, device: str, sent: dict[str, Any]) -> Any:
    """The command outlives a restart of the gateway, so the wait does too. An error would invite a second one."""
    give_up_at = None
    while True:
        try:
            return api.get("commands", device=device, id=sent["id"])["commands"]
        except NoAnswer:
            if give_up_at is None:
                say("The gateway has stopped, with the command on its disk. Waiting for it.", aside=True)
                give_up_at = time.monotonic() + sent["expires_in_s"]
            if time.monotonic() > give_up_at:
                raise
        time.sleep(ASK_EVERY_S)


def _report(command: dict[str, Any], device: str, as_json: bool) -> None:
    outcome, reply = command["outcome"], command["reply"]
    if as_json:
        print_json(command)
    elif reply:
        say(payload_text(reply))
    if outcome == "delivered":
        raise UserError(f"{device} took the command, but has not answered.")
    if outcome == "expired":
        raise UserError(f"The command expired before {device} took it.")
    if outcome != "answered":
        raise UserError(f"The command was {outcome}. `wakepost status {device}` says more.")
    if read_object(reply["payload"].encode()).get("ok") is False:
        raise UserError(f"{device} answered that the command failed.")


def _arrival(device: str, answer: dict[str, Any]) -> str:
    status, wake_in_s = answer["status"], answer["wake_in_s"]
    if status == "awake":
        return f"{device} is connected."
    if status != "asleep":
        return f"{device} is {status}, and takes it when it connects."
    if wake_in_s is None:
        return f"{device} takes it when it next wakes."
    return f"{device} should wake in {roughly(wake_in_s)}." if wake_in_s >= 1 else f"{device} is due now."


def _split(pair: str) -> tuple[str, str]:
    key, equals, text = pair.partition("=")
    if not equals or not key.strip():
        raise UserError(f"{pair!r} is not KEY=VALUE. Write it with no spaces round the =.")
    return key.strip(), text


def _value(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        # A device might take the text "False" for true.
        return {"true": True, "false": False}.get(text.lower(), text)


def _path(key: str) -> list[str]:
    path = _PERIODS.get(key, key).split(".")
    return path if len(path) == 1 or path[0] == "thresholds" else ["thresholds", *path]


def _setting(key: str, text: str) -> object:
    text = text.strip()
    if not text:
        return None
    if key == "diagnostics":
        return _SWITCHES.get(text.lower(), text)
    if key not in _PERIODS:
        return _value(text)
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UserError(f"{key}: {error}.") from None
    return int(seconds) if seconds.is_integer() else seconds
