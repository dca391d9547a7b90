"""What the firmware needs from its host: an ESP32, unix MicroPython or the simulator.

Only type checkers and CPython import this module, so it is not copied to a board.

On real hosts the `async` methods block, and one `send(None)` runs a whole wake. In the simulator
they yield to a scheduler. The firmware catches `Exception` only, so a simulated power cut is a
`BaseException` raised from any method, or a dropped coroutine.
"""

from collections.abc import Iterable
from typing import Any, Protocol

from wakepost_node.mqtt.stream import Stream
from wakepost_node.settings import Settings


class Link(Stream, Protocol):
    """The radio, and one connection at a time to the broker that the settings name."""

    hint: bytes
    """Up to 64 bytes, such as the broker's address, that speed up the next wake. They are kept in RTC memory."""

    radio_hint: bytes
    """The radio's part of `hint`. On Wi-Fi, its first byte is the index of the network that last worked."""

    uses_psk: bool
    """Whether the connection uses the pre-shared key. A `write` that finds the key refused clears this, and raises."""

    async def join(self, timeout_ms: int) -> None:
        """Powers the radio and joins the network."""

    async def open(self, timeout_ms: int) -> None:
        """Connects to the broker, with TLS if the settings ask for it."""

    def close(self) -> None:
        """Ends the connection, if there is one. What was written is still delivered."""

    async def leave(self) -> None:
        """Powers the radio down. It is called after every `join`, even one that failed."""

    async def network_time_ms(self, timeout_ms: int) -> int:
        """Unix time from the NTP server of the settings. Not called if they name none."""

    def signal_dbm(self) -> int | None: ...


class Flash(Protocol):
    """A folder of files. A power cut leaves a file's old or new content, or a new file empty."""

    def read(self, name: str, start: int = 0, size: int = 65536) -> bytes:
        """Up to `size` bytes from `start`. A missing file reads as empty."""

    def write(self, name: str, data: bytes) -> None: ...

    def append(self, name: str, data: bytes) -> None: ...

    def remove(self, name: str) -> None: ...

    def names(self) -> Iterable[str]: ...


class Disk(Protocol):
    """The whole file system, by paths from its root, for updates. `update.files.UpdateFiles` is most of one."""

    def open(self, path: str, mode: str = "rb") -> Any: ...

    def rename(self, source: str, target: str) -> None: ...

    def remove(self, path: str) -> None:
        """Does nothing if there is no such file."""

    def load(self, path: str) -> dict[str, Any]: ...

    def load_settings(self) -> dict[str, Any]: ...

    def save(self, path: str, document: dict[str, Any]) -> None: ...

    def decompress(self, file: Any) -> Any:
        """A stream that reads an open file in zlib's format."""

    def platform(self) -> dict[str, Any]:
        """The `machine`, the versions of its `micropython` and `bytecode`, and the bytes of its `flash`."""


class Pins(Protocol):
    """The pins and buses that drivers use. A pull is "up", "down" or None."""

    def read(self, pin: int, pull: str | None) -> int: ...

    def write(self, pin: int, level: int) -> None:
        """Drives a pin, and holds it there through sleep."""

    def watch(self, pin: int, pull: str | None) -> tuple[int, int]:
        """The level, and how often it changed since the last call, counting a change that woke the board.

        Sleep ends early when the pin leaves the level that was last returned.
        """

    def read_uv(self, pin: int) -> int:
        """Microvolts at an analogue input."""

    def i2c(self, sda: int, scl: int) -> Any:
        """A bus with the methods of `machine.I2C`."""

    def dht22(self, pin: int) -> Any:
        """A `dht.DHT22`."""

    def ds18x20(self, pin: int) -> Any:
        """A `ds18x20.DS18X20`."""


class Board(Protocol):
    """The host as a whole. Users' sensors and commands are given this too."""

    @property
    def settings(self) -> Settings:
        """Never changed by the firmware, so one object can serve every wake."""

    @property
    def link(self) -> Link: ...

    @property
    def flash(self) -> Flash: ...

    @property
    def pins(self) -> Pins: ...

    @property
    def on_trial(self) -> bool:
        """Whether the code and settings are those of an update that was not yet confirmed at this boot."""

    def build(self) -> str | None:
        """Names the bundle that is running, if the firmware is in one."""

    def disk(self) -> Disk: ...

    def ticks_ms(self) -> int:
        """A clock for deadlines. It may start from any value, and neither wraps nor steps during a wake."""

    def startup_ticks(self) -> tuple[int, int, int]:
        """`ticks_ms` at the reset, at the firmware's first line, and when the code of every wake had been loaded."""

    def time_ms(self) -> int:
        """Unix time by the board's clock, which runs through sleep and says 2000 after power-on."""

    def set_time_ms(self, unix_ms: int) -> None: ...

    async def sleep_ms(self, duration_ms: int) -> None:
        """Waits while awake, as for a sensor's conversion."""

    def read_memory(self) -> bytes:
        """RTC memory: up to 2,048 bytes that survive sleep and reset, and are empty after power-on."""

    def write_memory(self, data: bytes) -> None: ...

    def random(self, below: int) -> int: ...

    def load(self, name: str) -> Any:
        """The module of a driver or of a user's file: the user's `<name>.py`, else `drivers/<name>.py`.

        A sensor has `UNITS = {field: unit}` and `async def read(board, options) -> {field: value}`.
        A command has `async def run(board, request) -> result`.
        """

    def unload_overlays(self) -> None:
        """Frees the heap of code that the wake has probably finished with. It loads again if it is called."""

    def note(self, event: str, detail: object) -> None:
        """Logs an event, for the serial port, the LED or the simulator.

        | event                     | detail                                                   |
        |---------------------------|----------------------------------------------------------|
        | telemetry, alarm, count   | the counter's `seq` of a message just made               |
        | offset                    | (after, offset): see `storage.seq_offsets`               |
        | dropped                   | (type, first `seq`, last `seq`) dropped by an overflow   |
        | command                   | correlation data (or None) of a command about to run     |
        | rejected                  | the reason code with which the broker refused this device|
        | error                     | a line of text                                           |
        """
