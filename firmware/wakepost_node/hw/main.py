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

on_trial = False  # whether this boot runs an update that is not yet confirmed


class Bundle:
    """A bundle, as just enough of a file system for `import`. `docs/design/on-the-board.md` gives the format."""

    def __init__(self, path: str) -> None:
        self._path = path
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

    def open(self, path: str, mode: str) -> object:
        """One read is the quickest. If the heap is short of room for that, `import` reads from flash itself."""
        offset, size, digest = self._find(path)
        step = size
        if gc.mem_free() < 3 * size + 12288 and path.endswith(".mpy"):
            step = 256
            gc.threshold(1024)  # see `mount`
        self._file.seek(offset)
        found = sha256()
        for at in range(0, size, step):
            found.update(data := self._file.read(min(step, size - at)))
        if found.digest()[:6] != digest:  # damaged bytecode could crash MicroPython itself
            raise OSError(path + " is damaged in the bundle")
        if step >= size:
            return io.BytesIO(data)
        try:
            file = open(self._path, "rb")
        except OSError:  # this wake has installed an update, and so moved the bundle aside
            file = open(self._path + ".safe", "rb")
        file.seek(offset)
        return file

    def _find(self, path: str) -> tuple[int, int, bytes]:
        at = self._index.find(sha256(path[1:].encode()).digest()[:6])
        if at < 0:
            raise OSError(2)  # ENOENT
        return struct.unpack_from(">II6s", self._index, at + 6)


def load_trial(root: str):  # type: ignore[no-untyped-def]
    """A `trial_boot.TrialBoot`. Its code is not kept loaded, so that a wake on trial has as much heap as any."""
    sys.path.insert(0, root + "update")
    try:
        return __import__("wakepost_trial").TrialBoot.on_board(root)
    finally:
        sys.path.pop(0)
        sys.modules.pop("wakepost_trial", None)


def finish(root: str, sleep_ms: int, failure: BaseException | None) -> int:
    """Ends a wake that was on trial. Returns the milliseconds to sleep."""
    if not on_trial:
        return sleep_ms
    try:
        sys.modules.clear()
        return int(load_trial(root).finish(sleep_ms, failure))
    except Exception:  # the board must still sleep, and the next boot tries again
        return 10000


def mount(root: str) -> Bundle:
    """Chooses the bundle in the folder `root`, which ends in a slash, and makes `import` use it."""
    # Collecting early keeps what is live packed together, and so leaves large blocks for the backlog and TLS.
    gc.threshold(8192)
    try:
        bundle = Bundle(root + "update/bundle")
    except OSError:  # it is moved aside for a trial, so that a routine wake has no other file to look up
        global on_trial
        path = load_trial(root).choose()
        on_trial = path != "update/bundle"
        bundle = Bundle(root + path)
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

        sleep_ms = run_wake(watchdog.feed, on_trial)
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
    sleep_ms = finish("/", sleep_ms, failure)
    print("wakepost: sleep", sleep_ms)
    machine.deepsleep(sleep_ms)


if __name__ == "__main__":
    main()
