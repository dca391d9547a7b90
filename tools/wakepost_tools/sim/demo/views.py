"""Shows the demo: as a live screen on a terminal, and as one line for each event in a pipe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from wakepost_gateway.process.logs import printable
from wakepost_tools.sim.demo.state import MAX_NORMAL_WAITING, DemoState, LogLine, SensorView

MAX_WIDTH = 96
FIXED_ROWS = 13  # The rows of the screen that show neither a device nor the log.
CHARTS_PATH = "/#/device?name=freezer-1"
STATUS_EVERY_S = 2
STALE_S = 3.5
BARS = "▁▂▃▄▅▆▇█"
TONES = {"plain": "", "good": "green", "bad": "red", "alarm": "yellow"}
UPLINKS = {
    "up": ("───────▶", "uplink", "green"),
    "cut": ("─── ✕ ──", "uplink cut", "bold red"),
    "connecting": ("· · · ·▶", "connecting", "yellow"),
}


@contextmanager
def open_view(state: DemoState) -> Iterator[Callable[[], None]]:
    """Yields a function that redraws the view."""
    console = Console(highlight=False)
    if console.is_interactive and console.encoding.startswith("utf"):
        with Live(console=console, auto_refresh=False) as live:
            yield lambda: live.update(screen(state, console.width, console.height), refresh=True)
    else:
        yield PlainView(state).update


class PlainView:
    def __init__(self, state: DemoState) -> None:
        self._state = state
        self._lines_printed = 0
        self._status_at = STATUS_EVERY_S
        print(f"Wakepost demo: {len(state.sensors)} sensors, a gateway and a cloud. Ctrl-C stops it.")
        print(f"Dashboard  {state.dashboard}")
        print(f"Charts     {state.dashboard}{CHARTS_PATH}")
        print(f"Broker     {state.broker}  (topics {state.site}/#)\n", flush=True)

    def update(self) -> None:
        state = self._state
        for line in list(state.lines)[max(0, len(state.lines) - (state.line_count - self._lines_printed)) :]:
            print(f"{_format_time(line.at)}  {printable(line.text)}", flush=True)
        self._lines_printed = state.line_count
        if state.now >= self._status_at:
            self._status_at = int(state.now) + STATUS_EVERY_S
            print(
                f"{_format_time(state.now)}    taken {state.taken:<4} backlog {state.waiting:<4} "
                f"at the cloud {state.delivered:<4} uplink {state.uplink}",
                flush=True,
            )


def screen(state: DemoState, width: int, height: int) -> RenderableType:
    width = min(width, MAX_WIDTH)
    log_rows = min(8, max(2, height - FIXED_ROWS - len(state.sensors)))
    lines = [_line(line) for line in list(state.lines)[-log_rows:]]
    addresses = Text.assemble(
        ("Dashboard ", "dim"),
        (str(state.dashboard), f"bold cyan link {state.dashboard}{CHARTS_PATH}"),
        ("   Broker ", "dim"),
        str(state.broker),
        no_wrap=True,
    )
    padding = [Text()] * (log_rows - len(lines))
    blank = Text()
    parts: list[RenderableType] = [
        addresses,
        blank,
        _path(state),
        blank,
        _backlog(state, width - 4),
        blank,
        _sensors(state),
        blank,
    ]
    title = Text("Wakepost demo", "bold default")
    panel = Panel(
        Group(*parts, *lines, *padding), box.ROUNDED, title=title, width=width, border_style="bright_black"
    )
    return Group(panel, Text(f"  {_format_time(state.now)}  Ctrl-C stops it ", "dim"))


def _path(state: DemoState) -> Table:
    arrow, word, style = UPLINKS[state.uplink]
    waiting = Text(f"{state.waiting:,} waiting", "bold yellow" if state.waiting > MAX_NORMAL_WAITING else "")
    path = Table.grid(expand=True)
    for ratio in 3, 2, 3, 2, 3:
        path.add_column(justify="center", ratio=ratio, no_wrap=True)
    path.add_row(
        Text(f"{len(state.sensors)} sensors", "bold"),
        Text(UPLINKS["up"][0], "green"),
        Text("Gateway", "bold"),
        Text(arrow, style),
        Text("Cloud", "bold"),
    )
    path.add_row(
        f"{state.taken:,} readings",
        Text("MQTT 5", "dim"),
        waiting,
        Text(word, style),
        f"{state.delivered:,} arrived",
    )
    return path


def _backlog(state: DemoState, width: int) -> Text:
    label = "backlog "
    counts = list(state.backlog)[-max(1, width - len(label)) :]
    top = max(20, *counts, 0)
    text = Text.assemble((label, "dim"), no_wrap=True)
    for count in counts:
        text.append(
            BARS[round(count / top * (len(BARS) - 1))],
            "yellow" if count > MAX_NORMAL_WAITING else "bright_black",
        )
    return text


def _sensors(state: DemoState) -> Table:
    table = Table(box=None, pad_edge=False, expand=True, header_style="dim")
    table.add_column("as the cloud sees it", no_wrap=True, width=20)
    table.add_column("", no_wrap=True, ratio=1)
    table.add_column("heard", justify="right", no_wrap=True, width=9)
    for name, sensor in state.sensors.items():
        age_s = None if sensor.last_received_at is None else state.now - sensor.last_received_at
        stale = age_s is None or age_s > STALE_S
        table.add_row(
            Text.assemble(("● ", "red" if sensor.alarm else "bright_black" if stale else "green"), name),
            Text(_values(sensor), "bold red" if sensor.alarm else "dim" if stale else ""),
            Text("" if age_s is None else f"{age_s:.0f} s ago", "yellow" if stale else "dim"),
        )
    return table


def _values(sensor: SensorView) -> str:
    units = sensor.state.get("sensors")
    units = units if isinstance(units, dict) else {}
    values = sorted(sensor.values.items(), reverse=True)
    cells = [f"{field:>11} {value:5.1f} {units.get(field, '')!s:<2}" for field, value in values]
    return printable(" ".join(cells))


def _line(line: LogLine) -> Text:
    return Text.assemble(
        (f"{_format_time(line.at)}  ", "dim"),
        (printable(line.text), TONES[line.tone]),
        no_wrap=True,
        overflow="ellipsis",
    )


def _format_time(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
