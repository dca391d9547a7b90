"""A board at MicroPython's prompt: what it holds, and how to bring it up to date."""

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

OLDEST_MICROPYTHON = (1, 26)
PIECE_BYTES = 3072  # A script holds at most two, so that a board with little free memory can compile it.
STAGE = "incoming"

_PATHS = [MAIN, settings.FILE, *CREDENTIAL_FILES, FIRMWARE_FOLDER, settings.USER_FOLDER, STAGE]
_SURVEY = f"survey({_PATHS!r}, {settings.FILE!r})"


class Survey(msgspec.Struct):
    machine: str  # As in "Generic ESP32 module with ESP32".
    version: tuple[int, ...]
    bytecode: int
    settings: bytes
    files: dict[str, str]  # The SHA-256 of each.

    @property
    def chip(self) -> str:
        return chip_name(self.machine.rpartition(" with ")[2])

    def can_run(self, bytecode: int) -> bool:
        return self.version >= OLDEST_MICROPYTHON and self.bytecode == bytecode

    def lacks(self, files: dict[str, bytes]) -> dict[str, bytes]:
        return {
            path: data for path, data in files.items() if self.files.get(path) != sha256(data).hexdigest()
        }


def survey(port: str) -> Survey:
    return _run(port, [])


def install(port: str, plan: Plan, before: Survey, progress: Callable[[float], None]) -> int:
    """Returns how many files changed.

    They are copied aside and verified before any takes its place. So an interrupted copy leaves the old
    firmware whole, and the next run sends only what is still missing.
    """
    changed = before.lacks(plan.files)
    staged_as = {path: f"{STAGE}/{sha256(path.encode()).hexdigest()[:12]}" for path in changed}
    staged = {staged_as[path]: data for path, data in changed.items()}
    now = before
    if missing := before.lacks(staged):
        now = _run(port, _scripts_that_write(missing), progress)
        _verify(now, staged)

    last = (settings.FILE, MAIN)  # A new board runs nothing until all else is there.
    moves = [
        (staged_as[path], path) for path in sorted(changed, key=lambda path: (path in last, path == MAIN))
    ]
    moves = in_the_way(plan, now) + moves
    leftovers = [path for path in now.files if path.startswith(f"{STAGE}/") and path not in staged]
    removals = leftovers + [path for path in now.files if plan.is_stale(path)]
    if moves or removals:
        _verify(_run(port, [f"rearrange({moves!r}, {removals!r})"]), plan.files)
    return len(changed)


def in_the_way(plan: Plan, found: Survey) -> list[tuple[str, str]]:
    """Someone's own code, with the name that it is kept under: another program, or a source that hides a .mpy."""
    sources = [path for path in found.files if path.startswith(settings.USER_FOLDER) and path.endswith(".py")]
    paths = [path for path in sources if f"{path[:-3]}.mpy" in plan.files]
    if MAIN in found.files and MAIN in found.lacks(plan.files) and not found.settings:
        paths.append(MAIN)
    return [(path, f"{path}.before") for path in paths]


def restart(port: str) -> None:
    """From software, which keeps RTC memory."""
    mpremote(port, "reset")


def _verify(found: Survey, files: dict[str, bytes]) -> None:
    if wrong := found.lacks(files):
        raise UserError(
            f"{len(wrong)} of the files did not arrive intact. Run this again, or try another cable."
        )


def _scripts_that_write(files: dict[str, bytes]) -> list[str]:
    """mpremote's own `cp` spends three characters on a byte, and a round trip on every 256 bytes."""
    scripts = [""]
    for path, data in files.items():
        for start in range(0, len(data), PIECE_BYTES):
            if len(scripts[-1]) > PIECE_BYTES:
                scripts.append("")
            scripts[-1] += f"put({path!r}, {start}, {b64encode(data[start : start + PIECE_BYTES])!r})\n"
    return scripts


def _run(port: str, scripts: list[str], progress: Callable[[float], None] = lambda share: None) -> Survey:
    """Runs the scripts in turn, with the functions of `on_board`, and then surveys the board."""
    scripts = [Path(on_board.__file__).read_text(encoding="utf-8"), *scripts, _SURVEY]
    done = count(1)
    arguments = []
    with TemporaryDirectory() as scratch:  # Readable by its owner alone.
        for number, script in enumerate(scripts):
            Path(scratch, f"{number}.py").write_text(f"{script}\nprint()\n", encoding="utf-8")
            arguments += ["run", f"{number}.py"]
        output = mpremote(
            port, *arguments, folder=Path(scratch), listen=lambda _: progress(next(done) / len(scripts))
        )
    try:
        return msgspec.json.decode(output.partition(on_board.MARK)[2].partition("\n")[0], type=Survey)
    except msgspec.DecodeError:
        raise UserError("The board's answer was garbled. Run this again, or try another cable.") from None
