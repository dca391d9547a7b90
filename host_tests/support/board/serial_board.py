"""An ESP32 on a serial line, for real esptool and real mpremote: `SerialBoard(folder).port`.

The line is a loopback socket. Behind it is either the bootloader, or real MicroPython on a pty with
`folder` as its file system. A socket has no DTR or RTS, so esptool's first frame counts as a reset.
"""

import os
import select
import shutil
import socket
import subprocess
import threading
import tty
from contextlib import suppress

from host_tests.support.board.bootloader import FLASH_SIZE, Bootloader
from host_tests.support.programs.processes import program

PRELUDE = """
import os, sys, vfs
vfs.umount("/")
vfs.mount(vfs.VfsPosix({folder!r}), "/")

class Os:
    def __getattr__(self, name, os=os):
        return getattr(os, name)
    def uname(self):
        return self
    machine = "Generic module with {chip}"

class Machine:
    def reset(self):
        raise SystemExit

class Sys:
    class implementation:
        version, _mpy = {version}, sys.implementation._mpy

sys.modules.update(os=Os(), machine=Machine(), sys=Sys)
"""


class SerialBoard:
    """`state` is "blank", "awake" (at the prompt), "asleep", "other firmware" or "bad file system"."""

    def __init__(self, folder, state="blank", chip="esp32"):
        folder.mkdir(exist_ok=True)
        self.folder, self.chip = folder, chip
        self.flash = bytearray(b"\xff" * FLASH_SIZE)
        self.has_micropython = state in ("awake", "asleep")
        self.junk_in_flash = False
        self.version = (1, 29, 0)  # Of its MicroPython.
        # On a chip's own USB port, esptool's usual reset then stays in the bootloader.
        self.boot_was_held = False
        self.hard_resets = self.erasures = self.restarts = self.bytes_received = 0
        self.unplug_after = None  # The connection is cut once this many bytes have been received.
        self.state = state
        self._interpreter = self._terminal = None
        self._micropython = program("micropython")
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = f"socket://127.0.0.1:{self._server.getsockname()[1]}"
        self.mac = self._server.getsockname()[1]  # No two boards share it.
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def wake(self):
        """Simulates a timer wake that Ctrl-C interrupts, which leaves the board at the prompt."""
        self.state = "awake"

    def tap_reset(self):
        self.boot_was_held = False
        self._hard_reset(erased=False)

    def close(self):
        self._closing = True
        self._thread.join()
        self._server.close()
        self._stop_interpreter()

    def _serve(self):
        while not self._closing:
            self._step([self._server], lambda _: self._accept(), lambda output: None)

    def _accept(self):
        line, bootloader, connected = self._server.accept()[0], None, True
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def receive(_):
            nonlocal bootloader, connected
            data = line.recv(65536)
            self.bytes_received += len(data)
            if not data or (self.unplug_after and self.bytes_received > self.unplug_after):
                connected = False
                if data:
                    self.unplug_after = None
                    self._stop_interpreter()
            elif bootloader or data.startswith(b"\xc0"):
                self.state, bootloader = (
                    "bootloader",
                    bootloader or Bootloader(self.chip, self.flash, self.mac),
                )
                line.sendall(bootloader.receive(data))
            elif self._terminal:
                os.write(self._terminal, data)
            elif self.state == "blank":
                line.sendall(b"invalid header: 0xffffffff\r\n")
            elif self.state == "bad file system":
                line.sendall(b"The filesystem appears to be corrupted.\r\n")

        with line, suppress(ConnectionError):
            while connected and not self._closing:
                self._step([line], receive, line.sendall)
        if bootloader:
            self.boot_was_held &= not bootloader.watchdog_started
            self._hard_reset(bootloader.erased)

    def _step(self, sockets, on_socket, on_output):
        if self.state != "awake":
            self._stop_interpreter()
        elif not self._interpreter:
            self._start_interpreter()
        for ready in select.select(sockets + [self._terminal] * bool(self._terminal), [], [], 0.02)[0]:
            if ready in sockets:
                on_socket(ready)
                return
            try:
                output = os.read(self._terminal, 65536)
            except OSError:  # machine.reset(): the firmware runs, and goes to sleep.
                self.restarts, self.state = self.restarts + 1, "asleep"
            else:
                on_output(output)

    def _hard_reset(self, erased):
        self.hard_resets += 1
        if erased:
            self.erasures, self.junk_in_flash = self.erasures + 1, False
            shutil.rmtree(self.folder)
            self.folder.mkdir()
        if b"MicroPython" in self.flash:
            self.has_micropython, self.version = True, (1, 29, 0)
        if self.boot_was_held:
            self.state = "bootloader"
        elif self.has_micropython:
            self.state = "bad file system" if self.junk_in_flash else "awake"
        else:
            self.state = "blank"

    def _start_interpreter(self):
        self._terminal, theirs = os.openpty()
        tty.setraw(theirs)
        prelude = PRELUDE.format(folder=str(self.folder), chip=self.chip.upper(), version=self.version)
        command = [self._micropython, "-i", "-c", prelude]
        self._interpreter = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)

    def _stop_interpreter(self):
        if self._interpreter:
            self._interpreter.kill()
            self._interpreter.wait()
            os.close(self._terminal)
            self._interpreter = self._terminal = None
