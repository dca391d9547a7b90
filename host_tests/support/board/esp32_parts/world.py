"""The state that the stand-ins share. It comes in on standard input, and leaves at the end of the output."""

import json
import sys
import time

import ffi

state = json.load(sys.stdin)
state.update(events=[], wake_on={})

_exit = ffi.open(None).func("v", "_exit", "i")
_started_ms = time.ticks_ms()
skipped_ms = 0
watchdog_at_ms = None


def record(*event):
    state["events"].append(event)


def uptime_ms():
    """Also fires the watchdog, or raises Ctrl-C, once its time has come."""
    now_ms = time.ticks_ms() - _started_ms + skipped_ms
    if watchdog_at_ms is not None and now_ms > watchdog_at_ms:
        end("watchdog", reset_cause=3)
    if now_ms >= (state.get("interrupt_at_ms") or 1 << 60):
        state["interrupt_at_ms"] = None
        raise KeyboardInterrupt
    return now_ms


def end(how, reset_cause, sleep_ms=0):
    """As abrupt as on a board: no `finally` runs."""
    awake_ms = time.ticks_ms() - _started_ms + skipped_ms
    state["clock_ms"] += awake_ms
    state["elapsed_ms"] = state.get("elapsed_ms", 0) + awake_ms + sleep_ms  # at the next boot
    state.update(ended=how, reset_cause=reset_cause, sleep_ms=sleep_ms, awake_ms=awake_ms)
    state["wake_reason"] = 4 if sleep_ms else 0
    print("\0" + json.dumps(state))
    _exit(0)
