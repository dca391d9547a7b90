"""The core's `Host` on a real machine: clocks, random numbers and password checks.

A Pi may boot with any date, so the wall clock is reported only once it is known to be right.
"""

import asyncio
import ctypes
import math
import os
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wakepost_gateway.net.passwords import verify_password
from wakepost_gateway.runtime.memory import UNLIMITED

SYNC_CHECK_INTERVAL_S = 1.0
TIME_ERROR = 5  # What adjtimex(2) returns while nothing has synchronised the clock.
MIN_PLAUSIBLE_UNIX_TIME = 1_798_761_600  # The start of 2027. A clock that is earlier has been reset.
RTC_TOLERANCE_S = 300
# By the controllers that /proc/self/cgroup names: none in version 2, and "memory" in version 1.
CGROUP_LIMIT_FILES = {"": ["memory.max", "memory.high"], "memory": ["memory.limit_in_bytes"]}


class System:
    def __init__(self, clock: str) -> None:
        """`clock` is the `clock` setting in wakepost.toml, which says when to trust the wall clock."""
        self.random: random.Random = random.SystemRandom()
        self.boot_id = _read("/proc/sys/kernel/random/boot_id") or self.random.randbytes(16).hex()
        self.memory_bytes = usable_memory_bytes()
        self.turn: Callable[[], None] = lambda: None  # Replaced by `Driver.turn` once the driver exists.
        self._clock_trusted = clock == "trusted" or (clock == "auto" and _hardware_clock_agrees())
        self._next_sync_check_at = 0.0 if clock == "auto" else math.inf
        self._hasher = ThreadPoolExecutor(1, "password")

    def monotonic(self) -> float:
        return time.monotonic()

    def unix_time(self) -> float | None:
        if not self._clock_trusted and time.monotonic() >= self._next_sync_check_at:
            self._clock_trusted, self._next_sync_check_at = (
                _is_synchronised(),
                time.monotonic() + SYNC_CHECK_INTERVAL_S,
            )
        return time.time() if self._clock_trusted else None

    def check_password(self, hashed: str, password: bytes, done: Callable[[bool], None]) -> None:
        def report(check: asyncio.Future[bool]) -> None:
            self.turn()
            done(not check.cancelled() and check.result())

        loop = asyncio.get_running_loop()
        loop.run_in_executor(self._hasher, verify_password, hashed, password).add_done_callback(report)

    def close(self) -> None:
        self._hasher.shutdown(cancel_futures=True)


def usable_memory_bytes(cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """The machine's memory or, if less, the lowest limit of this process's cgroup and those above it."""
    if sys.platform == "win32":
        return UNLIMITED  # Only commands run there, not the gateway.
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in _read(own).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in CGROUP_LIMIT_FILES:
            group = Path(path.lstrip("/"))
            texts = [
                _read(cgroups / controllers / folder / name)
                for folder in (group, *group.parents)
                for name in CGROUP_LIMIT_FILES[controllers]
            ]
            limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def _is_synchronised() -> bool:
    if sys.platform != "linux":
        return True  # Assume a laptop or a desktop, whose clock has a battery.
    state: int = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512))  # Zeros mean read only.
    return 0 <= state < TIME_ERROR


def _hardware_clock_agrees() -> bool:
    rtc = int(_read("/sys/class/rtc/rtc0/since_epoch") or 0)
    return rtc > MIN_PLAUSIBLE_UNIX_TIME and abs(rtc - time.time()) < RTC_TOLERANCE_S


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
