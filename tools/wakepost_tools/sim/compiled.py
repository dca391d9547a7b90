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

# In this build each of these protocols has one implementation. Naming it lets mypyc make the calls direct.
_IMPLEMENTATIONS = {
    "wakepost_node.board import Board": "device.board import Board",
    "wakepost_node.board import Flash": "device.flash import Flash",
    "wakepost_node.board import Link": "device.link import SimulatedLink as Link",
    "wakepost_node.mqtt.stream import Stream": "device.link import SimulatedLink as Stream",
    "wakepost_tools.sim.runtime import Runtime": "virtual.scheduler import Scheduler as Runtime",
}


def prepare(path: str, source: str) -> str:
    """Returns a module's source as mypyc gets it. No line moves, so tracebacks stay true.

    The firmware cannot hold these hints itself, since MicroPython has no `typing`.
    """
    for protocol, implementation in _IMPLEMENTATIONS.items():
        source = source.replace(f"from {protocol}\n", f"from wakepost_tools.sim.{implementation}\n")
    if path.startswith("wakepost_node/storage/"):
        source = source.replace(
            "import json\n", "from wakepost_tools.sim.device import compact_json as json\n"
        )
    # A number or a string with a name in capitals is inlined, as `const` has it on a board.
    constant = r"^((?: {4})?(?!TYPE_CHECKING)[A-Z_][A-Z0-9_]+) = (?:const(?=\()|(?=[\d\"]))"
    source = re.sub(constant, r"\1: Final = ", source, flags=re.MULTILINE)
    # mypyc cannot compile a subclass of `OSError`.
    source = re.sub(r"\n(?=class \w+\(OSError\))", "@mypyc_attr(native_class=False)\n", source)
    # It gives each name in a coroutine one type, though each handler may call its exception `error`.
    source = re.sub(r"except (\w+) as ", r"except cast(Any, \1) as ", source)
    imports = "from typing import Any, Final, cast; from mypy_extensions import mypyc_attr"
    return source.replace('"""\n\n', f'"""\n{imports}\n', 1)
