"""The board's `/main.py`: it mounts the bundle, runs one wake from it, and always ends in deep sleep.

Only USB replaces this file, so all that can live in the bundle does. A `main.py` that raises or returns leaves the
board awake at the REPL until its battery is flat, so nothing but Ctrl-C may end it.
"""

import sys

sys.path[:] = [".frozen"]  # otherwise even `import time` searches flash first, at hundreds of reads

import gc
import io
import struct
import time
from hashlib import sha256

import machine
import micropython
import vfs

SLEEP_AFTER_ERROR_MS = 600000

trial = None  # a `trial_boot.TrialBoot`, if this boot found an update on trial


class Bundle:
    """A bundle, as just enough of a file system for `import`. `docs/design/on-the-board.md` gives the format."""

    def __init__(self, path: str) -> None:
        self._file = file = open(path, "rb")
        magic, self.digest, count = struct.unpack(">4s32sH", file.read(38))
        if magic != b"WPB\x01":
            raise OSError(path + " is not a bundle of version 1")
        self._index = file.read(count * 20)

    def mount(self, readonly: bool, mkfs: bool) -> None:
        pass

    def umount(self) -> None:
        self._file.close()

    def stat(self, path: str) -> tuple[int, ...]:
        return (0x8000 if self._find(path)[1] else 0x4000,) + (0,) * 9  # an entry with no bytes is a folder

    def open(self, path: str, mode: str) -> io.BytesIO:
        offset, size, digest = self._find(path)
        self._file.seek(offset)
        data = self._file.read(size)
        if sha256(data).digest()[:6] != digest:  # damaged bytecode could crash MicroPython itself
            raise OSError(path + " is damaged in the bundle")
        return io.BytesIO(data)

    def _find(self, path: str) -> tuple[int, int, bytes]:
        at = self._index.find(sha256(path[1:].encode()).digest()[:6])
        if at < 0:
            raise OSError(2)  # ENOENT
        return struct.unpack_from(">II6s", self._index, at + 6)


def mount(root: str) -> Bundle:
    """Chooses the bundle in the folder `root`, which ends in a slash, and makes `import` use it."""
    # Collecting early keeps what is live packed together, and so leaves large blocks for the backlog and TLS.
    gc.threshold(8192)
    try:
        bundle = Bundle(root + "update/bundle")
    except OSError:  # it is moved aside for a trial, so that a routine wake has no other file to look up
        global trial
        sys.path.append(root + "update")
        trial = __import__("wakepost_trial").TrialBoot(root, open, __import__("os").rename)
        sys.path.pop()
        bundle = Bundle(root + trial.choose())
    vfs.mount(bundle, "/fw")
    sys.path.insert(0, "/fw")
    return bundle


def main() -> None:
    failure = None
    try:
        if machine.reset_cause() != machine.DEEPSLEEP_RESET:
            print("wakepost: press Ctrl-C now for the REPL")
            time.sleep_ms(2000)
        watchdog = machine.WDT(timeout=60000)
        mount("/")
        from wakepost_node.hw.esp32 import run_wake

        sleep_ms = run_wake(watchdog.feed, bool(trial and trial.running))
    except KeyboardInterrupt:
        micropython.kbd_intr(-1)  # ignore further Ctrl-Cs, since tools send several
        try:
            machine.WDT(timeout=3600000)  # it cannot be stopped, and so restarts a board left at the REPL
            if "/fw" not in sys.path:
                mount("/")
            from wakepost_node.hw.esp32 import stop_for_developer

            stop_for_developer()
        finally:
            sys.path.extend(("", "/lib"))
            micropython.kbd_intr(3)
        return
    except BaseException as error:  # `sys.exit()` in a user's file too
        sys.print_exception(error)
        sleep_ms, failure = SLEEP_AFTER_ERROR_MS, error
    if trial:
        sleep_ms = trial.finish(sleep_ms, failure)
    print("wakepost: sleep", sleep_ms)
    machine.deepsleep(sleep_ms)


if __name__ == "__main__":
    main()
