"""Writing a file so that a crash or a power cut leaves either its old content or all of the new."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp
from typing import BinaryIO

from wakepost_gateway.errors import UserError


@contextmanager
def atomic_write(path: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """Yields a temporary file, which replaces `path` if the block succeeds. Only its owner can read it.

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
