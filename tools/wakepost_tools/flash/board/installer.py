"""Reads what a board at MicroPython's prompt holds, and updates its files to match a plan."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from hashlib import sha256
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from wakepost_boards import chip_name
from wakepost_gateway.errors import UserError
from wakepost_node import settings
from wakepost_node.update.files import UPDATED_SETTINGS
from wakepost_tools.flash.board import on_board
from wakepost_tools.flash.board.programs import mpremote
from wakepost_tools.flash.plan.compiler import MAIN, MIN_MICROPYTHON
from wakepost_tools.flash.plan.files import UNBUNDLED_FIRMWARE, UPDATE_FOLDER, Plan
from wakepost_tools.flash.plan.identity import CREDENTIAL_FILES

CHUNK_BYTES = 3072  # A script holds at most two, so that a board with little free memory can compile it.
STAGING_FOLDER = "incoming"

_PATHS = [MAIN, settings.FILE, *CREDENTIAL_FILES]
_PATHS += [UNBUNDLED_FIRMWARE, settings.USER_FOLDER, UPDATE_FOLDER, STAGING_FOLDER]
_INVENTORY_SCRIPT = f"print_inventory({_PATHS!r}, {[settings.FILE, UPDATED_SETTINGS]!r})"
_GARBLED = "The board's answer was garbled. Run this again, or try another cable."


class Inventory(msgspec.Struct):
    """What `on_board.print_inventory` reports: the board's MicroPython, its settings and its files."""

    machine: str  # As in "Generic ESP32 module with ESP32".
    version: tuple[int, ...]
    bytecode: int
    settings: bytes
    files: dict[str, str]  # The SHA-256 of each.

    @property
    def chip(self) -> str:
        return chip_name(self.machine)

    def can_run(self, bytecode: int) -> bool:
        return self.version >= MIN_MICROPYTHON and self.bytecode == bytecode

    def missing_or_changed(self, files: dict[str, bytes]) -> dict[str, bytes]:
        """Those of `files` that the board does not have, or has with other contents."""
        return {
            path: data for path, data in files.items() if self.files.get(path) != sha256(data).hexdigest()
        }


def read_inventory(port: str) -> Inventory:
    return _run(port, [])


def read_files(port: str, paths: list[str]) -> dict[str, bytes]:
    """Fetches files from the board, and verifies them."""
    output = _run_scripts(port, [f"print_file({number}, {path!r})" for number, path in enumerate(paths)])
    files = dict.fromkeys(paths, b"")
    try:
        for line in output.splitlines():
            if line.startswith(on_board.FILE_MARK):
                _, number, text = line.split()
                files[paths[int(number)]] += b64decode(text)
    except (ValueError, IndexError):
        raise UserError(_GARBLED) from None
    _verify(_parse_inventory(output), files)
    return files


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
        current = _run(port, _scripts_that_write(missing, before), progress)
        _verify(current, staged)

    # Each move leaves a board that works. A new one starts nothing until `main.py` is there. One in service gets
    # its settings last, since new firmware can read old settings and the reverse may not hold.
    moved_last = [MAIN, settings.FILE] if before.settings else [settings.FILE, MAIN]
    order = [path for path in changed if path not in moved_last] + moved_last
    moves = [(staged_as[path], path) for path in order if path in changed]
    moves = files_to_back_up(plan, current) + moves
    leftovers = [
        path for path in current.files if path.startswith(f"{STAGING_FOLDER}/") and path not in staged
    ]
    removals = leftovers + [path for path in current.files if plan.is_stale(path)]
    if moves or removals:
        _verify(_run(port, [f"move_and_remove({moves!r}, {removals!r})"]), plan.files)
    return len(changed)


def files_to_back_up(plan: Plan, inventory: Inventory) -> list[tuple[str, str]]:
    """A `main.py` that is not Wakepost's, with the name that it is moved to."""
    replaced = MAIN in inventory.files and MAIN in inventory.missing_or_changed(plan.files)
    return [(MAIN, f"{MAIN}.before")] if replaced and not inventory.settings else []


def restart(port: str) -> None:
    """A software reset, which preserves RTC memory."""
    mpremote(port, "reset")


def _verify(inventory: Inventory, files: dict[str, bytes]) -> None:
    if wrong := inventory.missing_or_changed(files):
        raise UserError(
            f"{len(wrong)} of the files did not arrive intact. Run this again, or try another cable."
        )


def _scripts_that_write(files: dict[str, bytes], board: Inventory) -> list[str]:
    """Scripts that write the files on the board, from base64.

    They are faster than mpremote's `cp`, which sends three characters a byte and waits for a reply every 256 bytes.
    """
    scripts = [""]
    for path, data in files.items():
        starts = range(0, len(data), CHUNK_BYTES)
        # An interrupted run may have left the first chunks.
        written = next((at for at in starts if not board.missing_or_changed({path: data[:at]})), 0)
        for start in range(written, len(data), CHUNK_BYTES):
            if len(scripts[-1]) > CHUNK_BYTES:
                scripts.append("")
            scripts[-1] += (
                f"write_chunk({path!r}, {start}, {b64encode(data[start : start + CHUNK_BYTES])!r})\n"
            )
    return scripts


def _run(
    port: str, scripts: list[str], progress: Callable[[float], None] = lambda fraction: None
) -> Inventory:
    """Runs the scripts, and returns the inventory afterwards."""
    return _parse_inventory(_run_scripts(port, scripts, progress))


def _run_scripts(
    port: str, scripts: list[str], progress: Callable[[float], None] = lambda fraction: None
) -> str:
    """Runs the scripts in turn, with the functions of `on_board` defined. Their output ends with the inventory."""
    scripts = [Path(on_board.__file__).read_text(encoding="utf-8"), *scripts, _INVENTORY_SCRIPT]
    done = count(1)
    arguments = []
    with TemporaryDirectory() as scratch:  # Readable by its owner alone.
        for number, script in enumerate(scripts):
            Path(scratch, f"{number}.py").write_text(f"{script}\nprint()\n", encoding="utf-8")
            arguments += ["run", f"{number}.py"]
        return mpremote(
            port, *arguments, folder=Path(scratch), on_line=lambda _: progress(next(done) / len(scripts))
        )


def _parse_inventory(output: str) -> Inventory:
    try:
        return msgspec.json.decode(output.partition(on_board.MARK)[2].partition("\n")[0], type=Inventory)
    except msgspec.DecodeError:
        raise UserError(_GARBLED) from None
