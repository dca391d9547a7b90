"""Files in flash: JSON documents with a format version and a CRC, and writes that make room when flash is full."""

import json
from binascii import crc32

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wakepost_node.board import Flash

FORMAT = b"\x01"
_ENOENT = const(2)
_ENOSPC = const(28)


def add_checksum(data: bytes, seed: int = 0) -> bytes:
    """Puts the format version and a CRC in front of `data`."""
    crc: int = crc32(data, seed)
    return FORMAT + crc.to_bytes(4, "big") + data


def strip_checksum(stored: bytes, seed: int = 0) -> bytes:
    """Reverses `add_checksum`. Returns no bytes if `stored` is empty, damaged, or of another format or seed."""
    data = stored[5:]
    return data if stored.startswith(FORMAT + crc32(data, seed).to_bytes(4, "big")) else b""


class Files:
    def __init__(self, flash: "Flash", make_room: "Callable[[], bool]") -> None:
        """`make_room` is called when flash is full. It deletes something, and returns whether it could."""
        self.flash = flash
        self._make_room = make_room

    def read(self, name: str, start: int = 0, size: int = 65536) -> bytes:
        """A file that cannot be read is damaged, and reads as empty."""
        try:
            return self.flash.read(name, start, size)
        except OSError:
            return b""

    def load(self, name: str) -> "Any":
        """A JSON document, or None if its file is missing or damaged."""
        data = strip_checksum(self.read(name))
        return json.loads(data.decode()) if data else None

    def save(self, name: str, document: object, may_drop: bool = True) -> None:
        """Unless it `may_drop` readings to make room, it raises `OSError` when flash is full."""
        data = add_checksum(json.dumps(document, separators=(",", ":")).encode())
        self._write(self.flash.write, name, data, may_drop)

    def append(self, name: str, data: bytes) -> None:
        self._write(self.flash.append, name, data, True)

    def remove(self, name: str) -> None:
        """Does nothing if there is no such file."""
        try:
            self.flash.remove(name)
        except OSError as error:
            if error.args[0] != _ENOENT:
                raise

    def _write(self, write: "Callable[[str, bytes], None]", name: str, data: bytes, may_drop: bool) -> None:
        while True:
            try:
                return write(name, data)
            except OSError as error:
                if error.args[0] != _ENOSPC or not (may_drop and self._make_room()):
                    raise
