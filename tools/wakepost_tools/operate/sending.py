"""What `wakepost send` and `wakepost configure` share: KEY=VALUE arguments, and reporting what was queued."""

from typing import Any

import msgspec

from wakepost_gateway.config.units import plural
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.selector import Selector
from wakepost_tools.operate.output import name_some, print_line, rounded_duration


def target(selector: Selector) -> dict[str, object]:
    """The API's arguments for `selector`. One plain name gets the API's fuller answer about one device."""
    return {"device": selector.single_name} if selector.single_name else selector.as_arguments()


def raise_refusals(response: dict[str, Any]) -> None:
    if refused := response.get("refused"):
        by_reason: dict[str, list[str]] = {}
        for name, reason in refused.items():
            by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            print_line(f"{name_some(names)}: {reason}", "red", to_stderr=True)
        raise UserError(f"The gateway could not queue it for {plural(len(refused), 'device')}.")


def describe_delivery(device: str | None, response: dict[str, Any]) -> str:
    """A sentence that says when the devices should receive the command or setting."""
    if device is None:
        last_s = response["last_wake_in_s"]
        when = f"The last that sleeps should wake in {rounded_duration(last_s)}." if last_s >= 1 else ""
        return f"It goes to {plural(response['queued'], 'device')}. {when}".strip()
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


def split_pair(pair: str) -> tuple[str, str]:
    key, equals, text = pair.partition("=")
    if not equals or not key.strip():
        advice = "Write it with no spaces around the =, and put commas between devices."
        raise UserError(f"{pair!r} is not KEY=VALUE. {advice}")
    return key.strip(), text


def parse_value(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        # Accept True and False too: as a string, "False" would be truthy on the device.
        return {"true": True, "false": False}.get(text.lower(), text)
