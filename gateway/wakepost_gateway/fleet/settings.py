"""Builds a device's new `config` message. Each one replaces the last, so changes are merged into the current config.

A device may sleep for hours before it could refuse a bad config, so this checks it by the firmware's own rules.
"""

from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, ValidationError, convert

from wakepost_gateway.config.units import format_duration
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import State, read_object, read_state

Seconds = Annotated[int, Meta(ge=1, le=7 * 86_400)]
Number = Annotated[float, Meta(gt=-1e15, lt=1e15)]


class Threshold(Struct, forbid_unknown_fields=True):
    above: Number | UnsetType = UNSET
    below: Number | UnsetType = UNSET
    hysteresis: Annotated[float, Meta(ge=0, lt=1e15)] = 0

    def __post_init__(self) -> None:
        if self.above is UNSET and self.below is UNSET:
            raise ValueError
        if self.above is not UNSET and self.below is not UNSET and self.below >= self.above:
            raise ValueError


_SECONDS = (Seconds, "must be a whole number of seconds, from 1 to 604800 (7 days)")
# Each setting's type, and the rule to quote when a value breaks it.
_SETTINGS: dict[str, tuple[Any, str]] = {
    "interval_s": _SECONDS,
    "sample_s": _SECONDS,
    "diagnostics": (bool, "must be true or false"),
    "thresholds": (Annotated[dict[str, Any], Meta(max_length=12)], "must hold at most 12 fields, by name"),
}
_THRESHOLD_RULE = (
    "takes the numbers above, below or both, with below the lesser, and may have a hysteresis of 0 or more"
)


def base_config(config: bytes, state: bytes) -> dict[str, Any]:
    """Returns the config that changes are merged into.

    Normally that is the retained config. If it is invalid, the device has refused it, so the settings that the device
    reports in its `state` are used instead.
    """
    retained, parsed_state, reported = read_object(config), read_state(state), read_object(state)
    if parsed_state is None or not reported.keys() >= {"interval_s", "sample_s", "diagnostics"}:
        return retained  # This is not Wakepost's firmware, so it may have other rules.
    with suppress(UserError):
        check(retained, parsed_state)
        if retained or b"".join(config.split()) in (b"", b"{}"):
            return retained
    if reported["sample_s"] == reported["interval_s"]:
        del reported["sample_s"]  # Left unset, it follows later changes to the interval.
    return {"thresholds": {}} | {key: reported[key] for key in _SETTINGS if key in reported}


def apply_changes(config: dict[str, Any], changes: dict[str, Any], state: State) -> dict[str, Any]:
    """Applies a JSON Merge Patch (RFC 7396), in which null removes a key. Raises `UserError`."""
    for key in changes.keys() - config.keys():
        _check_key(key, _SETTINGS)
    if "thresholds" in changes:
        # A config replaces all of the device's thresholds, so include those that it was flashed with.
        config = {"thresholds": state.thresholds or {}} | config
    config = _merged(config, changes)
    if isinstance(rules := changes.get("thresholds"), dict):
        for field, rule in rules.items():
            removes = isinstance(rule, dict) and None in rule.values()
            if removes and config["thresholds"][field].keys() <= {"hysteresis"}:
                del config["thresholds"][field]  # Neither `above` nor `below` is left.
    check(config, state)
    interval_s = config.get("interval_s", None if "interval_s" in changes else state.interval_s)
    if interval_s and (changes.get("sample_s") or 0) > interval_s:
        raise UserError(
            f"A device samples at least as often as it reports, which is every {format_duration(interval_s)}. "
            "Give a shorter sample, or a longer interval too."
        )
    return config


def check(config: dict[str, Any], state: State) -> None:
    """Raises `UserError` if the firmware would refuse `config`."""
    for key, value in config.items():
        _check_key(key, _SETTINGS)
        _check_value(key, value, *_SETTINGS[key])
    fields = [*(state.sensors or {}), *([] if state.battery is None else ["battery"])]
    for field, rule in config.get("thresholds", {}).items():
        if state.sensors is not None and field not in fields:
            raise UserError(f"The device measures no {field!r}. It has: {', '.join(fields) or 'nothing'}.")
        for key, limit in rule.items() if isinstance(rule, dict) else ():
            _check_key(key, Threshold.__struct_fields__)
            _check_value(f"{field}.{key}", limit, float, "must be a number with no unit, such as 30.5")
        _check_value(f"thresholds.{field}", rule, Threshold, _THRESHOLD_RULE)


def _merged(target: object, patch: dict[str, Any]) -> dict[str, Any]:
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def _check_key(key: str, keys: Collection[str]) -> None:
    if key not in keys:
        similar = get_close_matches(key, keys, 1)
        advice = f"Did you mean {similar[0]}?" if similar else f"There are: {', '.join(keys)}."
        raise UserError(f"There is no setting {key!r}. {advice}")


def _check_value(name: str, value: object, kind: Any, rule: str) -> None:
    try:
        convert(value, kind)
    except ValidationError:
        raise UserError(f"{name} {rule}.") from None
