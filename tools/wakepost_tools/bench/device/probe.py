"""Runs on MicroPython, and prints one measurement as JSON: `probe.py MEASUREMENT ARGUMENT...`."""

import io
import json
import select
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

_POLL, _GET_FILENO = 3, 10  # requests to a stream's `ioctl`


class CountingSocketModule:
    """Replaces the `socket` module, and records the traffic of the last socket that it made."""

    def __init__(self) -> None:
        modules: Any = sys.modules
        modules["socket"] = modules["usocket"] = self

    def __getattr__(self, name: str) -> "Any":
        return getattr(socket, name)

    def socket(self) -> "CountingSocket":
        self._last = CountingSocket()
        return self._last

    def totals(self) -> "dict[str, Any]":
        return self._last.totals()


class CountingSocket(io.IOBase):
    """Each change from writing to reading is one round trip. `totals` closes it, after the server has."""

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._writes = self._bytes_up = 0
        self._writing = False
        self._replies: list[bytes] = []  # what was read in each round trip

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._socket, name)

    def write(self, *arguments: "Any") -> "Any":
        count = self._socket.write(*arguments)
        self._writes += 1
        self._bytes_up += count or 0
        self._writing = True
        return count

    def read(self, size: int = -1) -> "Any":
        data = self._socket.read(size)
        self._record(data or b"")
        return data

    def readinto(self, buffer: memoryview) -> "Any":
        count = self._socket.readinto(buffer)
        self._record(bytes(buffer[: count or 0]))
        return count

    def close(self) -> None:
        pass

    def ioctl(self, request: int, argument: int) -> int:
        if request == _POLL:  # from a TLS socket that wraps this one
            poller: Any = select.poll()
            poller.register(self._socket, argument)
            return sum(ready[1] for ready in poller.poll(0))
        return int(self._socket.fileno()) if request == _GET_FILENO else 0

    def totals(self) -> "dict[str, Any]":
        self._socket.settimeout(5)
        unread = self._socket.read()  # it crosses the link, even if the client does not wait for it
        self._socket.close()
        return {
            "writes": self._writes,
            "bytes_up": self._bytes_up,
            "bytes_down": sum(map(len, self._replies)) + len(unread),
            "replies": [reply.hex() for reply in self._replies],
        }

    def _record(self, data: bytes) -> None:
        if self._writing:
            self._replies.append(b"")
            self._writing = False
        self._replies[-1] += data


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
    return counter.totals()


def allocated(module: str, port: str) -> object:
    """The bytes of heap allocated for each publish."""
    client = connected(module, port)
    gc.collect()
    gc.disable()
    before = gc.mem_alloc()
    client.publish(PUBLISH_COUNT)
    return (gc.mem_alloc() - before) // PUBLISH_COUNT


def allocated_with_asyncio(port: str) -> object:
    """The same through `wakepost_node.aio`, with all that asyncio allocates meanwhile."""
    asyncio: Any = __import__("asyncio")
    client = __import__("wakepost_node.aio", None, None, ["MQTTClient"]).MQTTClient(
        b"d7", "127.0.0.1", int(port)
    )

    async def measure() -> int:
        await client.connect()
        gc.collect()
        gc.disable()
        before = gc.mem_alloc()
        for _ in range(PUBLISH_COUNT):
            await client.publish(TOPIC, READING, False, 1)
        return int(gc.mem_alloc() - before) // PUBLISH_COUNT

    return asyncio.run(measure())


def gather(folder: str, count: str, with_state: str = "") -> object:
    """Stores readings, as in an outage. After a long one, the daily `state` message is due too."""
    from wakepost_node.storage.rtc_state import PENDING_STATE
    from wakepost_node.storage.store import Store

    store = Store(_board(folder))
    for _ in range(int(count)):
        store.add(store.telemetry, {"temperature": "21.37", "humidity": "48.21"})
    if with_state:
        store.rtc.mark_pending(PENDING_STATE)
    store.rtc.save()
    return store.telemetry.count()


def wake(folder: str) -> object:
    """Runs one wake of the whole firmware, at the time of its next report."""
    counter = CountingSocketModule()
    from wakepost_node import cycle
    from wakepost_node.device import Device
    from wakepost_node.hw.blocking import run_to_end

    board = _board(folder, 900000)
    run_to_end(cycle.wake(board))
    device = Device(board)
    return dict(counter.totals(), left=device.store.telemetry.count(), failures=device.store.rtc.failures)


def _board(folder: str, skip_ms: int = 0) -> "Any":
    board = __import__("wakepost_node.hw.unix.board", None, None, ["Unix"]).Unix(folder, skip_ms)
    board.note = lambda event, detail: None
    return board


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
