"""esptool and mpremote, run as programs. No secret is ever among their arguments."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from threading import Timer

from wakepost_boards import Profile
from wakepost_gateway.errors import UserError

SILENCE_S = 180  # Erasing 16 MB is the longest that either works without a word.
FAST_BAUD = 460_800
_COMPLAINT = re.compile(r"(ERROR: )?A [a-z ]+ occurred|ERROR: |mpremote: |[\w.]*(Error|Exception): ")

Listener = Callable[[str], None]


def identify_chip(port: str) -> str:
    """Resets the board, through its bootloader."""
    output = _esptool(port, "--no-stub", "read-mac")
    if found := re.search(r"Connected to (ESP[\w-]+)", output):
        return chip_name(found[1])
    raise UserError(f"esptool did not name the chip on {port}:\n{output}")


def chip_name(spelling: str) -> str:
    return spelling.lower().replace("-", "")


def write_image(
    port: str, profile: Profile, image: Path, erase: bool, progress: Callable[[float], None]
) -> None:
    """esptool has the chip hash what was written, and fails if it differs."""

    def listen(line: str) -> None:
        if found := re.search(r"Writing at .*?([\d.]+) ?%", line):
            progress(float(found[1]) / 100)

    what = ["--erase-all"] * erase + [hex(profile.image.offset), str(image.absolute())]
    _esptool(port, "--chip", profile.chip, "--baud", str(FAST_BAUD), "write-flash", *what, listen=listen)


def mpremote(port: str, *arguments: str, folder: Path | None = None, listen: Listener | None = None) -> str:
    """`resume` spares the board a soft reset."""
    advice = (
        "Run the same command again: it goes on from where it stopped. If the board is full, add --erase."
    )
    return _run("mpremote", ["connect", f"port:{port}", "resume", *arguments], advice, folder, listen)


def _esptool(port: str, *arguments: str, listen: Listener | None = None) -> str:
    advice = "Hold the board's BOOT button, tap RESET, let go, and run this again. Or try another cable."
    return _run("esptool", ["--port", port, *arguments], advice, None, listen)


def _run(
    program: str, arguments: list[str], advice: str, folder: Path | None, listen: Listener | None
) -> str:
    command = [sys.executable, "-P", "-u", "-X", "utf8", "-m", program, *arguments]
    lines: list[str] = []
    with Popen(
        command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, encoding="utf-8", errors="replace"
    ) as process:
        try:
            while line := _next_line(process):
                lines.append(line)
                if listen:
                    listen(line)
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise UserError(f"{program} failed: {_cause(lines)}\n{advice}")
    return "".join(lines)


def _next_line(process: Popen[str]) -> str:
    """Ends a program that hangs, as mpremote does when a board stops answering."""
    assert process.stdout
    watchdog = Timer(SILENCE_S, process.kill)
    watchdog.start()
    try:
        line: str = process.stdout.readline()
    finally:
        watchdog.cancel()
    return line


def _cause(lines: list[str]) -> str:
    """Only the program's own complaint: the rest may echo a file on the board, with its secrets."""
    complaints = [line for line in lines if _COMPLAINT.match(line)]
    return complaints[-1].strip() if complaints else "the board stopped answering."
