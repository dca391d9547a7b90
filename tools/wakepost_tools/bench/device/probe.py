"""Runs on MicroPython, and prints one measurement as JSON: `probe.py MEASUREMENT ARGUMENT...`."""

import io
import json
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

gc: "Any" = __import__("gc")
socket: "Any" = __import__("socket")

TOPIC = b"acme/izmir/greenhouse-north-07/telemetry"
READING = b'{"seq":11340,"time":1798848002,"t":21.0}'
PUBLISH_COUNT = 20

_GET_FILENO = 10


class CountingSocketModule:
    """Replaces the `socket` module, and counts traffic. Each change from writing to reading is one round trip."""

    def __init__(self) -> None:
        self.counts = {"round_trips": 0, "writes": 0, "bytes_up": 0}
        self.writing = False
        modules: Any = sys.modules
        modules["socket"] = modules["usocket"] = self

    def __getattr__(self, name: str) -> "Any":
        return (lambda: CountingSocket(self)) if name == "socket" else getattr(socket, name)


class CountingSocket(io.IOBase):
    """A socket that adds its traffic to the counts."""

    def __init__(self, counter: CountingSocketModule) -> None:
        self._counter = counter
        self._socket = socket.socket()

    def __getattr__(self, name: str) -> "Any":
        if name.startswith("read"):
            self._counter.counts["round_trips"] += self._counter.writing
            self._counter.writing = False
        return getattr(self._socket, name)

    def write(self, *arguments: "Any") -> "Any":
        count = self._socket.write(*arguments)
        self._counter.counts["writes"] += 1
        self._counter.counts["bytes_up"] += count or 0
        self._counter.writing = True
        return count

    def ioctl(self, request: int, argument: int) -> int:
        return int(self._socket.fileno()) if request == _GET_FILENO else -1


class FirmwareClient:
    """The client as the firmware drives it, over the firmware's socket."""

    def __init__(self, port: int) -> None:
        from wakepost_node.mqtt.client import Client

        self._tcp = __import__("wakepost_node.hw.tcp", None, None, ["Tcp"]).Tcp()
        self._tcp.dial("127.0.0.1", port, 5000)
        self._client = Client(b"d7", self._tcp.ticks_ms)
        self._client.connect(True)
        self.publish(0)

    def publish(self, count: int) -> None:
        for _ in range(count):
            self._client.publish(TOPIC, READING, 1)
        coroutine: Any = self._finish()
        for _ in coroutine:  # on MicroPython a coroutine is a generator
            pass

    def disconnect(self) -> None:
        self._client.disconnect()
        coroutine: Any = self._client.flush(self._tcp)
        for _ in coroutine:
            pass

    async def _finish(self) -> None:
        await self._client.flush(self._tcp)
        # Wait as for a radio's round trip. Otherwise the number of reads would depend on loopback timing.
        time.sleep(0.1)
        while not self._client.idle():
            await self._client.poll(self._tcp, 5000)


class BlockingClient:
    """umqtt.simple, or our `MQTTClient` used in just the same way."""

    def __init__(self, port: int, module: str) -> None:
        self._client = __import__(module, None, None, ["MQTTClient"]).MQTTClient(b"d7", "127.0.0.1", port)
        self._client.connect()

    def publish(self, count: int) -> None:
        for _ in range(count):
            self._client.publish(TOPIC, READING, False, 1)

    def disconnect(self) -> None:
        self._client.disconnect()


def connected(module: str, port: str) -> "FirmwareClient | BlockingClient":
    return BlockingClient(int(port), module) if module.endswith("simple") else FirmwareClient(int(port))


def traffic(module: str, port: str, count: str) -> object:
    """The socket counts for connecting, publishing `count` readings at QoS 1, and disconnecting."""
    counter = CountingSocketModule()
    client = connected(module, port)
    client.publish(int(count))
    client.disconnect()
    return counter.counts


def allocated(module: str, port: str) -> object:
    """The bytes of heap allocated for each publish."""
    client = connected(module, port)
    gc.collect()
    gc.disable()
    before = gc.mem_alloc()
    client.publish(PUBLISH_COUNT)
    return (gc.mem_alloc() - before) // PUBLISH_COUNT


def gather(folder: str, count: str) -> object:
    """Takes readings with the radio off, as in an outage."""
    from wakepost_node.device import Device
    from wakepost_node.hw.blocking import run_to_end

    device = Device(_board(folder))
    for _ in range(int(count)):
        run_to_end(device.sampler.sample())
    return device.store.telemetry.count()


def wake(folder: str) -> object:
    """Runs one wake of the whole firmware, at the time of its next report."""
    counter = CountingSocketModule()
    from wakepost_node import cycle
    from wakepost_node.device import Device
    from wakepost_node.hw.blocking import run_to_end

    board = _board(folder, 900000)
    run_to_end(cycle.wake(board))
    device = Device(board)
    return dict(counter.counts, left=device.store.telemetry.count(), failures=device.store.rtc.failures)


def _board(folder: str, skip_ms: int = 0) -> "Any":
    board = __import__("wakepost_node.hw.unix.board", None, None, ["Unix"]).Unix(folder, skip_ms)
    board.note = lambda event, detail: None
    return board


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
