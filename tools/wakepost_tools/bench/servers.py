"""Runs brokers as subprocesses on loopback for the duration of a `with` block, and reads their resource use."""

import random
import re
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from wakepost_gateway.errors import UserError
from wakepost_tools.programs import find_program

WAKEPOST = [sys.executable, "-m", "wakepost_tools"]
START_TIMEOUT_S = 60
# Above the ports that browsers refuse, and below those that the system gives to outgoing connections.
PORT_BLOCKS = [range(first, first + 100) for first in range(11_000, 32_700, 100)]

# With these, Mosquitto drops nothing under load and is at its fastest. `user root` stops it from switching user.
MOSQUITTO_TUNING = """
user root
set_tcp_nodelay true
max_queued_messages 100000
max_inflight_messages 100
log_type error
"""


@dataclass(frozen=True)
class Server:
    """A running program: how to connect to it, and what it has used so far."""

    process: subprocess.Popen[bytes]
    port: int
    tls: ssl.SSLContext | None = None  # What a client needs, if the port has TLS.

    def cpu_s(self) -> float:
        """Of all its threads. The scheduler counts in nanoseconds, which a short or light load needs."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    def memory_mb(self) -> float:
        return self._proc_value("status", "VmRSS") / 1024

    def peak_memory_mb(self) -> float:
        return self._proc_value("status", "VmHWM") / 1024

    def disk_bytes(self) -> int:
        return self._proc_value("io", "write_bytes")

    def wake_ups(self) -> int:
        return self._proc_value("status", "voluntary_ctxt_switches")

    def _proc_value(self, file: str, name: str) -> int:
        text = Path(f"/proc/{self.process.pid}/{file}").read_text()
        return int(re.findall(rf"^{name}:\s*(\d+)", text, re.M)[0])


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A temporary folder, on the disk that is to be measured."""
    with TemporaryDirectory(prefix="wakepost-bench-", dir=folder) as scratch:
        yield Path(scratch)


def _reserved_ports() -> Iterator[int]:
    """Yields ports from blocks that no other process holds. A UDP socket on its first port holds a block."""
    with ExitStack() as held:
        for block in random.SystemRandom().sample(PORT_BLOCKS, len(PORT_BLOCKS)):
            holder = held.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            with suppress(OSError):
                holder.bind(("127.0.0.1", block[0]))
                yield from block


_ports, _ports_lock = _reserved_ports(), Lock()


def free_port() -> int:
    """A port that stays free until the caller's server listens on it, and while that server restarts."""
    with _ports_lock:
        for port in _ports:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise UserError("No port is free on 127.0.0.1.")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def mosquitto(folder: Path, port: int, settings: str) -> AbstractContextManager[Server]:
    """Runs Mosquitto. `settings` must make it listen on `port`."""
    (folder / "mosquitto.conf").write_text(MOSQUITTO_TUNING + settings)
    program = find_program("mosquitto", "Install it, or run `make test`, which fetches it.")
    return running([program, "-c", "mosquitto.conf"], folder, port)


def gateway(
    folder: Path, port: int, settings: str, wrapper: Sequence[str] = ()
) -> AbstractContextManager[Server]:
    """Runs the gateway. `settings` must make it listen on `port`. `wrapper` is a command prefix, such as strace."""
    (folder / "wakepost.toml").write_text(settings)
    return running([*wrapper, *WAKEPOST, "gateway", "-c", "wakepost.toml"], folder, port)


@contextmanager
def running(command: Sequence[str], folder: Path, port: int) -> Iterator[Server]:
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
            yield Server(process, port)
        finally:
            process.terminate()


def with_ports(settings: str, tls_port: int, plain_port: int = 0, web_port: int = 0) -> str:
    """Moves the listeners that `init` writes to these ports, on loopback."""
    settings = settings.replace("0.0.0.0:8883", f"127.0.0.1:{tls_port}")
    return settings.replace(':1883"', f':{plain_port}"').replace(':8080"', f':{web_port}"')
