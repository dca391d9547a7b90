"""What runs the firmware: this interpreter, or a fresh process of real MicroPython for each wake."""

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
from wakepost_gateway.errors import UserError
from wakepost_node import cycle
from wakepost_tools.programs import find_program
from wakepost_tools.sim.device.board import Board, Wake
from wakepost_tools.sim.scenario.design import StandIn

Engine = Literal["cpython", "micropython"]

MAX_ON_MICROPYTHON = 200
GUEST = Path(__file__).with_name("guest.py")
MARK = b"\x1e"


def choose_engine(engine: Engine, devices: int, sockets: bool) -> Wake:
    """With `sockets`, MicroPython makes its own connections."""
    if engine == "cpython":
        return cycle.wake
    if devices > MAX_ON_MICROPYTHON:
        raise UserError(
            f"MicroPython runs at most {MAX_ON_MICROPYTHON} devices. Use --engine cpython for more."
        )
    program = find_program("micropython", "Install its unix port, 1.26 or later, or use --engine cpython.")
    return partial(_wake_on_micropython, [program, str(GUEST), *(["sockets"] if sockets else [])])


async def _wake_on_micropython(command: list[str], board: Board) -> int:
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"MICROPYPATH": f"{Path(wakepost_node.__file__).parents[1]}{os.pathsep}.frozen"},
        start_new_session=True,  # Ctrl-C is for the simulator.
    ) as process:
        assert process.stdin and process.stdout
        printed = b""
        try:
            while line := await board.world.blocking(process.stdout.readline):
                text, mark, request = line.partition(MARK)
                printed += text
                if mark:
                    path, arguments = literal_eval(request.decode())
                    if path == "end":
                        sys.stderr.write(printed.decode(errors="replace"))
                        return int(arguments[0])
                    process.stdin.write(f"{await _answer(board, path, arguments)!r}\n".encode())
                    process.stdin.flush()
        finally:
            process.kill()
    raise UserError(f"MicroPython stopped in a wake of {board.name}:\n{printed.decode(errors='replace')}")


async def _answer(board: Board, path: str, arguments: tuple[Any, ...]) -> tuple[str, object]:
    """The kind of error, if any, and the result or the error's arguments."""
    design = board.design
    try:
        if path == "begin":
            stand_ins = {
                name: tuple(each) for name, each in design.modules.items() if isinstance(each, StandIn)
            }
            return "", (
                board.values,
                stand_ins,
                {name: str(file.parent) for name, file in design.files.items()},
            )
        if path == "receive":
            buffer = bytearray(arguments[0])
            count = await board.link.readinto(memoryview(buffer), arguments[1])
            return "", bytes(buffer[:count])
        result = attrgetter(path)(board)(*arguments)
        return "", await result if isawaitable(result) else result
    except (OSError, ValueError) as error:
        return "OSError" if isinstance(error, OSError) else "ValueError", error.args
