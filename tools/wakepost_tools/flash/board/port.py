"""Finds the board's serial port, and interrupts the board to get MicroPython's prompt."""

import errno
import os
import sys
import time
from contextlib import suppress
from enum import Enum, auto

import serial
from serial.tools import list_ports

from wakepost_gateway.errors import UserError

SILICON_LABS = 0x10C4
# Espressif's own USB, and the USB-to-serial chips that boards use: Silicon Labs, WCH, FTDI and Prolific.
USB_VENDORS = (0x303A, SILICON_LABS, 0x1A86, 0x0403, 0x067B)
POLL_INTERVAL_S = 0.05
SETTLE_S = 1.5  # A port that has just appeared may be refused until the system has set it up.


class BoardState(Enum):
    """What a board's reply to Ctrl-C shows about its state."""

    PROMPT = auto()
    NO_PROGRAM = auto()
    BAD_FILE_SYSTEM = auto()
    SILENT = auto()


_KNOWN_OUTPUT = {
    b">>> ": BoardState.PROMPT,
    b"invalid header: 0x": BoardState.NO_PROGRAM,  # From the ROM.
    b"waiting for download": BoardState.NO_PROGRAM,
    b"No bootable app": BoardState.NO_PROGRAM,  # From the bootloader.
    b"appears to be corrupted": BoardState.BAD_FILE_SYSTEM,  # From MicroPython.
}


class Port:
    """The port given with `--port`, or else the one that has a board on it.

    The search is repeated at each use, since a chip's built-in USB port disappears during deep sleep and may come
    back under another name.
    """

    def __init__(self, name: str | None) -> None:
        self._fixed_name = name

    @property
    def name(self) -> str:
        name = self._find()
        if name and name.startswith("/") and not os.path.exists(name):
            raise UserError(f"There is no port {name}. Check the cable, or leave out --port to search.")
        if name:
            return name
        raise UserError(
            "No board is plugged in. Use a cable that carries data, and not only power. If the board is "
            "asleep, hold BOOT, tap RESET and let go. If it has an unusual USB chip, name it with --port."
        )

    def probe(self, timeout_s: float) -> BoardState:
        """Sends Ctrl-C until the board answers. This does not reset it, so its RTC memory is preserved."""
        deadline = time.monotonic() + timeout_s
        failing_since = None
        while True:
            try:
                if name := self._find():
                    return _probe(name, deadline)
            except ValueError as error:
                raise UserError(f"Cannot use the port {name}: {error}.") from None
            except OSError as error:
                problem = _explain_open_error(str(name), error)
                failing_since = (failing_since or time.monotonic()) if problem else None
                if failing_since and time.monotonic() > failing_since + SETTLE_S:
                    raise UserError(problem) from None
            if time.monotonic() > deadline and not failing_since:
                return BoardState.SILENT
            time.sleep(POLL_INTERVAL_S)

    def _find(self) -> str | None:
        if self._fixed_name:
            return self._fixed_name
        ports = sorted(port for port in list_ports.comports() if port.vid in USB_VENDORS)
        if len(ports) > 1:
            choices = "".join(f"\n  --port {port.device}  ({port.description})" for port in ports)
            raise UserError(f"More than one board is plugged in. Unplug the others, or choose:{choices}")
        return ports[0].device if ports else None


def _open(name: str) -> serial.SerialBase:
    """Opens the port without resetting the board, which happens whenever RTS is set and DTR is not."""
    connection = serial.serial_for_url(
        name, 115200, timeout=POLL_INTERVAL_S, write_timeout=1, exclusive=True, do_not_open=True
    )
    # On opening, Windows' CP210x driver sets the two lines at different times. So there we set them, DTR first.
    by_hand = sys.platform == "win32" and any(
        port.device.lower() == name.lower() and port.vid == SILICON_LABS for port in list_ports.comports()
    )
    if by_hand:
        connection.dtr = connection.rts = False
    connection.open()
    if by_hand:
        connection.dtr = True
        connection.rts = True
    return connection


def _probe(name: str, deadline: float) -> BoardState:
    with _open(name) as connection:
        try:
            received = b""
            while time.monotonic() < deadline:
                with suppress(serial.SerialTimeoutException):  # Other firmware may never read its USB port.
                    # Ctrl-C, then Ctrl-B to leave the raw REPL of an interrupted run.
                    connection.write(b"\x03\x02")
                received = received[-100:] + connection.read(4096)
                for text, state in _KNOWN_OUTPUT.items():
                    if text in received:
                        return state
            return BoardState.SILENT
        finally:
            with suppress(OSError):
                connection.rts = False  # Before DTR drops, or the board's circuit would reset it.


def _explain_open_error(name: str, error: OSError) -> str | None:
    """Advice for a port that is busy or forbidden. None for other errors, such as a port that is not there yet."""
    if error.errno in (errno.EBUSY, errno.EAGAIN) or (
        sys.platform == "win32" and "PermissionError" in str(error)
    ):
        return f"{name} is in use. Close the serial monitor, Thonny or mpremote that has it open."
    if error.errno == errno.EACCES:
        return (
            f"You have no permission to use {name}. Run `sudo usermod -aG dialout $USER` (on Arch, the "
            "group is uucp), and then log out and in again."
        )
    return None
