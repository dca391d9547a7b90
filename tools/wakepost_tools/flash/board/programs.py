"""Runs esptool and mpremote as subprocesses. Their arguments never hold a secret, since others can list them."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from threading import Timer

from wakepost_boards import Profile, chip_name
from wakepost_gateway.errors import UserError

OUTPUT_TIMEOUT_S = 180  # Allows for erasing 16 MB, the longest that either program goes without output.
FAST_BAUD = 460_800
_ERROR_LINE = re.compile(r"(ERROR: )?A [a-z ]+ occurred|ERROR: |mpremote: |[\w.]*(Error|Exception): ")

LineCallback = Callable[[str], None]


def identify_chip(port: str) -> tuple[str, str]:
    """Asks the bootloader for the chip's name and MAC address. This resets the board."""
    output = _esptool(port, "--no-stub", "read-mac")
    if found := re.search(r"Connected to (ESP[\w-]+).*?MAC: +([0-9a-f:]+)", output, re.DOTALL):
        return chip_name(found[1]), found[2]
    raise UserError(f"esptool did not name the chip on {port}:\n{output}")


def write_image(
    port: str, profile: Profile, image: Path, erase: bool, progress: Callable[[float], None]
) -> None:
    """esptool has the chip hash what was written, and fails if it differs."""

    def on_line(line: str) -> None:
        if found := re.search(r"Writing at .*?([\d.]+) ?%", line):
            progress(float(found[1]) / 100)

    arguments = ["--erase-all"] * erase + [hex(profile.image.offset), str(image.absolute())]
    _esptool(
        port, "--chip", profile.chip, "--baud", str(FAST_BAUD), "write-flash", *arguments, on_line=on_line
    )


def mpremote(
    port: str, *arguments: str, folder: Path | None = None, on_line: LineCallback | None = None
) -> str:
    """Runs mpremote with `resume`, which skips its soft reset. `on_line` receives each line of output."""
    advice = (
        "Run the same command again: it goes on from where it stopped. If the board is full, add --erase."
    )
    return _run("mpremote", ["connect", f"port:{port}", "resume", *arguments], advice, folder, on_line)


def _esptool(port: str, *arguments: str, on_line: LineCallback | None = None) -> str:
    advice = "Hold the board's BOOT button, tap RESET, let go, and run this again. Or try another cable."
    # Over a chip's own USB port, the usual reset leaves it in a bootloader that was entered by holding BOOT.
    # On chips that cannot be reset by their watchdog, esptool falls back to the usual reset.
    return _run("esptool", ["--port", port, "--after", "watchdog-reset", *arguments], advice, None, on_line)


def _run(
    program: str, arguments: list[str], advice: str, folder: Path | None, on_line: LineCallback | None
) -> str:
    command = [sys.executable, "-P", "-u", "-X", "utf8", "-m", program, *arguments]
    lines: list[str] = []
    with Popen(
        command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, encoding="utf-8", errors="replace"
    ) as process:
        try:
            while line := _next_line(process):
                lines.append(line)
                if on_line:
                    on_line(line)
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise UserError(f"{program} failed: {_cause(lines)}\n{advice}")
    return "".join(lines)


def _next_line(process: Popen[str]) -> str:
    """Reads a line of output. Kills a program that hangs, as mpremote does when a board stops answering."""
    assert process.stdout
    watchdog = Timer(OUTPUT_TIMEOUT_S, process.kill)
    watchdog.start()
    try:
        line: str = process.stdout.readline()
    finally:
        watchdog.cancel()
    return line


def _cause(lines: list[str]) -> str:
    """The program's last error line. Other output is left out, since it may echo a file that holds secrets."""
    errors = [line for line in lines if _ERROR_LINE.match(line)]
    return errors[-1].strip() if errors else "the board stopped answering."
