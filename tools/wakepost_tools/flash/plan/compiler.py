"""Compiles the firmware with mpy-cross. Bytecode loads faster than source, and in far less memory."""

import ast
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import mpy_cross  # type: ignore[import-untyped]

import wakepost_node
from wakepost_gateway.config.reader import read_text
from wakepost_gateway.errors import UserError

MAIN = "main.py"
_FIRMWARE = Path(wakepost_node.__file__).parent
_NO_LINE_NUMBERS = "-O3"  # Line numbers would take kilobytes of heap. Users' own files keep theirs.
_NOT_FOR_BOARDS = ("board.py", "hw/main.py", "hw/unix/__main__.py", "mqtt/stream.py", "simple.py")


def loader() -> bytes:
    """The board's `main.py`, which MicroPython runs only as source."""
    return (_FIRMWARE / "hw" / MAIN).read_bytes()


def compile_firmware() -> dict[str, bytes]:
    """The firmware's files, with every driver, keyed by their paths in a bundle."""
    files = {}
    for path in sorted(_FIRMWARE.rglob("*.py")):
        name = path.relative_to(_FIRMWARE).as_posix()
        if name not in _NOT_FOR_BOARDS and _has_code(path):
            files[f"wakepost_node/{name.removesuffix('.py')}.mpy"] = compile_file(
                path, name, _NO_LINE_NUMBERS
            )
    return files


def bytecode_version(firmware: dict[str, bytes]) -> int:
    """The version in the header of a .mpy file. A board's MicroPython must support the same one."""
    return firmware["wakepost_node/__init__.mpy"][1]


def _has_code(path: Path) -> bool:
    """False for an `__init__.py` that holds only a docstring, which a board need not load."""
    return any(not isinstance(node, ast.Expr) for node in ast.parse(path.read_bytes()).body)


def compile_file(path: Path, name: str, *flags: str) -> bytes:
    """Returns the bytecode. `name` is the file's name in the board's tracebacks."""
    with TemporaryDirectory() as scratch:
        source, target = Path(scratch, "source.py"), Path(scratch, "source.mpy")
        source.write_text(read_text(path), encoding="utf-8")  # mpy-cross rejects a byte order mark.
        process = mpy_cross.run(*flags, "-s", name, "-o", target, source, stderr=subprocess.PIPE)
        errors = process.communicate()[1].decode(errors="replace").replace(str(source), name)
        if process.returncode:
            raise UserError(f"{path} is not valid MicroPython:\n{errors.strip()}")
        return target.read_bytes()
