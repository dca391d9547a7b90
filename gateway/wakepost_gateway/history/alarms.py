"""Pairs the messages that raise and clear a device's alarms into periods."""

from collections.abc import Iterator

from msgspec import Struct

from wakepost_gateway.history.archive import END_OF_TIME, Archive
from wakepost_gateway.history.blocks import Value


class AlarmPeriod(Struct):
    field: str
    level: str
    began: float
    ended: float | None  # None while it lasts.
    value: Value | None  # When it began.
    limit: Value | None
    seq: int | None


def alarm_periods(archive: Archive, name: str, start: float, end: float) -> Iterator[AlarmPeriod]:
    """The periods that overlap the times from `start` to below `end`, in the order in which they ended."""
    active: dict[str, AlarmPeriod] = {}
    for _, columns in archive.columns(name, "alarms", 0, END_OF_TIME):
        for time, _, seq, values in columns.rows():
            field, level = str(values["field"]), str(values["level"])
            if field in active and active[field].level != level:
                period = active.pop(field)
                period.ended = time
                if time >= start:
                    yield period
            if level != "ok" and field not in active and time < end:
                active[field] = AlarmPeriod(
                    field, level, time, None, values.get("value"), values.get("limit"), seq
                )
        if columns.times[-1] >= end and not active:
            return
    yield from active.values()
