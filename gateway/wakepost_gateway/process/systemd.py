"""What the gateway tells systemd, as sd_notify(3) does."""

import os
import socket
import time
from contextlib import suppress

BUSY_EVERY_S = 5


def notify(state: str) -> None:
    """Sends a state change, if systemd started this process."""
    if path := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(state.encode(), "\0" + path[1:] if path.startswith("@") else path)


class BusyNotifier:
    """Keeps systemd from killing a gateway that is migrating or salvaging a large database. Call it often."""

    def __init__(self) -> None:
        self._sent_at = time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() > self._sent_at + BUSY_EVERY_S:
            self._sent_at = time.monotonic()
            with suppress(OSError):
                notify("WATCHDOG=1\nEXTEND_TIMEOUT_USEC=60000000")
