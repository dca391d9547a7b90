"""File helpers for setting up a gateway. They raise `UserError` with a message for the user."""

import os
import sys
from pathlib import Path

from wakepost_gateway.errors import UserError
from wakepost_gateway.store.files import atomic_write

MAX_SEPARATE_SYNCS = 20


def write_private(path: Path, content: bytes) -> None:
    """Writes the file atomically, readable by its owner only."""
    with atomic_write(path) as file:
        file.write(content)


def write_all_private(files: dict[Path, bytes]) -> None:
    """Many files are synced together at the end, since a sync for each would take minutes on an SD card."""
    syncs_each = len(files) <= MAX_SEPARATE_SYNCS or sys.platform == "win32"
    for path, content in files.items():
        with atomic_write(path, syncs_each) as file:
            file.write(content)
    if not syncs_each:
        os.sync()


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def refuse_to_overwrite(path: Path, advice: str) -> None:
    if os.path.lexists(path):
        raise UserError(f"{path} already exists, and is left as it is. {advice}")


def check_owner(path: Path) -> None:
    """Raises `UserError` unless we own `path`. Under sudo, we would leave files that the gateway cannot read."""
    if sys.platform != "win32" and path.exists() and (owner := path.stat().st_uid) != os.geteuid():
        raise UserError(f"{path} belongs to another user. Run this as that user: sudo -u '#{owner}' ...")
