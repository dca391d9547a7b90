"""What the ESP32 and unix MicroPython have in common as a `Board`."""

import gc
import json
import os
import sys
import time

from wakepost_node import const
from wakepost_node.settings import DATA_FOLDER, FILE, USER_FOLDER, Settings

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from wakepost_node.hw.link import Link

_ENOENT = const(2)


def _exists(path: str) -> bool:
    try:
        os.stat(path)
    except OSError:
        return False
    return True


def _add_to_path(root: str) -> None:
    """Only if the user has copied code there, since each folder on the path slows the import of built-in modules."""
    for name in os.listdir(root):
        if name in (USER_FOLDER, "lib") or (name.endswith("py") and name not in ("boot.py", "main.py")):
            sys.path.extend((root, root + "lib"))
            return


class Folder:
    """A `Flash`. On littlefs a file changes only when it is closed, and then atomically."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.written = False

    def read(self, name: str, start: int = 0, size: int = 65536) -> bytes:
        try:
            with open(self._path + "/" + name, "rb") as file:
                size = min(size, file.seek(0, 2) - start)  # `read` allocates all that it is asked for
                file.seek(start)
                data: bytes = file.read(max(size, 0))
                return data
        except OSError as error:
            if error.errno != _ENOENT:
                raise
            return b""

    def write(self, name: str, data: bytes) -> None:
        # Not in place: a write that fails for lack of room would leave the file empty.
        self._put("new", "wb", data)
        os.rename(self._path + "/new", self._path + "/" + name)

    def append(self, name: str, data: bytes) -> None:
        self._put(name, "ab", data)

    def remove(self, name: str) -> None:
        os.remove(self._path + "/" + name)

    def names(self) -> "Iterator[str]":
        for entry in os.ilistdir(self._path):
            yield entry[0]

    def _put(self, name: str, mode: str, data: bytes) -> None:
        self.written = True
        with open(self._path + "/" + name, mode) as file:
            file.write(data)


class Host:
    """The settings, flash and module loading of a `Board`. A subclass adds the clock, RTC memory, link and pins."""

    link: "Link"
    used_disk = False  # whether this wake may have written in the folder `update`

    def __init__(self, root: str, from_sleep: bool, on_trial: bool) -> None:
        """`root` ends in a slash."""
        self.loaded_ms: Any = time.ticks_ms()
        self.on_trial = on_trial
        self._root = root
        try:
            file = open(root + ("update/settings.new" if on_trial else "update/settings"))  # noqa: SIM115
        except OSError:
            if on_trial:
                raise
            file = open(root + FILE)  # noqa: SIM115
        with file:
            self.settings = Settings(json.load(file), check=not from_sleep)
        if not (from_sleep or _exists(root + DATA_FOLDER)):  # each look-up costs littlefs many reads
            os.mkdir(root + DATA_FOLDER)
        self.flash = Folder(root + DATA_FOLDER)
        self._unsearched = root  # until it has been searched for the user's own code

    def ticks_ms(self) -> int:
        return self.link.ticks_ms()

    def startup_ticks(self) -> tuple[int, int, int]:
        return self.loaded_ms, self.loaded_ms, self.loaded_ms

    async def sleep_ms(self, duration_ms: int) -> None:
        time.sleep_ms(duration_ms)

    def random(self, below: int) -> int:
        return int.from_bytes(os.urandom(4), "big") % below

    def unload_overlays(self) -> None:
        """Only a bundle has overlays."""
        for name in list(sys.modules):
            if name.startswith("wpo_"):
                for owner, methods in getattr(sys.modules.pop(name), "methods", ()):
                    for method in methods.split():
                        setattr(owner, method, None)  # a class keeps a reference to what is merely deleted
                        delattr(owner, method)
        gc.collect()  # now, so that what loads next takes their place

    def build(self) -> str | None:
        bundle = Folder(self._root[:-1]).read("update/bundle.new" if self.on_trial else "update/bundle", 4, 6)
        return bundle.hex() or None

    def disk(self) -> "Any":
        from wakepost_node.hw.disk import Disk

        self.used_disk = True
        return Disk(self._root)

    def load(self, name: str) -> "Any":
        if self._unsearched and not _exists("/fw/wakepost_node/drivers/%s.mpy" % name):
            _add_to_path(self._unsearched)
            self._unsearched = ""
        for package in (USER_FOLDER, "wakepost_node.drivers"):
            try:
                return __import__(package + "." + name, None, None, [name])
            except ImportError as error:
                if not str(error).endswith(("'%s'" % package, "'%s.%s'" % (package, name))):
                    raise  # the file is there, and something that it imports is not
        raise ValueError("there is no driver or file named " + name)
