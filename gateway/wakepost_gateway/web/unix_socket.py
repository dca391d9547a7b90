"""The Unix socket in the data folder, through which the command line reaches a running gateway.

It needs no login, because its file mode lets only the gateway's own user open it.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wakepost_gateway.errors import UserError

NAME = "api.sock"
MAX_PATH_BYTES = 100  # A socket's path may have 107 bytes on Linux, and 103 on macOS.
AVAILABLE = hasattr(socket, "AF_UNIX")


@contextmanager
def listening(data_dir: Path) -> Iterator[socket.socket]:
    """The caller holds the data folder's lock, so an existing socket file is left from a crash and can be replaced."""
    path = data_dir / NAME
    with socket.socket(socket.AF_UNIX) as server:
        try:
            path.unlink(missing_ok=True)
            with _short_address(data_dir) as address:
                server.bind(address)
            path.chmod(0o600)
        except OSError as error:
            raise UserError(f"Cannot listen on {path}: {error.strerror}.") from None
        server.listen()
        try:
            yield server
        finally:
            path.unlink(missing_ok=True)


def connect(data_dir: Path) -> socket.socket:
    client = socket.socket(socket.AF_UNIX)
    try:
        with _short_address(data_dir) as address:
            client.connect(address)
    except OSError:
        client.close()
        raise
    return client


@contextmanager
def _short_address(data_dir: Path) -> Iterator[str]:
    """Yields the socket's path or, if that is too long, a path through a temporary symbolic link."""
    if len(os.fsencode(data_dir / NAME)) <= MAX_PATH_BYTES:
        yield str(data_dir / NAME)
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(dir="/tmp") as short_dir:
        link = Path(short_dir, "data")
        link.symlink_to(data_dir.absolute())
        yield str(link / NAME)
