"""Flash as the firmware uses it: documents that carry a version and a CRC, and room made when it is full."""

import json
import struct
from binascii import crc32

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wakepost_node.board import Flash

FORMAT = b"\x01"
_ENOSPC = const(28)


def seal(data: bytes, layout: int = 0) -> bytes:
    return FORMAT + struct.pack(">I", crc32(data, layout)) + data


def unseal(sealed: bytes, layout: int = 0) -> bytes:
    """What was sealed, or nothing if it is missing, damaged or of another format or layout."""
    data = sealed[5:]
    return data if sealed[:5] == FORMAT + struct.pack(">I", crc32(data, layout)) else b""


class Files:
    def __init__(self, flash: "Flash", make_room: "Callable[[], bool]") -> None:
        self.flash = flash
        self._make_room = make_room

    def load(self, name: str) -> "Any":
        """A JSON document, or None."""
        data = unseal(self.flash.read(name))
        return json.loads(data.decode()) if data else None

    def store(self, name: str, document: object) -> None:
        self._with_room(self.flash.write, name, seal(json.dumps(document, separators=(",", ":")).encode()))

    def append(self, name: str, data: bytes) -> None:
        self._with_room(self.flash.append, name, data)

    def _with_room(self, write: "Callable[[str, bytes], None]", name: str, data: bytes) -> None:
        while True:
            try:
                return write(name, data)
            except OSError as error:
                if error.args[0] != _ENOSPC or not self._make_room():
                    raise
