"""`wakepost configure`: sends devices new settings."""

import json
from collections.abc import Sequence
from typing import Any

from wakepost_gateway.config.units import parse_duration
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.selector import Selector
from wakepost_tools.api import Api
from wakepost_tools.operate.output import (
    print_json,
    print_line,
)
from wakepost_tools.operate.sending import describe_delivery, parse_value, raise_refusals, split_pair, target
from wakepost_tools.operate.waiting import PATIENCE_S, poll, progress_bar

_DURATION_KEYS = {
    "interval": "interval_s",
    "interval_s": "interval_s",
    "sample": "sample_s",
    "sample_s": "sample_s",
}
_BOOLEANS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def configure(api: Api, selector: Selector, pairs: Sequence[str], wait: bool, as_json: bool) -> None:
    changes: dict[str, Any] = {}
    for key, text in map(split_pair, pairs):
        *path, last = _path(key)
        table = changes
        for level in path:
            table = table.setdefault(level, {})
            if not isinstance(table, dict):
                raise UserError(f"{key} contradicts an earlier setting. Give them in two commands.")
        if last in table:
            raise UserError(f"{key} is given twice.")
        table[last] = _parse_setting(key, text)
    response = api.post("config", **target(selector), changes=changes)
    if as_json:
        print_json(response)
    else:
        saved = json.dumps(response.get("config", changes), ensure_ascii=False)
        print_line(f"Saved {saved}. {describe_delivery(selector.single_name, response)}")
    raise_refusals(response)
    if wait:
        _wait_for_delivery(api, selector, response.get("queued", 1))


def _wait_for_delivery(api: Api, selector: Selector, total: int) -> None:
    with progress_bar(total) as show:
        for found in poll(
            lambda: api.get("devices", **selector.as_arguments(), limit=0, fresh=True), PATIENCE_S
        ):
            waiting = found["counts"]["config_waits"]
            show(total - waiting, f"{total - waiting:,} of {total:,} have received it")
            if not waiting:
                return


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
        return parse_value(text)
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UserError(f"{key}: {error}.") from None
    return int(seconds) if seconds.is_integer() else seconds
