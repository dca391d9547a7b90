"""Reduces a device's readings to the few hundred points that a chart can show, without hiding a peak or a gap."""

from bisect import bisect_left
from collections import defaultdict
from itertools import islice
from operator import sub
from statistics import median

from msgspec import Struct

from wakepost_gateway.history.alarms import AlarmPeriod, alarm_periods
from wakepost_gateway.history.archive import DAY_S, Archive, columns_between
from wakepost_gateway.history.blocks import Row, combine, decode_block, summarize
from wakepost_gateway.history.records import FieldSummary

MAX_ALARM_PERIODS = 1000
MAX_RECENT_READINGS = 500


class Series(Struct):
    unit: str
    points: list[tuple[float, float, float, float, int]]  # The time, mean, lowest, highest and count.


class Chart(Struct):
    fields: dict[str, Series]
    alarms: list[AlarmPeriod]
    step_s: float  # The usual time between two points.


def chart(archive: Archive, name: str, start: float, end: float, width_s: float) -> Chart:
    """Each point covers the readings in one part of the range, `width_s` long.

    A block that is no longer than one part is not decoded, since its summary is all that the chart can show of it.
    """
    spacing_s = 0.0
    parts: dict[str, dict[int, list[tuple[float, FieldSummary]]]] = defaultdict(lambda: defaultdict(list))
    for block in archive.blocks(name, "readings", start, end):
        spacing_s = max(spacing_s, block.sample_s or 0)
        if start <= block.first and block.last < min(end, block.first + width_s):
            time = (block.first + block.last) / 2
            for field, summary in block.fields.items():
                parts[field][int(time // width_s)].append((time, summary))
            continue
        times, _, _, fields = columns_between(block, start, end)
        if block.sample_s is None and len(times) > 1:
            spacing_s = max(spacing_s, median(map(sub, times[1:], times)))
        first = 0
        while first < len(times):
            part = int(times[first] // width_s)  # The parts stay in place as the range moves on.
            after = bisect_left(times, (part + 1) * width_s, first + 1)
            time = (times[first] + times[after - 1]) / 2
            for field, values in fields.items():
                parts[field][part].append((time, summarize(block.fields[field].unit, values[first:after])))
            first = after
    series = {field: _series(list(by_part.values())) for field, by_part in sorted(parts.items())}
    alarms = list(islice(alarm_periods(archive, name, start, end), MAX_ALARM_PERIODS))
    return Chart(
        {field: each for field, each in series.items() if each.points}, alarms, max(width_s, spacing_s)
    )


def recent_readings(archive: Archive, name: str) -> list[Row]:
    """The device's latest readings, from about a day, oldest first."""
    newest = archive.device(name).newest
    blocks = list(archive.blocks(name, "readings", newest - DAY_S, newest + DAY_S))
    return [row for block in blocks[-2:] for row in decode_block(block).rows()][-MAX_RECENT_READINGS:]


def _series(parts: list[list[tuple[float, FieldSummary]]]) -> Series:
    points = []
    for pieces in parts:
        if (all_of := combine([summary for _, summary in pieces])).count:
            mean = min(max(all_of.total / all_of.count, all_of.lowest), all_of.highest)
            points.append(
                ((pieces[0][0] + pieces[-1][0]) / 2, mean, all_of.lowest, all_of.highest, all_of.count)
            )
    return Series(parts[-1][-1][1].unit, points)
