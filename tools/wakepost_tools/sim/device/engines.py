"""The engines that run the firmware: this interpreter, or a new MicroPython process for each wake."""

import os
import subprocess
import sys
from ast import literal_eval
from functools import partial
from inspect import isawaitable
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import wakepost_node
import wakepost_tools
from wakepost_gateway.errors import UserError
from wakepost_node import cycle
from wakepost_tools.programs import find_program
from wakepost_tools.sim.device.board import Board, Wake
from wakepost_tools.sim.scenario.driver import SimulatedDriver

Engine = Literal["cpython", "micropython"]

MAX_MICROPYTHON_DEVICES = 200
GUEST = Path(__file__).with_name("guest.py")
GUEST_PATH = [str(Path(each).parents[1]) for each in (wakepost_node.__file__, wakepost_tools.__file__)]
CALL_MARKER = b"\x1e"


def choose_engine(engine: Engine, devices: int, sockets: bool) -> Wake:
    """Returns the function that runs one wake. With `sockets`, MicroPython opens real connections itself."""
    if engine == "cpython":
        return cycle.wake
    if devices > MAX_MICROPYTHON_DEVICES:
        raise UserError(
            f"MicroPython runs at most {MAX_MICROPYTHON_DEVICES} devices. Use --engine cpython for more."
        )
    program = find_program("micropython", "Install its unix port, 1.26 or later, or use --engine cpython.")
    return partial(_wake_on_micropython, [program, str(GUEST), *(["sockets"] if sockets else [])])


async def _wake_on_micropython(command: list[str], board: Board) -> int:
    """Starts `guest.py`, and serves its calls on the board until the wake ends."""
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"MICROPYPATH": os.pathsep.join([*GUEST_PATH, ".frozen"])},
        start_new_session=True,  # So that Ctrl-C reaches only the simulator.
    ) as process:
        assert process.stdin and process.stdout
        printed = b""
        try:
            while line := await board.runtime.blocking(process.stdout.readline):
                text, mark, request = line.partition(CALL_MARKER)
                printed += text
                if mark:
                    path, arguments = literal_eval(request.decode())
                    if path == "end":
                        sys.stderr.write(printed.decode(errors="replace"))
                        return int(arguments[0])
                    process.stdin.write(f"{await _serve_call(board, path, arguments)!r}\n".encode())
                    process.stdin.flush()
        finally:
            process.kill()
    raise UserError(f"MicroPython stopped in a wake of {board.name}:\n{printed.decode(errors='replace')}")


async def _serve_call(board: Board, path: str, arguments: tuple[Any, ...]) -> tuple[str, object]:
    """Runs one call from `guest.py`. Returns "" and the result, or an exception's name and arguments."""
    setup = board.setup
    try:
        if path == "begin":
            simulated_drivers = {
                name: (each.UNITS, each.conversion_ms)
                for name, each in setup.modules.items()
                if isinstance(each, SimulatedDriver)
            }
            return "", (
                board.values,
                board.on_trial,
                simulated_drivers,
                {name: str(file.parent) for name, file in setup.files.items()},
            )
        if path == "receive":
            buffer = bytearray(arguments[0])
            count = await board.link.readinto(memoryview(buffer), arguments[1])
            return "", bytes(buffer[:count])
        if path == "load":  # The guest loads the module itself, unless an update has broken it.
            board.load(*arguments)
            return "", None
        if path == "radio_hint":
            return "", board.link.radio_hint
        result = attrgetter(path)(board)(*arguments)
        return "", await result if isawaitable(result) else result
    except (OSError, ValueError) as error:
        return "OSError" if isinstance(error, OSError) else "ValueError", error.args
