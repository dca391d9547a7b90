"""A board's files. They count their wear, and behave in a power cut as littlefs does."""

import errno
import math
from collections.abc import Callable
from random import Random
from typing import Final

from wakepost_tools.sim.swap import Swap

BLOCK_BYTES: Final = 4096
# littlefs stores a file this small in its folder's metadata block, which it erases once in about thirty changes.
MAX_INLINE_BYTES: Final = 128
INLINE_ERASES: Final = 0.03
MAX_BYTES_IN_MEMORY: Final = 1000  # A larger file is kept in the swap file.


class Flash:
    """Implements the firmware's `Flash`. The board decides when the power fails, through two callbacks.

    `check_power` is called before each change. `store` is called with a file's name and new content, and
    calls `put`. If the power fails meanwhile, it puts one of `interrupted_outcomes` there instead.
    """

    def __init__(
        self, swap: Swap, check_power: Callable[[], None], store: Callable[[str, bytes], None]
    ) -> None:
        self._swap = swap
        self._check_power = check_power
        self._store = store
        self.files: dict[str, bytes | int] = {}  # Each one's content, or its number in the swap file.
        self.erases = 0.0

    def read(self, name: str, start: int = 0, size: int = 65_536) -> bytes:
        return self._content(name)[start : start + size]

    def names(self) -> list[str]:
        return list(self.files)

    def write(self, name: str, data: bytes) -> None:
        self._replace(name, bytes(data), math.ceil(len(data) / BLOCK_BYTES))

    def append(self, name: str, data: bytes) -> None:
        erases = 1 + len(data) / BLOCK_BYTES  # littlefs copies the last block.
        self._replace(name, self._content(name) + data, erases)

    def remove(self, name: str) -> None:
        self._check_power()
        if name not in self.files:
            raise OSError(errno.ENOENT, name)
        self._free(self.files.pop(name))
        self.erases += INLINE_ERASES

    def put(self, name: str, content: bytes) -> None:
        self._free(self.files.get(name, b""))
        self.files[name] = self._swap.add_file(content) if len(content) > MAX_BYTES_IN_MEMORY else content

    def clear(self) -> None:
        while self.files:
            self._free(self.files.popitem()[1])

    def damage(self, random: Random) -> str:
        """Changes a byte of one file, cuts it short, empties it or deletes it. Returns its name."""
        name = random.choice(sorted(self.files))
        content = self._content(name)
        self._free(self.files.pop(name))
        at = random.randrange(len(content) or 1)
        changed = content[:at] + bytes(byte ^ 0xFF for byte in content[at : at + 1]) + content[at + 1 :]
        if (left := random.choice([changed, content[:at], b"", None])) is not None:
            self.put(name, left)
        return name

    def interrupted_outcomes(self, name: str, content: bytes) -> list[bytes | None]:
        """What a file may hold after a power cut during a write. None means that it does not exist."""
        before = self._content(name)
        return [before if name in self.files else None, before, content]

    def _content(self, name: str) -> bytes:
        file = self.files.get(name, b"")
        return file if isinstance(file, bytes) else self._swap.file(file)

    def _free(self, file: bytes | int) -> None:
        if isinstance(file, int):
            self._swap.remove_file(file)

    def _replace(self, name: str, content: bytes, erases: float) -> None:
        self._check_power()
        self.erases += INLINE_ERASES if len(content) <= MAX_INLINE_BYTES else erases
        self._store(name, content)
