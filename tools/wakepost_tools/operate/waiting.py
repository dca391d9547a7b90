"""`--wait`: polls the gateway, across its restarts, and shows progress."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from wakepost_tools.api import NoAnswer
from wakepost_tools.operate.output import print_line
from wakepost_tools.prompts import has_terminal

PATIENCE_S = 3600  # How long `--wait` waits for a gateway that has stopped.
MIN_PAUSE_S = 0.1
MAX_PAUSE_S = 1.0
# The pause is at least this many times what a poll took, so a large fleet is polled less often.
PAUSE_FACTOR = 10

T = TypeVar("T")


def poll(fetch: Callable[[], T], patience_s: float) -> Iterator[T]:
    """Yields what `fetch` returns, again and again. If the gateway stops, it waits `patience_s` for it.

    What was sent survives a restart, so an error here would lead the user to send it twice.
    """
    started, deadline = time.monotonic(), None
    while True:
        asked = time.monotonic()
        try:
            result = fetch()
        except NoAnswer:
            if deadline is None:
                print_line(
                    "The gateway has stopped. Nothing that was sent is lost. Waiting for it to start.",
                    to_stderr=True,
                )
                deadline = asked + patience_s
            if asked > deadline:
                raise
            time.sleep(MIN_PAUSE_S)
            continue
        deadline, took_s = None, time.monotonic() - asked
        yield result
        time.sleep(max(MIN_PAUSE_S if asked - started < 10 else MAX_PAUSE_S, PAUSE_FACTOR * took_s))


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the amount done and a caption. Without a terminal, each new caption is printed."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), disable=not has_terminal()) as bar:
        task = bar.add_task("", total=total)

        def show(done: float, caption: str) -> None:
            if bar.disable and caption != bar.tasks[0].description:
                print_line(caption, to_stderr=True)
            bar.update(task, completed=done, description=caption)

        yield show
