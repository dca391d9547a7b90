"""The daily summary of one device: each field's lowest, highest and mean, its gaps, and its time in alarm."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from itertools import compress, pairwise
from operator import sub
from statistics import median
from typing import Any

from wakepost_gateway.fleet.fleet import grace_s
from wakepost_gateway.fleet.payloads import State
from wakepost_gateway.history.alarms import alarm_periods
from wakepost_gateway.history.archive import Archive, columns_between
from wakepost_gateway.history.blocks import combine, summarize
from wakepost_gateway.history.export.sheet import Column, Rows
from wakepost_gateway.history.records import FieldSummary

GAP_FACTOR = 1.5  # Two readings this many sampling intervals apart have a gap between them.
MIN_GAP_S = 5

SUMMARY_COLUMNS = [
    Column("device"),
    Column("date", kind="day"),
    *map(
        Column,
        ["field", "unit", "readings", "lowest", "highest", "mean", "gaps", "gap_s", "alarms", "alarm_s"],
    ),
]


@dataclass
class _Day:
    """One field on one day."""

    values: FieldSummary = field(default_factory=lambda: FieldSummary(""))
    gaps: int = 0
    gap_s: float = 0
    alarms: int = 0
    alarm_s: float = 0


class DailySummary:
    """Days are those of the time zone. A gap or an alarm that passes midnight counts on each of its days."""

    def __init__(
        self, name: str, state: State | None, start: float, end: float, now: float, zone: tzinfo | None
    ) -> None:
        """`state` is None for a device that has been removed, whose silence is not a gap."""
        self._name, self._state, self._zone = name, state, zone
        self._start, self._end, self._now = start, end, now
        self._days: dict[tuple[date, str], _Day] = defaultdict(_Day)
        self._previous: dict[str, float] = {}  # For each field, the time of its last reading so far.
        self._sample_s = state.sample_s if state else None
        # These are sent only when they change.
        self._counters = set(state.counters or ()) if state else set()

    def rows(self, archive: Archive) -> Rows:
        yield None
        units, stop = archive.device(self._name).units, min(self._end, self._now)
        reporting = (self._state.sensors or units).keys() & units.keys() if self._state else set()
        yield from self._find_earlier_fields(archive, reporting)
        for block, columns in archive.columns(self._name, "readings", self._start, self._end):
            for name, values in columns.fields.items():
                self._add_readings(name, block.fields[name].unit, columns.times, values, block.sample_s)
            yield None
        # A sleeping device holds its latest samples until its next report.
        interval_s = (self._state.interval_s if self._state else None) or 0
        for name in reporting & self._previous.keys():
            if self._previous[name] < self._now - interval_s - grace_s(interval_s):
                self._add_gaps(name, [self._previous[name], stop])
        for alarm in alarm_periods(archive, self._name, self._start, self._end):
            ended = stop if alarm.ended is None else min(alarm.ended, self._end)
            for day, seconds in self._split(max(alarm.began, self._start), ended):
                self._days[day, alarm.field].alarms += 1
                self._days[day, alarm.field].alarm_s += seconds
        for (day, name), each in sorted(self._days.items()):
            unit, count = each.values.unit or units.get(name, ""), each.values.count
            figures = (each.values.lowest, each.values.highest, _mean(each.values)) if count else (None,) * 3
            yield (
                self._name,
                day,
                name,
                unit,
                count,
                *figures,
                each.gaps,
                round(each.gap_s),
                each.alarms,
                round(each.alarm_s),
            )

    def _find_earlier_fields(self, archive: Archive, wanted: set[str]) -> Iterator[None]:
        """A field that has a reading before the range can have a gap from its start."""
        for block in archive.blocks(self._name, "readings", 0, self._start):
            found = wanted & block.fields.keys()
            if found and block.last >= self._start:
                earlier = columns_between(block, 0, self._start).fields
                found = {name for name in found if any(value is not None for value in earlier[name])}
            self._previous |= dict.fromkeys(found, self._start)
            if not (wanted := wanted - found):
                return
            yield None

    def _add_readings(
        self, name: str, unit: str, times: list[float], values: list[Any], sample_s: float | None
    ) -> None:
        if not {int, float}.issuperset(map(type, values)):
            is_number = [isinstance(value, int | float) for value in values]
            times, values = list(compress(times, is_number)), list(compress(values, is_number))
        first = 0
        while first < len(times):
            day = self._date(times[first])
            after = bisect_left(times, self._end_of(day), first + 1)
            summary = self._days[day, name]
            summary.values = combine([summary.values, summarize(unit, values[first:after])])
            first = after
        if times:
            usual_s = median(map(sub, times[1:], times)) if len(times) > 2 and not sample_s else None
            self._sample_s = sample_s or usual_s or self._sample_s
            self._add_gaps(name, [self._previous.get(name, times[0]), *times])
            self._previous[name] = times[-1]

    def _add_gaps(self, name: str, times: list[float]) -> None:
        if self._sample_s is not None and name not in self._counters:
            longest_s = max(GAP_FACTOR * self._sample_s, MIN_GAP_S)
            for before, after in [pair for pair in pairwise(times) if pair[1] - pair[0] > longest_s]:
                for day, seconds in self._split(before, after):
                    self._days[day, name].gaps += 1
                    self._days[day, name].gap_s += seconds

    def _split(self, start: float, end: float) -> Iterator[tuple[date, float]]:
        """Each day that a period touches, and the seconds that it spends there."""
        day = self._date(start)
        while (midnight := self._end_of(day)) < end:
            yield day, midnight - start
            start, day = midnight, day + timedelta(1)
        yield day, max(0, end - start)

    def _date(self, time: float) -> date:
        return datetime.fromtimestamp(time, self._zone).date()

    def _end_of(self, day: date) -> float:
        return (datetime(day.year, day.month, day.day, tzinfo=self._zone) + timedelta(1)).timestamp()


def _mean(values: FieldSummary) -> float:
    """It is rounded to eight digits, since any more would be the noise of binary fractions."""
    return float(f"{values.total / values.count:.8g}")
