"""A board's files. They count their wear, and behave in a power cut as littlefs does."""

import errno
import math
from collections.abc import Callable
from random import Random

BLOCK_BYTES = 4096
# littlefs stores a file this small in its folder's metadata block, which it erases once in about thirty changes.
MAX_INLINE_BYTES = 128
INLINE_ERASES = 0.03


class Flash:
    """Implements the firmware's `Flash`. The board decides when the power fails, through two callbacks.

    `check_power` is called before each change. `store` is called with a file's name and new content, to put that in
    `files`. If the power fails meanwhile, it leaves one of `interrupted_outcomes` there.
    """

    def __init__(self, check_power: Callable[[], None], store: Callable[[str, bytes], None]) -> None:
        self._check_power = check_power
        self._store = store
        self.files: dict[str, bytes] = {}
        self.erases = 0.0

    def read(self, name: str, start: int = 0, size: int = 65_536) -> bytes:
        return self.files.get(name, b"")[start : start + size]

    def names(self) -> list[str]:
        return list(self.files)

    def write(self, name: str, data: bytes) -> None:
        self._replace(name, bytes(data), math.ceil(len(data) / BLOCK_BYTES))

    def append(self, name: str, data: bytes) -> None:
        erases = 1 + len(data) / BLOCK_BYTES  # littlefs copies the last block.
        self._replace(name, self.files.get(name, b"") + data, erases)

    def remove(self, name: str) -> None:
        self._check_power()
        if self.files.pop(name, None) is None:
            raise OSError(errno.ENOENT, name)
        self.erases += INLINE_ERASES

    def damage(self, random: Random) -> str:
        """Changes a byte of one file, cuts it short, empties it or deletes it. Returns its name."""
        name = random.choice(sorted(self.files))
        content = self.files.pop(name)
        at = random.randrange(len(content) or 1)
        changed = content[:at] + bytes(byte ^ 0xFF for byte in content[at : at + 1]) + content[at + 1 :]
        if (left := random.choice([changed, content[:at], b"", None])) is not None:
            self.files[name] = left
        return name

    def interrupted_outcomes(self, name: str, content: bytes) -> list[bytes | None]:
        """What a file may hold after a power cut during a write. None means that it does not exist."""
        return [self.files.get(name), self.files.get(name, b""), content]

    def _replace(self, name: str, content: bytes, erases: float) -> None:
        self._check_power()
        self.erases += INLINE_ERASES if len(content) <= MAX_INLINE_BYTES else erases
        self._store(name, content)
