"""`time` as on an ESP32: the epoch is 2000, and ticks wrap at 2^30. Sleeping takes no real time."""

import time

import world

EPOCH_S = 946684800
_PERIOD = 1 << 30


def sleep_ms(duration_ms):
    world.skipped_ms += duration_ms
    world.uptime_ms()


def ticks_ms():
    return (world.state["ticks_ms"] + world.uptime_ms()) % _PERIOD


def ticks_diff(later, earlier):
    return (later - earlier + _PERIOD // 2) % _PERIOD - _PERIOD // 2


def time_ns():
    return (world.state["clock_ms"] + world.uptime_ms()) * 1000000


def gmtime(seconds):
    return time.gmtime(seconds + EPOCH_S)[:8]
