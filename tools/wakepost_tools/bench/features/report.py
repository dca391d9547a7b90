"""Runs the chosen trials, and prints each one's figures at both sizes."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_gateway import COMPILED
from wakepost_gateway.errors import UserError
from wakepost_tools.bench.features import fleets, maintaining, operating
from wakepost_tools.bench.features.site import Context, Figure, Figures
from wakepost_tools.bench.servers import scratch_in

if TYPE_CHECKING:
    from playwright.sync_api import Browser

# Each trial's docstring gives its usual size, and is printed as its heading.
TRIALS: dict[str, Callable[[Context], Figures]] = {
    "fleet": fleets.fleet,
    "history": operating.readings,
    "alarms": operating.alarms,
    "retained": operating.retained,
    "import": maintaining.importing,
    "rules": maintaining.rules,
    "store": maintaining.store,
    "idle": operating.idle,
    "help": maintaining.helping,
}
OF_ONE_SIZE = {"idle", "help"}
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
ROW = "{:<56} {:>8} {:>6} {:>11} {:>6}"


def run(names: Sequence[str], scale: float, folder: Path) -> None:
    if unknown := [name for name in names if name not in TRIALS]:
        raise UserError(f"There is no trial called {unknown[0]!r}. Choose from: {', '.join(TRIALS)}.")
    click.echo(
        f"Wakepost is {'compiled' if COMPILED else 'interpreted'}. Times are in milliseconds. "
        "A wait is another device's longest for a PUBACK."
    )
    with _chromium() as browser:
        click.secho("\n" + ROW.format("", "usual", "wait", "ten times", "wait"), bold=True)
        for name in names or TRIALS:
            click.secho(f"{name}: {TRIALS[name].__doc__}", bold=True)
            runs = []
            for times in (1,) if name in OF_ONE_SIZE else (1, 10):
                with scratch_in(folder) as scratch:
                    runs.append(list(TRIALS[name](Context(scratch, scale * times, browser))))
            for figures in zip(*runs, strict=True):
                cells = [cell for figure in figures for cell in _cells(figure)]
                click.echo(ROW.format(f"  {figures[0].label}", *cells, "", "").rstrip())


def _cells(figure: Figure) -> tuple[str, str]:
    return f"{figure.value:,.0f}", "" if figure.wait_ms is None else f"{figure.wait_ms:,.0f}"


@contextmanager
def _chromium() -> Iterator["Browser | None"]:
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        click.echo("Pages are left out. To time them, install the Python package playwright, and Chromium.")
        yield None
        return
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
            )
        except Error:
            raise UserError("Install Chromium, or run `playwright install chromium`.") from None
        with closing(browser):
            yield browser
