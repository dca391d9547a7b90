"""A board's files, which behave under a power cut as littlefs does, and count their wear."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wakepost_tools.sim.device.board import Board

BLOCK = 4096
INLINE = 128  # A file this small lives in its folder's log, which is erased once in some thirty changes.
INLINE_ERASES = 0.03


class Flash:
    def __init__(self, board: "Board") -> None:
        self._board = board
        self.files: dict[str, bytes] = {}
        self.erases = 0.0

    def read(self, name: str, start: int = 0, size: int = 65_536) -> bytes:
        return self.files.get(name, b"")[start : start + size]

    def names(self) -> list[str]:
        return list(self.files)

    def write(self, name: str, data: bytes) -> None:
        self._store(name, bytes(data), math.ceil(len(data) / BLOCK))

    def append(self, name: str, data: bytes) -> None:
        self._store(
            name, self.files.get(name, b"") + data, 1 + len(data) / BLOCK
        )  # The last block is copied.

    def remove(self, name: str) -> None:
        self._board.step()
        self.files.pop(name, None)
        self.erases += INLINE_ERASES

    def _store(self, name: str, content: bytes, erases: float) -> None:
        board = self._board
        board.step()
        self.erases += INLINE_ERASES if len(content) <= INLINE else erases
        if board.strikes(board.faults.cut_in_flash_write, "power cut in a flash write"):
            old_or_empty = self.files.get(name, b"")
            outcome = board.rng.choice([None, old_or_empty, content])
            if outcome is not None:
                self.files[name] = outcome
            board.supply.fuse = 0
            board.step()
        self.files[name] = content
        board.book.written(name)
