"""Compiles the firmware with mpy-cross. Bytecode loads faster than source, and in far less memory."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import mpy_cross  # type: ignore[import-untyped]

import wakepost_node
from wakepost_gateway.config.reader import read_text
from wakepost_gateway.errors import UserError

FIRMWARE_FOLDER = "lib/wakepost_node"
MAIN = "main.py"
_NO_LINE_NUMBERS = "-O3"  # Line numbers would take kilobytes of heap. Users' own files keep theirs.
_NOT_FOR_BOARDS = ("board.py", "hw/main.py", "hw/unix.py", "mqtt/stream.py", "simple.py")


def compile_firmware() -> dict[str, bytes]:
    """The firmware's files, keyed by their paths from the board's root."""
    root = Path(wakepost_node.__file__).parent
    files = {MAIN: (root / "hw" / MAIN).read_bytes()}
    for path in sorted(root.rglob("*.py")):
        if (name := path.relative_to(root).as_posix()) not in _NOT_FOR_BOARDS:
            files[f"{FIRMWARE_FOLDER}/{name.removesuffix('.py')}.mpy"] = compile_file(
                path, name, _NO_LINE_NUMBERS
            )
    return files


def bytecode_version(firmware: dict[str, bytes]) -> int:
    """The version in the header of a .mpy file. A board's MicroPython must support the same one."""
    return firmware[f"{FIRMWARE_FOLDER}/__init__.mpy"][1]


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
