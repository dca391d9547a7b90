"""Runs on MicroPython, and prints one measurement as JSON: `probe.py MEASUREMENT ARGUMENT...`."""

import io
import json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

gc: "Any" = __import__("gc")
socket: "Any" = __import__("socket")

TOPIC = b"acme/izmir/greenhouse-north-07/telemetry"
READING = b'{"seq":11340,"time":1798848002,"t":21.0}'
RUN = 20

_GET_FILENO = 10


class Tally:
    """Takes the place of the `socket` module. A round trip is a turn from writing to reading."""

    def __init__(self) -> None:
        self.counts = {"round_trips": 0, "writes": 0, "bytes_up": 0}
        self.writing = False
        modules: Any = sys.modules
        modules["socket"] = modules["usocket"] = self

    def __getattr__(self, name: str) -> "Any":
        return (lambda: Counted(self)) if name == "socket" else getattr(socket, name)


class Counted(io.IOBase):
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._socket = socket.socket()

    def __getattr__(self, name: str) -> "Any":
        if name.startswith("read"):
            self._tally.counts["round_trips"] += self._tally.writing
            self._tally.writing = False
        return getattr(self._socket, name)

    def write(self, *arguments: "Any") -> "Any":
        count = self._socket.write(*arguments)
        self._tally.counts["writes"] += 1
        self._tally.counts["bytes_up"] += count or 0
        self._tally.writing = True
        return count

    def ioctl(self, request: int, argument: int) -> int:
        return int(self._socket.fileno()) if request == _GET_FILENO else -1


def connected(module: str, port: str) -> "Any":
    client = __import__(module, None, None, ["MQTTClient"]).MQTTClient(b"d7", "127.0.0.1", int(port))
    client.connect()
    return client


def publish(module: str, client: "Any", count: int, batched: bool = True) -> None:
    if batched and module != "umqtt.simple":
        for _ in range(count):
            client.publish(TOPIC, READING, False, 1, None, False)
        client.wait()
    else:
        for _ in range(count):
            client.publish(TOPIC, READING, False, 1)


def traffic(module: str, port: str, count: str) -> object:
    """Connect, publish at QoS 1, and leave."""
    tally = Tally()
    client = connected(module, port)
    publish(module, client, int(count))
    client.disconnect()
    return tally.counts


def heap(module: str, port: str) -> object:
    gc.collect()
    before = gc.mem_alloc()
    client = connected(module, port)
    gc.collect()
    found = {"connected": gc.mem_alloc() - before}
    for name, batched in (("publish", True), ("lone_publish", False)):
        gc.collect()
        gc.disable()
        before = gc.mem_alloc()
        publish(module, client, RUN, batched)
        found[name] = (gc.mem_alloc() - before) // RUN
        gc.enable()
    return found


def gather(folder: str, count: str) -> object:
    """Takes readings with the radio off, as in an outage."""
    from wakepost_node.device import Device
    from wakepost_node.hw.blocking import run_to_end

    device = Device(_board(folder))
    for _ in range(int(count)):
        run_to_end(device.sample())
    return device.telemetry.count()


def wake(folder: str) -> object:
    """The whole firmware, at the time of its next report."""
    tally = Tally()
    gc.threshold(16384)  # as the firmware's own entry points do
    from wakepost_node import cycle
    from wakepost_node.device import Device
    from wakepost_node.hw.blocking import run_to_end

    board = _board(folder, 900000)
    run_to_end(cycle.wake(board))
    device = Device(board)
    return dict(tally.counts, left=device.telemetry.count(), failures=device.memory.failures)


def _board(folder: str, skip_ms: int = 0) -> "Any":
    board = __import__("wakepost_node.hw.unix", None, None, ["Unix"]).Unix(folder, skip_ms)
    board.note = lambda event, detail: None
    return board


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
