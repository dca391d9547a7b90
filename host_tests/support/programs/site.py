"""A folder that `wakepost init` has set up, and the commands run in it."""

import shutil
from functools import cache

import pytest
from click.testing import CliRunner

from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import WAKEPOST, GatewayServer, free_port
from wakepost_tools.bench.servers import with_ports
from wakepost_tools.commands import gateway, init, maintenance, mosquitto, users, wakepost  # noqa: F401
from wakepost_tools.commands.devices import accounts, flash, groups, operate, update  # noqa: F401

WIFI_PASSWORD = "correct horse"


def run(*arguments, stdin=None):
    """Runs a command that must succeed, and returns its output. It runs in this process, which is quicker."""
    result = CliRunner().invoke(wakepost, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def run_failing(*arguments, stdin=None):
    """The output of a command that must fail, with no traceback."""
    result = CliRunner().invoke(wakepost, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code != 0, result.output
    return result.output


def contents(folder):
    """Every file under `folder`, keyed by its relative path."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


class Site(GatewayServer):
    """The gateway in a folder that `wakepost init` made, moved to free loopback ports."""

    def __init__(self, folder):
        super().__init__(folder, free_port(), [*WAKEPOST, "gateway"])
        self.ca = folder / "certs/ca.pem"
        self.tls_port = free_port()
        self.tls_url = f"mqtts://localhost:{self.tls_port}"
        self.config.write_text(with_ports(self.config.read_text(), self.tls_port, self.port, free_port()))

    def login(self, name, password, url=None, **options):
        return Paho(url or self.tls_url, name, username=name, password=password, ca=self.ca, **options)

    def admin(self, **options):
        return self.login("admin", (self.folder / "admin.password").read_text().strip(), **options)


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty current folder, on a computer that has flashed and downloaded nothing."""
    for variable in ("XDG_STATE_HOME", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setenv("WAKEPOST_WIFI_PASSWORD", WIFI_PASSWORD)
    (folder := tmp_path / "workdir").mkdir()
    monkeypatch.chdir(folder)
    return folder


@cache
def _initialised_folder(parent):
    """Tests start from copies of it, since `init` takes a while to make its keys."""
    folder = parent / "initialised"
    run("init", "-c", folder / "wakepost.toml", "--site", "acme/izmir", "--host", "localhost")
    return folder


@pytest.fixture
def site(workdir, tmp_path_factory):
    shutil.copytree(_initialised_folder(tmp_path_factory.getbasetemp()), workdir, dirs_exist_ok=True)
    made = Site(workdir)
    yield made
    if made.process:
        made.kill()
