"""Thresholds with hysteresis."""

from wakepost_node import const
from wakepost_node.payload import encode, number

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.device import Device


def check_thresholds(device: "Device", values: dict[str, str]) -> None:
    if device.battery_v and "battery" not in values:
        values = dict(values, battery=number(device.battery_v, 2))
    levels = device.notes.alarms
    for field in sorted(values):
        rule = device.config["thresholds"].get(field, {})
        before = levels.get(field, "ok")
        level = _level(rule, float(values[field]), before)
        if level == before:
            continue
        alarm = {"field": encode(field), "level": encode(level), "value": values[field]}
        if level != "ok":
            alarm["limit"] = encode(rule["above" if level == "high" else "below"])
        device.add(device.alarms, alarm)  # first, so that a power cut may repeat an alarm but loses none
        if level == "ok":
            del levels[field]
        else:
            levels[field] = level
        device.changed()
        device.urgent = True


def _level(rule: "dict[str, Any]", value: float, before: str) -> str:
    """An alarm holds until the value is back inside by the hysteresis."""
    hysteresis = rule.get("hysteresis", 0)
    if "above" in rule and value > rule["above"]:
        return "high"
    if "below" in rule and value < rule["below"]:
        return "low"
    if before == "high" and "above" in rule and value > rule["above"] - hysteresis:
        return "high"
    if before == "low" and "below" in rule and value < rule["below"] + hysteresis:
        return "low"
    return "ok"
