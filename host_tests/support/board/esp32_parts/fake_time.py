"""`time` as on an ESP32: the epoch is 2000, and ticks wrap at 2^30.

Sleeping takes no real time. Each look at the clock counts as a millisecond, for the code that has run since the last.
"""

import time as real

import world

EPOCH_S = 946684800
_PERIOD = 1 << 30

world.state["spun_ms"] = 0


def sleep_ms(duration_ms):
    """The processor spins through up to the last 10 ms tick, which `spun_ms` adds up."""
    world.state["spun_ms"] += min(duration_ms, 10)
    world.spend(duration_ms)


def ticks_ms():
    world.spend(1)
    return (world.state["ticks_ms"] + world.awake_ms) % _PERIOD


def ticks_diff(later, earlier):
    return (later - earlier + _PERIOD // 2) % _PERIOD - _PERIOD // 2


def time():
    return time_ns() // 10**9


def time_ns():
    world.spend(1)
    return (world.state["clock_ms"] + world.awake_ms) * 1000000


def gmtime(seconds):
    return real.gmtime(seconds + EPOCH_S)[:8]
