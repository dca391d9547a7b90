"""Prints entries of the alarm log."""

from collections.abc import Iterable
from typing import Any

from wakepost_gateway.notify.wording import format_date
from wakepost_tools.operate.output import ago, print_table, rounded_duration


def print_alarms(alarms: Iterable[dict[str, Any]]) -> None:
    headings = ("ID", "DEVICE", "ALARM", "VALUE", "LIMIT", "BEGAN", "ENDED", "LASTED", "ACKNOWLEDGED", "NOTE")
    print_table(headings, map(_row, alarms))


def _row(alarm: dict[str, Any]) -> tuple[str, ...]:
    def quantity(value: float | None) -> str:
        return "" if value is None else f"{value:.15g} {alarm['unit']}".strip()

    acknowledged = alarm["acknowledged"]
    return (
        str(alarm["id"]),
        alarm["device"],
        f"{alarm['field']} {alarm['level']}",
        quantity(alarm["value"]),
        quantity(alarm["limit"]),
        _when(alarm["began"]),
        _when(alarm["ended"]) if alarm["ended"] else "active",
        rounded_duration(alarm["duration_s"]),
        "no" if acknowledged is None else f"by {acknowledged['by']}" if acknowledged["by"] else "yes",
        "" if acknowledged is None else acknowledged["note"],
    )


def _when(moment: dict[str, Any]) -> str:
    return ago(moment["age_s"]) if moment["time"] is None else format_date(moment["time"])
