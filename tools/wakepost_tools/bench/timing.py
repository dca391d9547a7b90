"""Times an action, such as a `wakepost` command."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from wakepost_gateway.errors import UserError


def run_command(folder: Path, *words: str) -> None:
    command = [sys.executable, "-m", "wakepost_tools", *words]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise UserError(f"`wakepost {' '.join(words)}` failed: {done.stderr}")


def milliseconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - started)
