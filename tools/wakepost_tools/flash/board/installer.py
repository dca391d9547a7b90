"""Reads what a board at MicroPython's prompt holds, and updates its files to match a plan."""

from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from wakepost_gateway.errors import UserError
from wakepost_node import settings
from wakepost_tools.flash.board import on_board
from wakepost_tools.flash.board.programs import chip_name, mpremote
from wakepost_tools.flash.plan.compiler import FIRMWARE_FOLDER, MAIN
from wakepost_tools.flash.plan.files import Plan
from wakepost_tools.flash.plan.identity import CREDENTIAL_FILES

MIN_MICROPYTHON = (1, 26)
CHUNK_BYTES = (
    3072  # A script holds at most two chunks, so that a board with little free memory can compile it.
)
STAGING_FOLDER = "incoming"

_PATHS = [MAIN, settings.FILE, *CREDENTIAL_FILES, FIRMWARE_FOLDER, settings.USER_FOLDER, STAGING_FOLDER]
_INVENTORY_SCRIPT = f"print_inventory({_PATHS!r}, {settings.FILE!r})"


class Inventory(msgspec.Struct):
    """What `on_board.print_inventory` reports: the board's MicroPython, its settings and its files."""

    machine: str  # As in "Generic ESP32 module with ESP32".
    version: tuple[int, ...]
    bytecode: int
    settings: bytes
    files: dict[str, str]  # The SHA-256 of each.

    @property
    def chip(self) -> str:
        return chip_name(self.machine.rpartition(" with ")[2])

    def can_run(self, bytecode: int) -> bool:
        return self.version >= MIN_MICROPYTHON and self.bytecode == bytecode

    def missing_or_changed(self, files: dict[str, bytes]) -> dict[str, bytes]:
        """Those of `files` that the board does not have, or has with other contents."""
        return {
            path: data for path, data in files.items() if self.files.get(path) != sha256(data).hexdigest()
        }


def read_inventory(port: str) -> Inventory:
    return _run(port, [])


def install(port: str, plan: Plan, before: Inventory, progress: Callable[[float], None]) -> int:
    """Makes the board's files match the plan, and returns how many changed.

    Changed files are copied to a staging folder and verified before any is moved into place. So an interrupted copy
    leaves the old firmware intact, and the next run sends only what is still missing.
    """
    changed = before.missing_or_changed(plan.files)
    staged_as = {path: f"{STAGING_FOLDER}/{sha256(path.encode()).hexdigest()[:12]}" for path in changed}
    staged = {staged_as[path]: data for path, data in changed.items()}
    current = before
    if missing := before.missing_or_changed(staged):
        current = _run(port, _scripts_that_write(missing), progress)
        _verify(current, staged)

    moved_last = (
        settings.FILE,
        MAIN,
    )  # Moved last, so that a new board starts nothing until all the rest is in place.
    moves = [
        (staged_as[path], path)
        for path in sorted(changed, key=lambda path: (path in moved_last, path == MAIN))
    ]
    moves = files_to_back_up(plan, current) + moves
    leftovers = [
        path for path in current.files if path.startswith(f"{STAGING_FOLDER}/") and path not in staged
    ]
    removals = leftovers + [path for path in current.files if plan.is_stale(path)]
    if moves or removals:
        _verify(_run(port, [f"move_and_remove({moves!r}, {removals!r})"]), plan.files)
    return len(changed)


def files_to_back_up(plan: Plan, inventory: Inventory) -> list[tuple[str, str]]:
    """The user's own files that conflict with the plan, each with the backup name that it is moved to.

    They are a `main.py` that is not Wakepost's, and any `.py` file that MicroPython would import in place of our
    `.mpy`.
    """
    sources = [
        path for path in inventory.files if path.startswith(settings.USER_FOLDER) and path.endswith(".py")
    ]
    paths = [path for path in sources if f"{path[:-3]}.mpy" in plan.files]
    if (
        MAIN in inventory.files
        and MAIN in inventory.missing_or_changed(plan.files)
        and not inventory.settings
    ):
        paths.append(MAIN)
    return [(path, f"{path}.before") for path in paths]


def restart(port: str) -> None:
    """A software reset, which preserves RTC memory."""
    mpremote(port, "reset")


def _verify(inventory: Inventory, files: dict[str, bytes]) -> None:
    if wrong := inventory.missing_or_changed(files):
        raise UserError(
            f"{len(wrong)} of the files did not arrive intact. Run this again, or try another cable."
        )


def _scripts_that_write(files: dict[str, bytes]) -> list[str]:
    """Scripts that write the files on the board, from base64.

    They are faster than mpremote's `cp`, which sends three characters a byte and waits for a reply every 256 bytes.
    """
    scripts = [""]
    for path, data in files.items():
        for start in range(0, len(data), CHUNK_BYTES):
            if len(scripts[-1]) > CHUNK_BYTES:
                scripts.append("")
            scripts[-1] += (
                f"write_chunk({path!r}, {start}, {b64encode(data[start : start + CHUNK_BYTES])!r})\n"
            )
    return scripts


def _run(
    port: str, scripts: list[str], progress: Callable[[float], None] = lambda fraction: None
) -> Inventory:
    """Runs the scripts in turn, with the functions of `on_board` defined, and returns the inventory afterwards."""
    scripts = [Path(on_board.__file__).read_text(encoding="utf-8"), *scripts, _INVENTORY_SCRIPT]
    done = count(1)
    arguments = []
    with TemporaryDirectory() as scratch:  # Readable by its owner alone.
        for number, script in enumerate(scripts):
            Path(scratch, f"{number}.py").write_text(f"{script}\nprint()\n", encoding="utf-8")
            arguments += ["run", f"{number}.py"]
        output = mpremote(
            port, *arguments, folder=Path(scratch), on_line=lambda _: progress(next(done) / len(scripts))
        )
    try:
        return msgspec.json.decode(output.partition(on_board.MARK)[2].partition("\n")[0], type=Inventory)
    except msgspec.DecodeError:
        raise UserError("The board's answer was garbled. Run this again, or try another cable.") from None
