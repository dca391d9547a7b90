"""The simulator's mypyc build: the firmware, and the models that each wake passes through.

Only `wakepost sim` in virtual time uses it. Every other program, and a test that calls the simulator, runs the source.
"""

import re
from pathlib import Path

import wakepost_node
from wakepost_gateway.compiled import Build

FIRMWARE = """
    cycle device payload recovery settings mqtt/client mqtt/codec mqtt/saved
    reporting/[!_]* sensing/[!_]* storage/[!_]*
"""
SIMULATOR = """
    sim/histogram sim/scenario/driver sim/device/board sim/device/compact_json sim/device/flash sim/device/link
    sim/device/pins sim/device/power sim/device/signals sim/device/updates sim/observe/ledger sim/observe/reports
    sim/observe/tap sim/observe/undelivered sim/virtual/cloud sim/virtual/disk sim/virtual/link
    sim/virtual/network sim/virtual/scheduler sim/virtual/server sim/virtual/uplink
"""

BUILD = Build({Path(__file__).parents[1]: SIMULATOR, Path(wakepost_node.__file__).parent: FIRMWARE})

# Text to replace before compiling. No line moves, so tracebacks stay true.
_REPLACEMENTS = {
    # In this build each of these protocols has one implementation. Naming it lets mypyc make the calls direct.
    "wakepost_node.board import Board\n": "wakepost_tools.sim.device.board import Board\n",
    "wakepost_node.board import Flash\n": "wakepost_tools.sim.device.flash import Flash\n",
    "wakepost_node.board import Link\n": "wakepost_tools.sim.device.link import SimulatedLink as Link\n",
    "wakepost_node.mqtt.stream import Stream": "wakepost_tools.sim.device.link import SimulatedLink as Stream",
    "sim.runtime import Runtime": "sim.virtual.scheduler import Scheduler as Runtime",
    # It gives the same checksums, several times as fast.
    "from binascii import crc32": "from zlib_ng.zlib_ng import crc32",
    # mypyc cannot compile a subclass of `OSError`.
    "\nclass MQTTError(": "@mypyc_attr(native_class=False)\nclass MQTTError(",
}
_IMPORTS = "from typing import Final; from mypy_extensions import mypyc_attr"
_CONSTANT = re.compile(r"^(?!TYPE_CHECKING)( *[A-Z_][A-Z0-9_]+) = (const(?=\())?", re.MULTILINE)


def prepare(path: str, source: str) -> str:
    """Returns a module's source as mypyc gets it. The firmware cannot import `typing`, so it gets its hints here."""
    for old, new in _REPLACEMENTS.items():
        source = source.replace(old, new)
    if path.startswith("wakepost_node/storage/"):
        source = source.replace("import json\n", "import wakepost_tools.sim.device.compact_json as json\n")
    if path.startswith("wakepost_node/"):  # `Final` inlines a constant, as `const` does on a board.
        source = _CONSTANT.sub(r"\1: Final = ", source).replace('"""\n\n', f'"""\n{_IMPORTS}\n', 1)
    return source
