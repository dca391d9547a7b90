"""Line charts over the time of a run, as inline SVG."""

import math
from collections.abc import Callable, Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple

from wakepost_gateway.config.units import format_duration

WIDTH, HEIGHT = 560, 230
LEFT, RIGHT, TOP, BOTTOM = 84, 24, 16, 32  # Wide enough for the larger labels of a narrow screen.
COLOURS = 6  # The report's style sheet has this many.
TIME_STEPS_S = [
    count * unit
    for unit, counts in [
        (1, (1, 5, 15)),
        (60, (1, 5, 15)),
        (3600, (1, 3, 6, 12)),
        (86_400, (1, 2, 5, 10, 30, 90, 365, 1825)),
    ]
    for count in counts
]
LOG_TICKS_S = (0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400, 30 * 86_400, 7300 * 86_400)

Values = Sequence[float | None]


class Band(NamedTuple):
    """A shaded period, such as an outage."""

    start: float
    end: float
    label: str


class Chart(NamedTuple):
    title: str
    series: dict[str, Values]
    label: Callable[[float], str]
    logarithmic: bool = False  # Only for values in seconds.
    from_zero: bool = True


def draw(chart: Chart, times: Sequence[float], bands: Sequence[Band]) -> str:
    values = [value for each in chart.series.values() for value in each if value is not None] or [0]
    low, high = (0 if chart.from_zero and not chart.logarithmic else min(values)), max(values)
    ticks = _log_ticks(low, high) if chart.logarithmic else _even_ticks(low, high, whole=chart.from_zero)
    scale = (lambda value: math.log(max(value, ticks[0]))) if chart.logarithmic else float
    end = max(times[-1], 0.001)

    def x(at: float) -> float:
        return round(LEFT + min(at / end, 1) * (WIDTH - LEFT - RIGHT), 1)

    def y(value: float) -> float:
        share = (scale(value) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0]))
        return round(HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM), 1)

    parts = [
        f'<rect class="band" x="{x(band.start)}" y="{TOP}" width="{max(x(band.end) - x(band.start), 1):.1f}" '
        f'height="{HEIGHT - TOP - BOTTOM}"><title>{escape(band.label)}</title></rect>'
        for band in bands
    ]
    for tick in ticks:
        parts.append(f'<path class="grid" d="M{LEFT} {y(tick)}H{WIDTH - RIGHT}"/>')
        parts.append(
            f'<text x="{LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{escape(chart.label(tick))}</text>'
        )
    step_s = next(step for step in TIME_STEPS_S if end / step <= 7)
    for at in range(0, int(end) + 1, step_s):
        parts.append(
            f'<text x="{x(at)}" y="{HEIGHT - 7}" text-anchor="middle">{format_duration(at) if at else 0}</text>'
        )
    legend = []
    for index, (name, series) in enumerate(chart.series.items()):
        runs = groupby(zip(times, series, strict=True), key=lambda point: point[1] is not None)
        lines = ["L".join(f"{x(at)} {y(value or 0)}" for at, value in run) for known, run in runs if known]
        path = "".join(f"M{line}h0" for line in lines)  # The last stroke shows a lone point as a dot.
        parts.append(f'<path class="line c{index % COLOURS}" d="{path}"/>')
        legend.append(f'<span><i class="c{index % COLOURS}"></i>{escape(name)}</span>')
    title = escape(chart.title)
    return (
        f"<figure><figcaption><h2>{title}</h2>{''.join(legend)}</figcaption>"
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">{"".join(parts)}</svg></figure>'
    )


def _even_ticks(low: float, high: float, whole: bool) -> list[float]:
    rough = max((high - low) / 4, 1 if whole else 0.01)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    last = math.ceil(high / step - 1e-9)
    first = min(math.floor(low / step), last - 1) if low else 0
    return [step * index for index in range(first, max(last, first + 1) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    first = max([0] + [index for index, tick in enumerate(LOG_TICKS_S[:-1]) if tick <= low])
    last = next((index for index, tick in enumerate(LOG_TICKS_S) if tick >= high), len(LOG_TICKS_S) - 1)
    return list(LOG_TICKS_S[first : max(last, first + 1) + 1])
