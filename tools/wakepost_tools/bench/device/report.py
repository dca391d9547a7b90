"""Takes the measurements of whole wakes and of the client alone, and prints them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table

from wakepost_tools.bench.device.clients import Row, measure_clients
from wakepost_tools.bench.device.interpreter import Interpreter
from wakepost_tools.bench.device.wakes import WakeRow, measure_wakes


def measure(
    part: Callable[[Interpreter, Path], Sequence[WakeRow | Row]] = measure_clients,
) -> Sequence[WakeRow | Row]:
    with TemporaryDirectory() as folder:
        return part(Interpreter(Path(folder, "lib")), Path(folder))


def run() -> None:
    wakes, clients = measure(measure_wakes), measure(measure_clients)
    _print("A routine wake, as init and flash set it up", ["umqtt.simple,\ncertificates", "with\nPSK"], wakes)
    print()
    _print("Against Mosquitto, without TLS", ["umqtt.simple"], clients)


def _print(title: str, peers: list[str], rows: Sequence[WakeRow | Row]) -> None:
    table = Table(title, box=None)
    for heading in ("Wakepost", *peers, "Target"):
        table.add_column(heading, justify="right")
    for row in rows:
        figures = ["" if figure is None else f"{figure:,}" for figure in row[1:]]
        missed = row.target is not None and row.ours > row.target
        table.add_row(row.measure, *figures, style="red" if missed else None)
    Console().print(table)
