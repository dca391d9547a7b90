"""Runs on MicroPython: one wake of the firmware, over a board that lives in the simulator's process.

Each call on the board is a line on standard output, and its answer a line on standard input, both as Python
literals. With the argument `sockets`, the connection to the broker is this process's own.
"""

import sys

from wakepost_node.cycle import wake
from wakepost_node.hw.blocking import run_to_end
from wakepost_node.hw.link import Link
from wakepost_node.settings import Settings
from wakepost_tools.sim.scenario.driver import SimulatedDriver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CALL_MARKER = "\x1e"  # Starts a call. Any other output was printed by the user's own files.
ASYNC_METHODS = ("sleep_ms", "join", "open", "write", "leave", "network_time_ms")


def call(path: str, *arguments: object) -> "Any":
    print(
        CALL_MARKER
        + repr((path, tuple([bytes(each) if isinstance(each, memoryview) else each for each in arguments])))
    )
    error, value = eval(sys.stdin.readline())
    if error:
        raise (OSError if error == "OSError" else ValueError)(*value)
    return value


class Proxy:
    """Forwards every method call to the object at `prefix` on the simulator's board."""

    def __init__(self, prefix: str, async_methods: tuple[str, ...] = ()) -> None:
        self._prefix = prefix
        self._async_methods = async_methods

    def __getattr__(self, name: str) -> "Any":
        async def wait(*arguments: object) -> "Any":
            return call(self._prefix + name, *arguments)

        return (
            wait if name in self._async_methods else lambda *arguments: call(self._prefix + name, *arguments)
        )


class ProxyLink(Proxy):
    hint = b""
    uses_psk = False

    @property
    def radio_hint(self) -> "Any":
        return call("radio_hint")

    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int:
        data = call("receive", len(buffer), timeout_ms)
        buffer[: len(data)] = data
        return len(data)


class SocketLink(Link):
    """The firmware's real sockets and TLS. It copies the traffic to the simulator, which traces and checks it."""

    async def open(self, timeout_ms: int) -> None:
        await super().open(timeout_ms)
        call("link.opened")

    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None:
        call("link.sending", data)
        await super().write(data, timeout_ms)

    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int:
        count = await super().readinto(buffer, timeout_ms)
        call("link.received", buffer[:count])
        return count

    async def network_time_ms(self, timeout_ms: int) -> int:
        return int(call("link.network_time_ms", timeout_ms))

    def signal_dbm(self) -> int | None:
        return int(call("link.signal_dbm"))


class Board(Proxy):
    def __init__(self, sockets: bool) -> None:
        super().__init__("", ASYNC_METHODS)
        values, self.on_trial, self._simulated_drivers, self._folders = call("begin")
        self.settings = Settings(values)
        self.flash = Proxy("flash.")
        self.pins = Proxy("pins.")
        self.link = SocketLink(self.settings, "") if sockets else ProxyLink("link.", ASYNC_METHODS)

    def unload_overlays(self) -> None:
        pass

    def disk(self) -> "Any":
        from wakepost_tools.sim.device.disk import Disk

        return Disk(Proxy("program."))

    def load(self, name: str) -> "Any":
        call("load", name)
        if name in self._simulated_drivers:
            return SimulatedDriver(*self._simulated_drivers[name])
        if name not in self._folders:
            return __import__("wakepost_node.drivers." + name, None, None, [name])
        sys.path.insert(0, self._folders[name])
        return __import__(name)


if __name__ == "__main__":
    board: "Any" = Board("sockets" in sys.argv)
    call("end", run_to_end(wake(board)))
