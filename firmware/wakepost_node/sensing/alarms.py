"""Raises and clears alarms, by thresholds with hysteresis."""

from wakepost_node import const
from wakepost_node.payload import encode, number

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.storage.store import Store


def check_thresholds(store: "Store", values: dict[str, str], battery_v: float | None) -> bool:
    """Adds an `alarm` message for each field whose level has changed. Returns whether there was one."""
    if battery_v and "battery" not in values:
        values = dict(values, battery=number(battery_v, 2))
    levels = store.flash_state.alarms
    changed = False
    for field in sorted(values):
        rule = store.flash_state.config["thresholds"].get(field, {})
        previous = levels.get(field, "ok")
        level = _level(rule, float(values[field]), previous)
        if level == previous:
            continue
        alarm = {"field": encode(field), "level": encode(level), "value": values[field]}
        if level != "ok":
            alarm["limit"] = encode(rule["above" if level == "high" else "below"])
        # Store the message before the level, so that a power cut may repeat an alarm but cannot lose one.
        store.add(store.alarms, alarm)
        if level == "ok":
            del levels[field]
        else:
            levels[field] = level
        store.state_changed()
        changed = True
    return changed


def _level(rule: "dict[str, Any]", value: float, previous: str) -> str:
    """An alarm stays raised until the value is back inside its threshold by the hysteresis."""
    hysteresis = rule.get("hysteresis", 0)
    if "above" in rule and value > rule["above"]:
        return "high"
    if "below" in rule and value < rule["below"]:
        return "low"
    if previous == "high" and "above" in rule and value > rule["above"] - hysteresis:
        return "high"
    if previous == "low" and "below" in rule and value < rule["below"] + hysteresis:
        return "low"
    return "ok"
