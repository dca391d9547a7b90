"""Unix MicroPython as a `Board`."""

import json
import struct
import time

from wakepost_node import const
from wakepost_node.cycle import wake
from wakepost_node.hw.blocking import run_to_end
from wakepost_node.hw.host import Folder, Host
from wakepost_node.hw.link import Link

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any


class NoPins:
    """Stands in for `Pins`: any use of it fails as a missing sensor would."""

    def __getattr__(self, name: str) -> "Any":
        raise OSError("this host has no pins")


class Unix(Host):
    """A `Board` whose flash, RTC memory and clock offset are files in one folder."""

    def __init__(self, folder: str, skip_ms: int = 0, on_trial: bool = False) -> None:
        self._folder = Folder(folder)
        rtc = self._folder.read("rtc") or bytes(8)
        super().__init__(folder + "/", len(rtc) > 8, on_trial)
        self.link = Link(self.settings, folder + "/")
        self.pins: Any = NoPins()
        self._offset_ms: int = struct.unpack_from(">q", rtc)[0] + skip_ms
        self._memory = rtc[8:]

    def time_ms(self) -> int:
        return time.time_ns() // 1000000 + self._offset_ms

    def set_time_ms(self, unix_ms: int) -> None:
        self._offset_ms += unix_ms - self.time_ms()

    def read_memory(self) -> bytes:
        return self._memory

    def write_memory(self, data: bytes) -> None:
        self._memory = data
        self._folder.write("rtc", struct.pack(">q", self._offset_ms) + data)

    def note(self, event: str, detail: object) -> None:
        if event != "offset":  # only the simulator needs that one
            print(json.dumps([event, detail.hex() if isinstance(detail, bytes) else detail]))


def run_wake(folder: str, skip_ms: int, on_trial: bool) -> int:
    """Returns the milliseconds to sleep."""
    sleep_ms: int = run_to_end(wake(Unix(folder, skip_ms, on_trial)))
    return sleep_ms
