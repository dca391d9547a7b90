"""The demo on a terminal, as one screen that keeps up to date, and in a pipe, as a line for each thing that happens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from wakepost_gateway.process.logs import printable
from wakepost_tools.sim.demo.story import IN_PASSING, Line, Sensor, Story

WIDEST = 96
FIXED_ROWS = 13  # Of the screen, beside the devices and the log.
STATUS_EVERY_S = 2
STALE_S = 3.5
BARS = "▁▂▃▄▅▆▇█"
TONES = {"plain": "", "good": "green", "bad": "red", "alarm": "yellow"}
UPLINKS = {
    "up": ("───────▶", "uplink", "green"),
    "cut": ("─── ✕ ──", "uplink cut", "bold red"),
    "dialling": ("· · · ·▶", "dialling", "yellow"),
}


@contextmanager
def showing(story: Story) -> Iterator[Callable[[], None]]:
    """Yields what brings the view up to date."""
    console = Console(highlight=False)
    if console.is_interactive and console.encoding.startswith("utf"):
        with Live(console=console, auto_refresh=False) as live:
            yield lambda: live.update(screen(story, console.width, console.height), refresh=True)
    else:
        yield Log(story).update


class Log:
    def __init__(self, story: Story) -> None:
        self._story = story
        self._told = 0
        self._status_at = STATUS_EVERY_S
        print(f"Wakepost demo: {len(story.sensors)} sensors, a gateway and a cloud. Ctrl-C stops it.")
        print(f"Dashboard  {story.dashboard}")
        print(f"Broker     {story.broker}  (topics {story.site}/#)\n", flush=True)

    def update(self) -> None:
        story = self._story
        for line in list(story.lines)[max(0, len(story.lines) - (story.told - self._told)) :]:
            print(f"{_clock(line.at)}  {printable(line.text)}", flush=True)
        self._told = story.told
        if story.now >= self._status_at:
            self._status_at = int(story.now) + STATUS_EVERY_S
            print(
                f"{_clock(story.now)}    taken {story.taken:<4} backlog {story.waiting:<4} "
                f"at the cloud {story.delivered:<4} uplink {story.uplink}",
                flush=True,
            )


def screen(story: Story, width: int, height: int) -> RenderableType:
    width = min(width, WIDEST)
    log_rows = min(8, max(2, height - FIXED_ROWS - len(story.sensors)))
    lines = [_line(line) for line in list(story.lines)[-log_rows:]]
    addresses = Text.assemble(
        ("Dashboard ", "dim"),
        (str(story.dashboard), f"bold cyan link {story.dashboard}"),
        ("   Broker ", "dim"),
        str(story.broker),
        no_wrap=True,
    )
    padding = [Text()] * (log_rows - len(lines))
    blank = Text()
    parts: list[RenderableType] = [
        addresses,
        blank,
        _path(story),
        blank,
        _backlog(story, width - 4),
        blank,
        _sensors(story),
        blank,
    ]
    title = Text("Wakepost demo", "bold default")
    panel = Panel(
        Group(*parts, *lines, *padding), box.ROUNDED, title=title, width=width, border_style="bright_black"
    )
    return Group(panel, Text(f"  {_clock(story.now)}  Ctrl-C stops it ", "dim"))


def _path(story: Story) -> Table:
    arrow, word, style = UPLINKS[story.uplink]
    waiting = Text(f"{story.waiting:,} waiting", "bold yellow" if story.waiting > IN_PASSING else "")
    path = Table.grid(expand=True)
    for ratio in 3, 2, 3, 2, 3:
        path.add_column(justify="center", ratio=ratio, no_wrap=True)
    path.add_row(
        Text(f"{len(story.sensors)} sensors", "bold"),
        Text(UPLINKS["up"][0], "green"),
        Text("Gateway", "bold"),
        Text(arrow, style),
        Text("Cloud", "bold"),
    )
    path.add_row(
        f"{story.taken:,} readings",
        Text("MQTT 5", "dim"),
        waiting,
        Text(word, style),
        f"{story.delivered:,} arrived",
    )
    return path


def _backlog(story: Story, width: int) -> Text:
    label = "backlog "
    counts = list(story.backlog)[-max(1, width - len(label)) :]
    top = max(20, *counts, 0)
    text = Text.assemble((label, "dim"), no_wrap=True)
    for count in counts:
        text.append(
            BARS[round(count / top * (len(BARS) - 1))], "yellow" if count > IN_PASSING else "bright_black"
        )
    return text


def _sensors(story: Story) -> Table:
    table = Table(box=None, pad_edge=False, expand=True, header_style="dim")
    table.add_column("as the cloud sees it", no_wrap=True, width=20)
    table.add_column("", no_wrap=True, ratio=1)
    table.add_column("heard", justify="right", no_wrap=True, width=9)
    for name, sensor in story.sensors.items():
        age_s = None if sensor.heard_at is None else story.now - sensor.heard_at
        stale = age_s is None or age_s > STALE_S
        table.add_row(
            Text.assemble(("● ", "red" if sensor.alarm else "bright_black" if stale else "green"), name),
            Text(_values(sensor), "bold red" if sensor.alarm else "dim" if stale else ""),
            Text("" if age_s is None else f"{age_s:.0f} s ago", "yellow" if stale else "dim"),
        )
    return table


def _values(sensor: Sensor) -> str:
    units = sensor.state.get("sensors")
    units = units if isinstance(units, dict) else {}
    values = sorted(sensor.values.items(), reverse=True)
    cells = [f"{field:>11} {value:5.1f} {units.get(field, '')!s:<2}" for field, value in values]
    return printable(" ".join(cells))


def _line(line: Line) -> Text:
    return Text.assemble(
        (f"{_clock(line.at)}  ", "dim"),
        (printable(line.text), TONES[line.tone]),
        no_wrap=True,
        overflow="ellipsis",
    )


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
