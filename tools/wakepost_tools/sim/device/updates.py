"""A simulated board's bundle and settings, and the updates that change them.

The download, the installation and the trial boots are the firmware's own. Only the new code is a stand-in: the bundle
holds one file, whose first word says how that code behaves.
"""

import errno
import json
import zlib
from collections.abc import Callable
from functools import lru_cache
from random import Random
from typing import Any, Final

from wakepost_node.update.files import BUNDLE, NEW_SETTINGS, SETTINGS
from wakepost_tools.flash.plan import bundle
from wakepost_tools.flash.plan.package import Changes, Description
from wakepost_tools.sim.device.disk import Disk
from wakepost_tools.sim.scenario.events import UpdateChange

WIFI: Final = {"ssid": "simulated", "password": "the router's"}
_CODE: Final = "wakepost_node/simulated"
_CODE_BYTES: Final = 3500
_FLASHED_BUNDLE: Final = bundle.pack({_CODE: b"good"})


def make_update(description: bytes, change: UpdateChange, random: Random) -> tuple[bytes, bytes]:
    """The package of an update for a simulated board, and the board's description afterwards."""
    board, changes = Description.parse(description), Changes()
    if change == "wrong-address":
        changes.settings = {"host": "nowhere.invalid"}
    elif change == "wrong-password" and "cellular" in board.settings:
        changes.settings = {"cellular": board.settings["cellular"] | {"password": "wrong"}}
    elif change == "wrong-password":
        changes.settings = {"wifi": WIFI | {"password": random.randbytes(6).hex()}}
    else:
        changes.code = {_CODE: f"{change} ".encode() + random.randbytes(_CODE_BYTES)}
    return changes.package(board, ""), changes.applied_to(board).encode()


@lru_cache(maxsize=32)  # A fleet's boards boot the same few.
def _read_bundle(data: bytes) -> tuple[str, str]:
    """Its build's name, and how its code behaves."""
    return bundle.build_id(data), bundle.unpack(data).get(_CODE, b"good").partition(b" ")[0].decode()


class Program:
    """The files that a board boots from. `store` makes each change, by calling its argument, unless the power fails."""

    def __init__(self, values: dict[str, Any], store: Callable[[Callable[[], None]], None]) -> None:
        self._flashed = values if "cellular" in values else values | {"wifi": WIFI}
        self._store = store
        self.reset()

    def reset(self) -> None:
        """As after `wakepost flash`."""
        self.files = {BUNDLE: _FLASHED_BUNDLE, SETTINGS: json.dumps(self._flashed).encode()}
        self.boot()

    def boot(self) -> None:
        """Chooses the bundle and settings, as `main.py` does."""
        self.disk = Disk(self)
        path = BUNDLE if BUNDLE in self.files else self.disk.choose()
        running, self.disk.running = self.files[path], path != BUNDLE
        self.values = self.disk.load(NEW_SETTINGS) if self.disk.running else self.disk.load_settings()
        self.build, self.behaviour = _read_bundle(running)
        self.working_network = self._find_working_network()
        self.finds_gateway = bool(self.values["host"] == self._flashed["host"])

    def _find_working_network(self) -> int | None:
        """The index of the first network that the board can join, if any."""
        if cellular := self.values.get("cellular"):
            return None if "password" in cellular else 0
        networks = [self.values["wifi"], *self.values["wifi"].get("fallbacks", [])]
        return next(
            (index for index, each in enumerate(networks) if each["password"] == WIFI["password"]), None
        )

    # What `Disk` calls.

    def read(self, path: str) -> bytes:
        if path not in self.files:
            raise OSError(errno.ENOENT, path)
        return self.files[path]

    def create(self, path: str, append: bool) -> bytes:
        if path not in self.files:
            self.write(path, b"")
        return self.files[path] if append else b""

    def write(self, path: str, data: bytes) -> None:
        self._store(lambda: self.files.update({path: data}))

    def rename(self, source: str, target: str) -> None:
        self.read(source)
        self._store(lambda: self.files.update({target: self.files.pop(source)}))

    def remove(self, path: str) -> None:
        if path in self.files:
            self._store(lambda: self.files.__delitem__(path))

    def decompress(self, data: bytes) -> bytes:
        return zlib.decompressobj().decompress(data)

    def platform(self) -> dict[str, Any]:
        return {"machine": "simulated", "micropython": [1, 29, 0], "bytecode": 6, "flash": 2**21}
