"""The ESP32 as a `Board`, and the two functions that `main.py` calls. No update replaces it, so they must stay."""

# ruff: noqa: E402
import time

_BOOTED_MS: "Any" = time.ticks_ms()  # before the rest is loaded

import machine

from wakepost_node import const
from wakepost_node.cycle import wake
from wakepost_node.hw.blocking import run_to_end
from wakepost_node.hw.host import Host
from wakepost_node.hw.pins import Pins

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_EPOCH_MS = 946684800000 if time.gmtime(0)[0] == 2000 else 0


class Esp32(Host):
    def __init__(self, feed_watchdog: "Callable[[], None]", on_trial: bool) -> None:
        super().__init__("/", machine.reset_cause() == machine.DEEPSLEEP_RESET, on_trial)
        self.pins = Pins()
        self._rtc: Any = machine.RTC()
        # Only the one in use is imported, to spare the heap.
        if self.settings.cellular:
            from wakepost_node.hw.radio.cellular import Cellular

            self.link = Cellular(self.settings, "/")
        elif self.settings.wifi:
            from wakepost_node.hw.radio.wifi import Wifi

            self.link = Wifi(self.settings, "/")
        else:
            raise ValueError("the settings have neither 'wifi' nor 'cellular'")
        # The link feeds the watchdog, since its waits all have deadlines. A user's code that hangs is still reset.
        self.link.feed = feed_watchdog

    def startup_ticks(self) -> tuple[int, int, int]:
        return 0, _BOOTED_MS, self.loaded_ms

    def time_ms(self) -> int:
        return time.time_ns() // 1000000 + _EPOCH_MS

    def set_time_ms(self, unix_ms: int) -> None:
        seconds, ms = divmod(unix_ms - _EPOCH_MS, 1000)
        year, month, day, hour, minute, second, weekday = time.gmtime(seconds)[:7]
        self._rtc.datetime((year, month, day, weekday, hour, minute, second, ms * 1000))

    def read_memory(self) -> bytes:
        return bytes(self._rtc.memory())

    def write_memory(self, data: bytes) -> None:
        self._rtc.memory(data)

    def note(self, event: str, detail: object) -> None:
        print("wakepost:", event, detail)
        if event == "command":  # each command gets the full watchdog timeout, however many were queued
            self.link.feed()
        led = self.settings.led
        if event == "rejected" and led:
            lit = led.get("level", 1)
            for step in range(10):
                machine.Pin(led["pin"], machine.Pin.OUT, value=lit ^ step & 1)
                time.sleep_ms(150)


def _touch(path: str) -> None:
    """Makes a file quick to open again, after writes in its folder. It costs a few bytes of flash.

    littlefs searches a folder's log of changes backwards, at a read for each, so an old file takes hundreds.
    """
    try:
        open(path, "r+b").close()
    except OSError:  # there is no such file, or flash is full
        pass


def run_wake(feed_watchdog: "Callable[[], None]", on_trial: bool) -> int:
    """Returns the milliseconds to sleep."""
    board = Esp32(feed_watchdog, on_trial)
    sleep_ms: int = run_to_end(wake(board))
    if board.flash.written:
        _touch("/data/notes")  # the one file in its folder that every wake reads
    if board.used_disk:
        for path in (board.settings.ca, "update/settings", "update/bundle"):
            if path and path.startswith("update/"):
                _touch("/" + path)
    board.pins.sleep()
    return sleep_ms


def stop_for_developer() -> None:
    """After Ctrl-C. From here on `wakepost.json` has the settings in force, and may be edited."""
    from wakepost_node.recovery import prepare_for_repl
    from wakepost_node.update.files import SETTINGS, UPDATED_SETTINGS

    board = Esp32(lambda: None, False)
    board.disk().rename(UPDATED_SETTINGS, SETTINGS)
    prepare_for_repl(board)
