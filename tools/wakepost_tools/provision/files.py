"""Writing files that hold secrets."""

import os
import sys
from pathlib import Path

from wakepost_gateway.errors import UserError
from wakepost_gateway.store.files import atomic_write


def write_private(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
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
