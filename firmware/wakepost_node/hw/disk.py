"""The board's file system, as an update needs it. A routine wake does not load this."""

import os
import sys

import deflate

from wakepost_node import const
from wakepost_node.update.files import UpdateFiles

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any


class Disk(UpdateFiles):
    def __init__(self, root: str) -> None:
        super().__init__(root, open, os.rename)

    def remove(self, path: str) -> None:
        try:
            os.remove(self.root + path)
        except OSError as error:
            if error.errno != 2:  # ENOENT
                raise

    def decompress(self, file: "Any") -> "Any":
        return deflate.DeflateIO(file, deflate.ZLIB)

    def platform(self) -> "dict[str, Any]":
        implementation: Any = sys.implementation
        sizes = os.statvfs(self.root)
        return {
            "machine": implementation._machine,
            "micropython": list(implementation.version[:3]),
            "bytecode": implementation._mpy & 0xFF,
            "flash": sizes[1] * sizes[2],
        }
