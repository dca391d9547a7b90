"""Compiles the firmware, umqtt.simple and the probes into a folder, and runs them on MicroPython."""

import json
import shutil
import subprocess
from bisect import bisect_left
from pathlib import Path
from typing import Any

import mpy_cross  # type: ignore[import-untyped]

import wakepost_node
from wakepost_gateway.errors import UserError
from wakepost_node.storage.rtc_state import RtcState
from wakepost_tools.bench.device.umqtt import fetch_umqtt
from wakepost_tools.programs import find_program

HEAP_SIZES_KB = range(48, 176)

# A user's driver for the devices that run on unix MicroPython, which has no pins.
SENSOR = """
UNITS = {"temperature": "°C", "humidity": "%"}

async def read(board, options):
    return {"temperature": 21.37, "humidity": 48.21}
"""


class Interpreter:
    def __init__(self, library: Path) -> None:
        self.library = library
        self._micropython = find_program("micropython", "Install its unix port, or run `make test`.")
        _compile(Path(wakepost_node.__file__).parent, library / "wakepost_node")
        _compile(fetch_umqtt() / "umqtt", library / "umqtt")
        _compile(Path(__file__).parent, library, "*probe.py")

    def probe(self, module: str, *arguments: object) -> Any:
        """The JSON on the last line that the module prints."""
        done = self.run(module, *arguments)
        if done.returncode:
            raise UserError(f"MicroPython failed:\n{done.stdout}{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1])

    def run(self, module: str, *arguments: object, heap_kb: int = 4096) -> subprocess.CompletedProcess[str]:
        # Run from within the library, so that module paths take as little heap as on a board.
        command = [self._micropython, "-X", f"heapsize={heap_kb}K", "-m", module, *map(str, arguments)]
        return subprocess.run(command, cwd=self.library, env={}, capture_output=True, text=True)

    def wake(self, board: Path, heap_kb: int = 4096) -> bool:
        """Runs a folder's next report now, and returns whether it went without an error.

        It moves the schedule and not the clock, which the gateway would set back as it does in no routine wake.
        """
        if (file := board / "rtc").exists():
            clock, memory = file.read_bytes()[:8], bytearray()
            rtc = RtcState(file.read_bytes()[8:], memory.extend)
            rtc.sample_at = rtc.report_at = rtc.retry_at = 0
            rtc.save()
            file.write_bytes(clock + memory)
        done = self.run("wakepost_node.hw.unix", board, heap_kb=heap_kb)
        return not done.returncode and '"error"' not in done.stdout

    def routine_heap_kb(self, board: Path) -> int:
        """The smallest heap in which the folder's next report goes without an error."""

        def fits(heap_kb: int) -> bool:
            # Its name is as long as the board's, since that takes heap too.
            copy = board.with_name("0" * len(board.name))
            shutil.rmtree(copy, ignore_errors=True)
            return self.wake(shutil.copytree(board, copy), heap_kb)

        if (index := bisect_left(HEAP_SIZES_KB, True, key=fits)) == len(HEAP_SIZES_KB):
            raise UserError(f"A routine wake failed even in a heap of {HEAP_SIZES_KB[-1]} kB.")
        return HEAP_SIZES_KB[index]

    def size(self, pattern: str) -> int:
        """The bytes of bytecode in the modules that match."""
        return sum(path.stat().st_size for path in self.library.glob(pattern + ".mpy"))


def _compile(sources: Path, target: Path, pattern: str = "**/*.py") -> None:
    for source in sources.glob(pattern):
        compiled = target / source.relative_to(sources).with_suffix(".mpy")
        compiled.parent.mkdir(parents=True, exist_ok=True)
        if mpy_cross.run("-O3", "-s", source.name, "-o", compiled, source).wait():
            raise UserError(f"mpy-cross cannot compile {source}.")
