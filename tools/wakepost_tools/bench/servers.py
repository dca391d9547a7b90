"""Runs brokers as subprocesses on loopback, for the duration of a `with` block."""

import random
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

from wakepost_gateway.errors import UserError
from wakepost_tools.programs import find_program

START_TIMEOUT_S = 60
PORTS = range(10_000, 32_768)
# Counting on from a random start gives a process no port twice, and keeps processes apart.
_port_numbers = count(random.SystemRandom().choice(PORTS))

# With these, Mosquitto drops nothing under load and is at its fastest. `user root` stops it from switching user.
MOSQUITTO_TUNING = """
user root
set_tcp_nodelay true
max_queued_messages 100000
max_inflight_messages 100
log_type error
"""

Process = subprocess.Popen[bytes]


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it before the server listens."""
    while True:
        port = PORTS[next(_port_numbers) % len(PORTS)]
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def mosquitto(folder: Path, port: int, settings: str) -> AbstractContextManager[Process]:
    """Runs Mosquitto. `settings` must make it listen on `port`."""
    (folder / "mosquitto.conf").write_text(MOSQUITTO_TUNING + settings)
    program = find_program("mosquitto", "Install it, or run `make test`, which fetches it.")
    return running([program, "-c", "mosquitto.conf"], folder, port)


def gateway(
    folder: Path, port: int, settings: str, wrapper: Sequence[str] = ()
) -> AbstractContextManager[Process]:
    """Runs the gateway. `settings` must make it listen on `port`. `wrapper` is a command prefix, such as strace."""
    (folder / "wakepost.toml").write_text(settings)
    return running(
        [*wrapper, sys.executable, "-m", "wakepost_tools", "gateway", "-c", "wakepost.toml"], folder, port
    )


@contextmanager
def running(command: Sequence[str], folder: Path, port: int) -> Iterator[Process]:
    """Starts a command, waits until something listens on `port`, and terminates it when the block ends."""
    log = folder / f"{port}.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise UserError(f"{' '.join(command)} did not start:\n{log.read_text()}")
                time.sleep(0.01)
            yield process
        finally:
            process.terminate()
