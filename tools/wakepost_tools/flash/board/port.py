"""The serial port: finding it, and catching the board on it at MicroPython's prompt."""

import errno
import os
import sys
import time
from contextlib import suppress
from enum import Enum, auto

import serial
from serial.tools import list_ports

from wakepost_gateway.errors import UserError

# Espressif's own USB, and the bridges that boards carry: Silicon Labs, WCH, FTDI and Prolific.
USB_VENDORS = (0x303A, 0x10C4, 0x1A86, 0x0403, 0x067B)
KNOCK_S = 0.05
SETTLE_S = 1.5  # A port that has just appeared may be refused until the system has set it up.


class Answer(Enum):
    PROMPT = auto()
    NO_PROGRAM = auto()
    BAD_FILE_SYSTEM = auto()
    SILENCE = auto()


_SIGNS = {
    b">>> ": Answer.PROMPT,
    b"invalid header: 0x": Answer.NO_PROGRAM,  # From the ROM.
    b"waiting for download": Answer.NO_PROGRAM,
    b"No bootable app": Answer.NO_PROGRAM,  # From the bootloader.
    b"appears to be corrupted": Answer.BAD_FILE_SYSTEM,  # From MicroPython.
}


class Port:
    """A chip's own USB port vanishes while it sleeps, and may come back under another name."""

    def __init__(self, name: str | None) -> None:
        self._given = name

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

    def knock(self, patience_s: float) -> Answer:
        """Sends Ctrl-C until something answers. The board is not reset, so its RTC memory is safe."""
        deadline = time.monotonic() + patience_s
        refused_since = None
        while True:
            try:
                if name := self._find():
                    return _knock(name, deadline)
            except ValueError as error:
                raise UserError(f"Cannot use the port {name}: {error}.") from None
            except OSError as error:
                refusal = _refusal(str(name), error)
                refused_since = (refused_since or time.monotonic()) if refusal else None
                if refused_since and time.monotonic() > refused_since + SETTLE_S:
                    raise UserError(refusal) from None
            if time.monotonic() > deadline and not refused_since:
                return Answer.SILENCE
            time.sleep(KNOCK_S)

    def _find(self) -> str | None:
        if self._given:
            return self._given
        ports = sorted(port for port in list_ports.comports() if port.vid in USB_VENDORS)
        if len(ports) > 1:
            choices = "".join(f"\n  --port {port.device}  ({port.description})" for port in ports)
            raise UserError(f"More than one board is plugged in. Unplug the others, or choose:{choices}")
        return ports[0].device if ports else None


def _knock(name: str, deadline: float) -> Answer:
    with serial.serial_for_url(name, 115200, timeout=KNOCK_S, write_timeout=1, exclusive=True) as line:
        try:
            heard = b""
            while time.monotonic() < deadline:
                with suppress(serial.SerialTimeoutException):  # Other firmware may never read its USB port.
                    line.write(b"\x03\x02")  # Ctrl-B leaves the raw prompt, where an interrupted run ends.
                heard = heard[-100:] + line.read(4096)
                for sign, answer in _SIGNS.items():
                    if sign in heard:
                        return answer
            return Answer.SILENCE
        finally:
            with suppress(OSError):
                line.rts = False  # Before DTR drops, or the board's circuit would reset it.


def _refusal(name: str, error: OSError) -> str | None:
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
