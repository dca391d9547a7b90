"""The state that the stand-ins share. It comes in on standard input, and leaves at the end of the output.

Its clock is virtual, so that a busy computer changes nothing that the firmware sees.
"""

import json
import sys

import ffi

state = json.load(sys.stdin)
state.update(events=[], wake_on={}, boots=state.get("boots", 0) + 1)

_exit = ffi.open(None).func("v", "_exit", "i")
awake_ms = 0
watchdog_at_ms = None


def record(*event):
    state["events"].append(event)


def spend(duration_ms):
    """Moves the clock on. That may fire the watchdog, or raise Ctrl-C."""
    global awake_ms
    awake_ms += duration_ms
    if watchdog_at_ms is not None and awake_ms > watchdog_at_ms:
        end("watchdog", reset_cause=3)
    if awake_ms >= (state.get("interrupt_at_ms") or 1 << 60):
        state["interrupt_at_ms"] = None
        raise KeyboardInterrupt


def end(how, reset_cause, sleep_ms=0):
    """As abrupt as on a board: no `finally` runs."""
    state["clock_ms"] += awake_ms
    state["elapsed_ms"] = state.get("elapsed_ms", 0) + awake_ms + sleep_ms  # at the next boot
    state.update(ended=how, reset_cause=reset_cause, sleep_ms=sleep_ms, awake_ms=awake_ms)
    state["wake_reason"] = 4 if sleep_ms else 0
    print("\0" + json.dumps(state))
    _exit(0)
