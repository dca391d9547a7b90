"""Real programs on loopback: finding them, starting them and waiting for them."""

import os
import subprocess
import sys
import time
from functools import cached_property

import pytest

from wakepost_gateway.errors import UserError
from wakepost_tools.api import Api
from wakepost_tools.bench.servers import free_port, is_listening
from wakepost_tools.programs import find_program

WAKEPOST = [sys.executable, "-m", "wakepost_tools"]
# The same, but its bridge or `unpack` waits far less before it reconnects. The real waits are tested in virtual time.
WAKEPOST_WITH_SHORT_BACKOFF = [
    sys.executable,
    "-c",
    "from wakepost_gateway.client.reconnector import BACKOFF_S\n"
    "from wakepost_tools.__main__ import main\n"
    "BACKOFF_S.update(network=(0.05, 0.2), protocol=(0.05, 0.2))\n"
    "main()",
]


def program(name):
    """The path of a program. Without it a test is skipped, or in CI fails."""
    try:
        return find_program(name, "`make test` fetches most programs, and `.ci/run` all.")
    except UserError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def wakepost(*arguments, **options):
    """Runs `wakepost` in a subprocess, and returns when it exits."""
    command = [*WAKEPOST, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"timeout": 90, **options})


def eventually(condition, timeout_s=20):
    """Waits for something that another process does, and returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true after {timeout_s} s"
        time.sleep(0.01)
    return value


class Server:
    """A program that listens on `port`. It can be stopped, killed and started again."""

    def __init__(self, folder, port, command):
        self.folder, self.port, self.command = folder, port, command
        self.url = f"mqtt://127.0.0.1:{port}"
        self.process = None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
        eventually(self._listening)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listening(self):
        assert self.process.poll() is None, self.log
        return is_listening(self.port)


class GatewayServer(Server):
    """The gateway in `folder`. Once it has started, all of its listeners are open and it handles signals."""

    def __init__(self, folder, port, command):
        super().__init__(folder, port, command)
        self.config = folder / "wakepost.toml"

    @cached_property
    def api(self):
        return Api.at(self.config)

    def start(self):
        self._earlier_log = self.log if (self.folder / "log").exists() else ""
        return super().start()

    def _listening(self):
        assert self.process.poll() is None, self.log
        return "listening on" in self.log.removeprefix(self._earlier_log)


def mosquitto_server(folder, settings=""):
    port = free_port()
    (folder / "mosquitto.conf").write_text(
        f"user root\nset_tcp_nodelay true\nmax_queued_messages 100000\n"
        f"listener {port} 127.0.0.1\nallow_anonymous true\n{settings}\n"
    )
    return Server(folder, port, [program("mosquitto"), "-c", "mosquitto.conf"])


def gateway_server(folder, settings="", site="acme/izmir", anonymous=True, command=WAKEPOST):
    """`settings` is TOML that follows the first listener's table."""
    port = free_port()
    config = folder / "wakepost.toml"
    config.write_text(
        f'site = "{site}"\n[[listeners]]\nurl = "mqtt://127.0.0.1:{port}"\n'
        f"anonymous = {str(anonymous).lower()}\n{settings}\n"
    )
    return GatewayServer(folder, port, [*command, "gateway", "-c", str(config)])
