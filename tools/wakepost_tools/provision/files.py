"""Writing files that hold secrets."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp
from typing import BinaryIO

from wakepost_gateway.errors import UserError


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file for its owner alone. It appears whole when the block ends, or not at all."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, draft = mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with open(descriptor, "w+b") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def write_private(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def refuse_to_overwrite(path: Path, way_out: str) -> None:
    if os.path.lexists(path):
        raise UserError(f"{path} already exists, and is left as it is. {way_out}")


def check_owner(path: Path) -> None:
    """Under sudo, a command would leave files that the gateway can no longer read."""
    if sys.platform != "win32" and path.exists() and (owner := path.stat().st_uid) != os.geteuid():
        raise UserError(f"{path} belongs to another user. Run this as that user: sudo -u '#{owner}' ...")
