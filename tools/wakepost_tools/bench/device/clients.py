"""Measures the MQTT client beside umqtt.simple, against Mosquitto and without TLS."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from wakepost_gateway.config.types import BUILT_IN
from wakepost_gateway.errors import UserError
from wakepost_tools.bench import servers
from wakepost_tools.bench.device.interpreter import SENSOR, Interpreter

OURS, COMPATIBLE, PEER = "wakepost_node.mqtt", "wakepost_node.simple", "umqtt.simple"
ASYNCIO_MODULES = ("aio/__init__", "aio/tcp", "mqtt/__init__", "mqtt/client", "mqtt/codec")

# Measures the heap that a connected client holds. It is not part of probe.py because MicroPython's pool of
# interned names grows by doubling, and the probe's own names would trigger that and inflate the figure.
HEAP_HELD_SCRIPT = """
import gc
gc.collect()
before = gc.mem_alloc()
{connect}
gc.collect()
print(gc.mem_alloc() - before)
"""
CONNECT = """
from {0} import MQTTClient
client = MQTTClient(b"d7", "127.0.0.1", {1})
client.connect()
"""
CONNECT_OURS = """
from wakepost_node.hw.tcp import Tcp
from wakepost_node.mqtt.client import Client
tcp = Tcp()
tcp.dial("127.0.0.1", {1}, 5000)
client = Client(b"d7", tcp.ticks_ms)
client.connect(True)
while not client.idle():
    list(client.poll(tcp, 5000))
"""


class Row(NamedTuple):
    measure: str
    ours: int
    peer: int | None = None
    target: int | None = None


class Bench:
    """Runs `probe` on each client, against the broker on `port`."""

    def __init__(self, micropython: Interpreter, folder: Path, port: int) -> None:
        self._micropython, self._folder, self._port = micropython, folder, port

    def rows(self) -> list[Row]:
        board = self._board()
        self._wake(board)  # the first one subscribes, and learns the broker's limits
        routine = self._wake(board)
        self._probe("gather", board, 19)
        twenty = self._wake(board)
        peer_one, peer_twenty = (self._probe("traffic", PEER, self._port, count) for count in (1, 20))
        client_only = self._probe("traffic", OURS, self._port, 20)
        heap, compatible, peer = (
            {"publish": self._allocated(module), "connected": self._heap_held(module)}
            for module in (OURS, COMPATIBLE, PEER)
        )
        size = self._micropython.size
        client = size("wakepost_node/mqtt/*") - size("wakepost_node/mqtt/stream")  # types only
        socket = size("wakepost_node/hw/tcp")
        base = size("wakepost_node/base_client")
        wrapper = base + size("wakepost_node/simple")
        with_asyncio = base + sum(size(f"wakepost_node/{module}") for module in ASYNCIO_MODULES)
        return [
            Row("MQTT round trips in a routine wake", _round_trips(routine), _round_trips(peer_one), 1),
            Row("The same with 20 waiting readings", _round_trips(twenty), _round_trips(peer_twenty), 1),
            Row("Socket writes in a routine wake", routine["writes"], peer_one["writes"], 2),
            Row(
                "Bytes up for 20 readings, client alone",
                client_only["bytes_up"],
                peer_twenty["bytes_up"],
                1100,
            ),
            Row("Heap allocated a publish, in a run of 20", heap["publish"], peer["publish"], 160),
            Row(
                "  through MQTTClient, one at a time", compatible["publish"], peer["publish"], peer["publish"]
            ),
            Row(
                "  through aio, one at a time", self._probe("allocated_with_asyncio", self._port), None, 1000
            ),
            Row("Bytes of .mpy: the client", client, None, 6400),
            Row("  with its socket", client + socket, size("umqtt/*")),
            Row("  and with MQTTClient", client + socket + wrapper),
            Row("Bytes of .mpy: aio, with its core and socket", with_asyncio, None, 10000),
            Row("Heap held once connected, with its socket", heap["connected"], peer["connected"], 15000),
            Row("  and with MQTTClient", compatible["connected"]),
        ]

    def _allocated(self, module: str) -> int:
        """Our clients allocate for each read, and how many there are can vary. umqtt.simple's reads are fixed."""
        runs = 1 if module == PEER else 3
        return int(min(self._probe("allocated", module, self._port) for _ in range(runs)))

    def _heap_held(self, module: str) -> int:
        script = HEAP_HELD_SCRIPT.format(
            connect=(CONNECT_OURS if module == OURS else CONNECT).format(module, self._port)
        )
        (self._micropython.library / "held.py").write_text(script)
        return int(self._micropython.probe("held"))

    def _board(self) -> Path:
        board = self._folder / "board"
        (board / "user").mkdir(parents=True)
        (board / "user/steady.py").write_text(SENSOR, encoding="utf-8")
        settings = {
            "version": 1,
            "site": "acme/izmir",
            "name": "greenhouse-north-07",
            "host": "127.0.0.1",
            "port": self._port,
            "tls": False,
            "sensors": [{"driver": "steady"}],
            "types": {row.name: {"qos": row.qos, "retain": row.retain} for row in BUILT_IN},
        }
        (board / "wakepost.json").write_text(json.dumps(settings))
        return board

    def _wake(self, board: Path) -> Any:
        found = self._probe("wake", board)
        if found["left"] or found["failures"]:
            raise UserError(f"A wake did not deliver its readings: {found}")
        return found

    def _probe(self, *arguments: object) -> Any:
        return self._micropython.probe("probe", *arguments)


def measure_clients(micropython: Interpreter, folder: Path) -> list[Row]:
    port = servers.free_port()
    with servers.mosquitto(folder, port, f"listener {port} 127.0.0.1\nallow_anonymous true\n"):
        return Bench(micropython, folder, port).rows()


def _round_trips(traffic: Any) -> int:
    """Waiting for the broker to close the connection brings no bytes, and is not MQTT's round trip."""
    return sum(map(bool, traffic["replies"]))
