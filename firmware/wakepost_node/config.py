"""The settings that a `config` message may change, and their validation, which the `wakepost` command shares."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Collection

KEYS = ("diagnostics", "interval_s", "sample_s", "thresholds")
MAX_INTERVAL_S = 7 * 86400
MAX_THRESHOLDS = 12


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


def _check_thresholds(thresholds: object, fields: "Collection[str] | None") -> None:
    if not isinstance(thresholds, dict) or len(thresholds) > MAX_THRESHOLDS:
        raise ValueError("thresholds must be an object of at most %d fields" % MAX_THRESHOLDS)
    for field in sorted(thresholds):
        rule = thresholds[field]
        path = "thresholds." + field
        if fields is not None and field not in fields:
            raise ValueError("%s: no such field; there are %s" % (path, ", ".join(sorted(fields))))
        if not isinstance(rule, dict) or not ("above" in rule or "below" in rule):
            raise ValueError(path + " needs 'above' or 'below'")
        for key in sorted(rule):
            if key not in ("above", "below", "hysteresis"):
                raise ValueError("%s: unknown key '%s'; use above, below, hysteresis" % (path, key))
            if type(rule[key]) not in (int, float) or not -1e15 < rule[key] < 1e15:
                raise ValueError("%s.%s must be a number" % (path, key))
        if rule.get("hysteresis", 0) < 0:
            raise ValueError(path + ".hysteresis cannot be negative")
        if "above" in rule and "below" in rule and rule["below"] >= rule["above"]:
            raise ValueError(path + ": 'below' must be less than 'above'")
