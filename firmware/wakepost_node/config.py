"""The settings that a `config` message may change, and their validation, which the `wakepost` command shares."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

KEYS = ("diagnostics", "interval_s", "sample_s", "thresholds")
MAX_INTERVAL_S = 7 * 86400
MAX_THRESHOLDS = 12
FIELD_KEYS = ("above", "below", "hysteresis", "for", "change", "offset", "scale")


def check_config(config: object, fields: "Collection[str] | None" = None) -> None:
    """Raises `ValueError`, naming the cause, unless a device that measures `fields` would accept `config`."""
    if not isinstance(config, dict):
        raise ValueError("config must be a JSON object")
    for key in sorted(config):
        value = config[key]
        if key not in KEYS:
            raise ValueError("unknown key '%s'; use %s" % (key, ", ".join(KEYS)))
        if key == "thresholds":
            _check_thresholds(value, fields)
        elif key == "diagnostics":
            if not isinstance(value, bool):
                raise ValueError("diagnostics must be true or false")
        elif type(value) is not int or not 1 <= value <= MAX_INTERVAL_S:
            raise ValueError("%s must be a whole number of seconds from 1 to %d" % (key, MAX_INTERVAL_S))


def keep_calibration(old: "dict[str, Any]", new: "dict[str, Any]") -> "dict[str, Any]":
    """The `new` thresholds, with each `old` offset and scale that they leave out.

    Otherwise a config that only sets an alarm would change what the device measures.
    """
    merged = {field: dict(rule) for field, rule in new.items()}
    for field, rule in old.items():
        for key in ("offset", "scale"):
            if key in rule:
                merged.setdefault(field, {}).setdefault(key, rule[key])
    return merged


def _check_thresholds(thresholds: object, fields: "Collection[str] | None") -> None:
    if not isinstance(thresholds, dict) or len(thresholds) > MAX_THRESHOLDS:
        raise ValueError("thresholds must be an object of at most %d fields" % MAX_THRESHOLDS)
    for field in sorted(thresholds):
        rule = thresholds[field]
        path = "thresholds." + field
        if fields is not None and field not in fields:
            raise ValueError("%s: no such field; there are %s" % (path, ", ".join(sorted(fields))))
        if not isinstance(rule, dict) or not rule:
            raise ValueError("%s needs one of %s" % (path, ", ".join(FIELD_KEYS)))
        for key in sorted(rule):
            if key not in FIELD_KEYS:
                raise ValueError("%s: unknown key '%s'; use %s" % (path, key, ", ".join(FIELD_KEYS)))
            if type(rule[key]) not in (int, float) or not -1e15 < rule[key] < 1e15:
                raise ValueError("%s.%s must be a number" % (path, key))
            if key in ("hysteresis", "for") and not ("above" in rule or "below" in rule):
                raise ValueError("%s.%s needs 'above' or 'below'" % (path, key))
        if rule.get("hysteresis", 0) < 0:
            raise ValueError(path + ".hysteresis cannot be negative")
        if type(rule.get("for", 0)) is not int or not 0 <= rule.get("for", 0) <= MAX_INTERVAL_S:
            raise ValueError("%s.for must be a whole number of seconds from 0 to %d" % (path, MAX_INTERVAL_S))
        if rule.get("change", 1) <= 0:
            raise ValueError(path + ".change must be more than 0")
        if rule.get("scale") == 0:
            raise ValueError(path + ".scale cannot be 0")
        if "above" in rule and "below" in rule and rule["below"] >= rule["above"]:
            raise ValueError(path + ": 'below' must be less than 'above'")
