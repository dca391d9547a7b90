"""`wakepost alarms`: lists the log of alarms, or acknowledges some."""

import getpass
import os
from collections.abc import Sequence
from typing import Any

from wakepost_gateway.config.units import plural
from wakepost_gateway.fleet.selector import Selector
from wakepost_gateway.notify.wording import format_date
from wakepost_tools.api import NO_LIMIT, Api
from wakepost_tools.operate.output import ago, print_json_list, print_line, print_table, rounded_duration

IDS_PER_REQUEST = 5000  # The gateway limits the size of a request.
_HEADINGS = ("ID", "DEVICE", "ALARM", "VALUE", "LIMIT", "BEGAN", "ENDED", "LASTED", "ACKNOWLEDGED", "NOTE")


def show(api: Api, selector: Selector, only: str, limit: int, as_json: bool) -> None:
    page, found = api.get_list("alarms", only=only, limit=limit, **selector.as_arguments())
    if as_json:
        print_json_list(found)
        return
    print_table(_HEADINGS, map(_row, found))
    counts, more = page["counts"], f" To see all {page['found']:,}, raise --limit." * (page["found"] > limit)
    print_line(
        f"{plural(counts['all'], 'alarm')}: {counts['active']:,} active, "
        f"{counts['unacknowledged']:,} not acknowledged.{more}",
        to_stderr=True,
    )


def acknowledge(api: Api, ids: Sequence[int] | None, note: str, by: str | None) -> None:
    """If `ids` is None, it takes every alarm that is not acknowledged."""
    user = by or os.environ.get("SUDO_USER") or getpass.getuser()
    if ids is None:
        ids = [each["id"] for each in api.get_list("alarms", only="unacknowledged", limit=NO_LIMIT)[1]]
    answers = [
        api.post("alarms/acknowledge", ids=ids[start : start + IDS_PER_REQUEST], note=note, by=user)
        for start in range(0, len(ids), IDS_PER_REQUEST)
    ]
    print_line(f"{plural(sum(len(each['acknowledged']) for each in answers), 'alarm')} acknowledged.")
    if already := [str(number) for each in answers for number in each["already"]]:
        print_line(f"Already acknowledged, and left as they were: {', '.join(already)}.", "yellow")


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
