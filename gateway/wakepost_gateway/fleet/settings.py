"""Builds a device's new `config` message. Each one replaces the last, so changes are merged into the current config.

A device may sleep for hours before it could refuse a bad config, so this checks it by the firmware's own rules.
"""

from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Any

from msgspec import Meta, ValidationError, convert

from wakepost_gateway.config.units import format_duration, parse_duration
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import State, read_object, read_state

Seconds = Annotated[int, Meta(ge=1, le=7 * 86_400)]
Number = Annotated[float, Meta(gt=-1e15, lt=1e15)]

_SECONDS = (Seconds, "must be a whole number of seconds, from 1 to 604800 (7 days)")
# Each setting's type, and the rule to quote when a value breaks it.
_SETTINGS: dict[str, tuple[Any, str]] = {
    "interval_s": _SECONDS,
    "sample_s": _SECONDS,
    "diagnostics": (bool, "must be true or false"),
    "thresholds": (Annotated[dict[str, Any], Meta(max_length=12)], "must hold at most 12 fields, by name"),
}
_NUMBER = (Number, "must be a number with no unit, such as 30.5")
_FIELD_SETTINGS: dict[str, tuple[Any, str]] = {
    "above": _NUMBER,
    "below": _NUMBER,
    "hysteresis": (Annotated[float, Meta(ge=0, lt=1e15)], "must be a number with no unit, of 0 or more"),
    "for": (
        Annotated[int, Meta(ge=0, le=7 * 86_400)],
        "must be a time in whole seconds, such as 10m, of at most 7d",
    ),
    "change": (Annotated[float, Meta(gt=0, lt=1e15)], "must be a number with no unit, of more than 0"),
    "offset": _NUMBER,
    "scale": _NUMBER,
}
_MAX_DEPTH = 3  # As in thresholds.FIELD.above.
_LIMITS = {"above", "below"}
_NEED_A_LIMIT = {"hysteresis", "for"}
_SINCE_VERSION_2 = {"for", "change", "offset", "scale"}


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
    try:
        config = _merged(config, with_seconds(changes))
    except ValueError as error:
        raise UserError(f"{error}.") from None
    if isinstance(rules := changes.get("thresholds"), dict):
        for field, rule in rules.items():
            if isinstance(rule, dict) and None in rule.values():
                _remove_leftovers(config["thresholds"], field, rule)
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
        _check_field(field, rule)
    if problem := _too_new(config, state):
        raise UserError(problem)


def explained_errors(errors: dict[str, str], config: bytes, state: State) -> dict[str, str]:
    """A device's errors, with the cause spelled out if its firmware is too old for its retained config."""
    problem = "config" in errors and _too_new(read_object(config), state)
    return errors | {"config": f"All of it is refused. {problem}"} if problem else errors


def with_seconds(config: dict[str, Any]) -> dict[str, Any]:
    """`config` with each `FIELD.for` that is a duration, such as "10m", in seconds. Raises `ValueError`."""
    if not isinstance(config.get("thresholds"), dict):
        return config
    thresholds = dict(config["thresholds"])
    for field, rule in thresholds.items():
        if isinstance(rule, dict) and isinstance(rule.get("for"), str | float):
            try:
                seconds = parse_duration(rule["for"])
            except ValueError as error:
                raise ValueError(f"thresholds.{field}.for: {error}") from None
            thresholds[field] = rule | {"for": int(seconds) if seconds.is_integer() else float(seconds)}
    return config | {"thresholds": thresholds}


def _check_field(field: str, rule: object) -> None:
    if not isinstance(rule, dict) or not rule:
        raise UserError(f"thresholds.{field} takes one or more of {', '.join(_FIELD_SETTINGS)}.")
    for key, value in rule.items():
        _check_key(key, _FIELD_SETTINGS)
        _check_value(f"{field}.{key}", value, *_FIELD_SETTINGS[key])
        if key in _NEED_A_LIMIT and not rule.keys() & _LIMITS:
            raise UserError(f"{field}.{key} is part of an alarm, so {field} needs above or below too.")
    if rule.keys() >= _LIMITS and rule["below"] >= rule["above"]:
        raise UserError(
            f"{field}.below must be less than {field}.above: the alarm is for values outside the two."
        )
    if rule.get("scale") == 0:
        raise UserError(f"{field}.scale cannot be 0.")


def _too_new(config: dict[str, Any], state: State) -> str | None:
    """A sentence on the first setting that the device's firmware does not know, if there is one."""
    rules = config.get("thresholds")
    if state.firmware and state.config_version < 2 and isinstance(rules, dict):
        for field, rule in rules.items():
            if isinstance(rule, dict) and (keys := rule.keys() & _SINCE_VERSION_2):
                return (
                    f"The device's firmware is too old for {field}.{min(keys)}. "
                    "Update it over USB with `wakepost flash`, or leave that setting out."
                )
    return None


def _remove_leftovers(thresholds: dict[str, Any], field: str, changes: dict[str, Any]) -> None:
    """Removes what is left of an alarm once it has no limit, and the field once it has no setting."""
    rule = thresholds[field]
    if not rule.keys() & _LIMITS:
        for key in _NEED_A_LIMIT - changes.keys():
            rule.pop(key, None)
    if not rule:
        del thresholds[field]


def _merged(target: object, patch: dict[str, Any], depth: int = 1) -> dict[str, Any]:
    """What is nested deeper than any setting is left as it is, for `check` to refuse."""
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            merged[key] = _merged(merged.get(key), value, depth + 1)
        else:
            merged[key] = value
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
