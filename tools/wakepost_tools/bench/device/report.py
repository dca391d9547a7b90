"""Compiles both clients, runs `probe` on each against Mosquitto, and prints the figures."""

import json
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table

import wakepost_node
from wakepost_gateway.config.types import BUILT_IN
from wakepost_gateway.errors import UserError
from wakepost_tools.bench import servers
from wakepost_tools.bench.device.umqtt import fetch_umqtt
from wakepost_tools.programs import find_program

OURS, COMPATIBLE, PEER = "wakepost_node.mqtt", "wakepost_node.simple", "umqtt.simple"
FULL_BACKLOG = 6000
SENSOR = """
UNITS = {"temperature": "°C", "humidity": "%"}

async def read(board, options):
    return {"temperature": 21.37, "humidity": 48.21}
"""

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
    """Compiles the firmware, umqtt.simple and the probe into a folder, and measures them on MicroPython."""

    def __init__(self, folder: Path, port: int) -> None:
        self._folder, self._port = folder, port
        self._micropython = find_program("micropython", "Install its unix port, or run `make test`.")
        self._lib = folder / "lib"
        self._compile(Path(wakepost_node.__file__).parent, self._lib / "wakepost_node")
        self._compile(fetch_umqtt() / "umqtt", self._lib / "umqtt")
        self._compile(Path(__file__).parent, self._lib, "probe.py")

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
        client = self._size("wakepost_node/mqtt/*") - self._size("wakepost_node/mqtt/stream")  # types only
        socket = self._size("wakepost_node/hw/tcp")
        wrapper = self._size("wakepost_node/simple")
        return [
            Row("Round trips in a routine wake", routine["round_trips"], peer_one["round_trips"], 1),
            Row("The same with 20 waiting readings", twenty["round_trips"], peer_twenty["round_trips"], 1),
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
            Row("Bytes of .mpy: the client", client, None, 6400),
            Row("  with its socket", client + socket, self._size("umqtt/*")),
            Row("  and with MQTTClient", client + socket + wrapper),
            Row("Heap held once connected, with its socket", heap["connected"], peer["connected"], 15000),
            Row("  and with MQTTClient", compatible["connected"]),
            Row(f"Heap in kB to drain {FULL_BACKLOG:,} readings", self._min_heap_kb(board), None, 96),
        ]

    def _allocated(self, module: str) -> int:
        return int(min(self._probe("allocated", module, self._port) for _ in range(3)))

    def _heap_held(self, module: str) -> int:
        script = HEAP_HELD_SCRIPT.format(
            connect=(CONNECT_OURS if module == OURS else CONNECT).format(module, self._port)
        )
        (self._lib / "held.py").write_text(script)
        return int(self._run("held").stdout)

    def _min_heap_kb(self, board: Path) -> int:
        """The smallest heap on which one wake sends a full backlog. It runs the firmware without the probe."""
        self._probe("gather", board, FULL_BACKLOG - 1)
        for heap_kb in range(86, 256, 2):
            copy = shutil.copytree(board, self._folder / f"board-{heap_kb}")
            done = self._run("wakepost_node.hw.unix", copy, 900000, heap_kb=heap_kb)
            if not done.returncode and '"error"' not in done.stdout and not any(copy.glob("data/telemetry*")):
                return heap_kb
        raise UserError(f"The backlog did not drain:\n{done.stdout}{done.stderr}")

    def _board(self) -> Path:
        board = self._folder / "board"
        (self._folder / "steady.py").write_text(SENSOR, encoding="utf-8")
        self._compile(self._folder, board / "user", "steady.py")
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
        done = self._run("probe", *arguments)
        if done.returncode:
            raise UserError(f"MicroPython failed:\n{done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def _run(self, module: str, *arguments: object, heap_kb: int = 2048) -> subprocess.CompletedProcess[str]:
        # Run from within the library, so that module paths take as little heap as on a board.
        command = [self._micropython, "-X", f"heapsize={heap_kb}K", "-m", module, *map(str, arguments)]
        return subprocess.run(command, cwd=self._lib, env={}, capture_output=True, text=True)

    def _compile(self, sources: Path, target: Path, pattern: str = "**/*.py") -> None:
        compiler = find_program("mpy-cross", "Install it with `pip install 'wakepost[flash]'`.")
        for source in sources.glob(pattern):
            compiled = target / source.relative_to(sources).with_suffix(".mpy")
            compiled.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run([compiler, "-O3", "-s", source.name, "-o", compiled, source], check=True)

    def _size(self, pattern: str) -> int:
        return sum(path.stat().st_size for path in self._lib.glob(pattern + ".mpy"))


def measure() -> list[Row]:
    port = servers.free_port()
    with (
        TemporaryDirectory() as folder,
        servers.mosquitto(Path(folder), port, f"listener {port} 127.0.0.1\nallow_anonymous true\n"),
    ):
        return Bench(Path(folder), port).rows()


def run() -> None:
    table = Table("", box=None)
    for heading in ("Wakepost", "umqtt.simple", "Target"):
        table.add_column(heading, justify="right")
    for row in measure():
        figures = ["" if figure is None else f"{figure:,}" for figure in row[1:]]
        missed = row.target is not None and row.ours > row.target
        table.add_row(row.measure, *figures, style="red" if missed else None)
    Console().print(table)
