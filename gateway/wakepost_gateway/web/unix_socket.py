"""The Unix socket in the data folder, where the command line finds a running gateway. Opening it is the login."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wakepost_gateway.errors import UserError

NAME = "api.sock"
MAX_PATH_LENGTH = 100  # Linux allows a socket 107 bytes, and macOS 103.
AVAILABLE = hasattr(socket, "AF_UNIX")


@contextmanager
def listening(data_dir: Path) -> Iterator[socket.socket]:
    """The caller holds the folder's lock, so a socket that is already there is a dead gateway's."""
    path = data_dir / NAME
    with socket.socket(socket.AF_UNIX) as server:
        try:
            path.unlink(missing_ok=True)
            with _within_reach(data_dir) as address:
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
        with _within_reach(data_dir) as address:
            client.connect(address)
    except OSError:
        client.close()
        raise
    return client


@contextmanager
def _within_reach(data_dir: Path) -> Iterator[str]:
    """The socket's address. A folder that lies too deep is reached through a link."""
    if len(os.fsencode(data_dir / NAME)) <= MAX_PATH_LENGTH:
        yield str(data_dir / NAME)
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(dir="/tmp") as near:
        link = Path(near, "data")
        link.symlink_to(data_dir.absolute())
        yield str(link / NAME)
