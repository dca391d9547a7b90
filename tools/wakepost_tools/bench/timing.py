"""Runs a `wakepost` command, and times or waits for an action."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from wakepost_gateway.errors import UserError
from wakepost_tools.bench.servers import WAKEPOST

TIMEOUT_S = 300


def run_command(folder: Path, *words: str) -> None:
    environment = os.environ | {"WAKEPOST_WIFI_PASSWORD": "not a secret"}  # For `flash`.
    done = subprocess.run(
        [*WAKEPOST, *words],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise UserError(f"`wakepost {' '.join(words)}` failed: {done.stderr}")


def milliseconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - started)


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise UserError("The run does not count: something that it waited for did not happen.")
        time.sleep(0.005)
