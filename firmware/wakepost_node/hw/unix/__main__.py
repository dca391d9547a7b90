"""Runs the firmware in the folder's bundle if it has one, and otherwise the firmware on `MICROPYPATH`."""

import gc
import json
import os
import sys


def wake(folder: str, skip_ms: int, on_trial: bool = False) -> int:
    from wakepost_node.hw.unix.board import run_wake

    return run_wake(folder, skip_ms, on_trial)


def boot(folder: str, skip_ms: int) -> int:
    """As a board does it, with the folder's own `main.py`."""
    sys.modules.clear()
    sys.path[:] = [folder]
    loader = __import__("main")
    failure = None
    try:
        loader.mount(folder + "/")
        sleep_ms = wake(folder, skip_ms, loader.on_trial)
    except (Exception, SystemExit) as error:
        print(json.dumps(["error", repr(error)]))
        sleep_ms, failure = loader.SLEEP_AFTER_ERROR_MS, error
    return int(loader.finish(folder + "/", sleep_ms, failure))


gc.threshold(8192)  # as in `main.py`
run = boot if "update" in os.listdir(sys.argv[1]) else wake
print('["sleep", %d]' % run(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 0))
