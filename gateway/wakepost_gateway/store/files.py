"""Reading and writing files on a disk that may lose power, or have bad sectors."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp
from typing import BinaryIO

from wakepost_gateway.errors import UserError


@contextmanager
def atomic_write(path: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """Yields a temporary file, which replaces `path` if the block succeeds. Only its owner can read it.

    A crash leaves either the old content or all of the new.
    Without `sync`, the file survives a power cut only after `os.sync`.
    """
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, temporary = mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with open(descriptor, "w+b") as file:
                yield file
                file.flush()
                if sync:
                    os.fsync(descriptor)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        if sync:
            sync_folder(path.parent)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def sync_folder(path: Path) -> None:
    """Makes a rename in this folder survive a power cut. Windows has no way to sync a folder."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some network shares cannot sync a folder either.
                raise
        finally:
            os.close(descriptor)


def open_private(path: Path) -> BinaryIO:
    """Opens a file for writing in place, with no buffer. If it is missing, it is made for its owner alone."""
    return open(path, "r+b", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600))


def sync_data(file: BinaryIO) -> None:
    """Linux has a cheaper call than `fsync`, which leaves out the file's times."""
    (os.fdatasync if sys.platform == "linux" else os.fsync)(file)


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """What is past the end of the file, or on a bad sector, reads as zeros."""
    try:
        file.seek(offset)
        return file.read(size).ljust(size, b"\0")
    except OSError:
        return bytes(size)


def drop_cache(file: BinaryIO, offset: int = 0, size: int = 0) -> None:
    """Makes the next read go to the disk itself. A size of 0 reaches to the end."""
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_DONTNEED)
