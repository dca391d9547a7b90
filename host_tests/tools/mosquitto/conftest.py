import subprocess
import tomllib

import pytest

from host_tests.support.programs.processes import WAKEPOST, GatewayServer, Server, free_port, program
from host_tests.support.programs.site import run, workdir  # noqa: F401


class Migration:
    """A Mosquitto's folder, and the current folder, which it is imported into. Both use the same ports in turn."""

    def __init__(self, old, new):
        self.old, self.new = old, new
        self.conf = old / "mosquitto.conf"
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.servers = []

    def write(self, settings, **files):
        """Writes a configuration whose first listener is on `port`, and other files beside it."""
        self.conf.write_text(f"user root\n{settings}\n".replace("LISTEN", f"listener {self.port} 127.0.0.1"))
        for name, text in files.items():
            (self.old / name).write_text(text)

    def add_password(self, name, password, *options, file="passwords"):
        (self.old / file).touch(0o600)
        command = [program("mosquitto_passwd"), *options, "-b", self.old / file, name, password]
        subprocess.run(command, check=True, capture_output=True)

    def start_mosquitto(self):
        return self._start(Server(self.old, self.port, [program("mosquitto"), "-c", "mosquitto.conf"]))

    def run_import(self, *options):
        return run("import", self.conf, *options)

    def start_gateway(self):
        for server in self.servers:
            server.kill()
        config = self.new / "wakepost.toml"
        config.write_text(config.read_text().replace("127.0.0.1:8080", "127.0.0.1:0"))
        return self._start(GatewayServer(self.new, self.port, [*WAKEPOST, "gateway"]))

    @property
    def config(self):
        return tomllib.loads((self.new / "wakepost.toml").read_text())

    def _start(self, server):
        self.servers.append(server)
        return server.start()


@pytest.fixture
def migration(workdir, tmp_path):  # noqa: F811
    (old := tmp_path / "old broker").mkdir()
    made = Migration(old, workdir)
    yield made
    for server in made.servers:
        server.kill()
