"""Thresholds with hysteresis."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any


def level(rule: "dict[str, Any]", value: float, before: str) -> str:
    """One of "high", "low" and "ok". An alarm holds until the value is back inside by the hysteresis."""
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
