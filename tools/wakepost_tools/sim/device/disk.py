"""The firmware's `Disk` for a simulated board, over whole files. `guest.py` runs it on MicroPython too."""

import io

from wakepost_node.update.trial_boot import TrialBoot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Writer:
    """As on littlefs, the file changes only when it is closed."""

    def __init__(self, files: "Any", path: str, data: bytes) -> None:
        self._files, self._path, self._data = files, path, data

    def write(self, data: bytes) -> None:
        self._data += bytes(data)

    def __enter__(self) -> "_Writer":
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        if kind is None:
            self._files.write(self._path, self._data)


class Disk(TrialBoot):
    running = False  # whether this boot runs an update on trial

    def __init__(self, files: "Any") -> None:
        """`files` is a board's `updates.Program`, or a proxy for it."""
        super().__init__("", self._open, files.rename)
        self._files = files
        self.remove, self.platform = files.remove, files.platform

    def finish(self, sleep_ms: int, error: "BaseException | None") -> int:
        return super().finish(sleep_ms, error) if self.running else sleep_ms

    def decompress(self, file: io.BytesIO) -> io.BytesIO:
        return io.BytesIO(self._files.decompress(file.read()))

    def _open(self, path: str, mode: str) -> "Any":
        if mode == "rb":
            return io.BytesIO(self._files.read(path))
        return _Writer(self._files, path, self._files.create(path, mode == "ab"))
