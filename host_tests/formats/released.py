"""The files that version 0.1.0 wrote, and ways to start today's gateway on them."""

import shutil
import sys
from pathlib import Path

import pytest

from host_tests.support.programs.processes import GatewayServer, free_port
from host_tests.support.programs.site import Site, run

FIXTURES = Path(__file__).with_name("1")
SITE = "acme/izmir"

DATABASES = ["records", "batches", "wal", "format-2"]
DATABASE_WRITTEN_AT = 1_800_000_015
DATABASE_PASSWORD = b"open sesame"
# For a message stored with 1,000 s to live: the gateway starts 100 s later, and the tests take some time too.
EXPIRY_LEFT_S = pytest.approx(870, abs=31)

BACKUP_WRITTEN_AT = 1_798_893_122
BACKUP_PASSWORD = "corréct horse"

_WITH_SHIFTED_CLOCK = """
import runpy, time
real_time, shift_s = time.time, {unix} - time.time()
time.time = lambda: real_time() + shift_s
runpy.run_module("wakepost_tools", run_name="__main__")
"""


def extract(name, folder):
    (archive,) = FIXTURES.parent.glob(f"*/{name}.tar.xz")
    shutil.unpack_archive(archive, folder)
    return folder


def gateway_command(unix):
    """`wakepost gateway` with its wall clock starting at `unix`, so that stored messages do not age out."""
    return [sys.executable, "-c", _WITH_SHIFTED_CLOCK.format(unix=unix), "gateway"]


def restored_site(folder, unix):
    """The site in the backup, restored into `folder` and not yet started."""
    run("restore", FIXTURES / "backup.zip", "-c", folder / "wakepost.toml")
    site = Site(folder)
    site.command = gateway_command(unix)
    return site


class UpgradedGateway(GatewayServer):
    """Today's gateway on a released data folder, 100 s after the last commit. A `with` block runs it.

    `port` takes anonymous clients, and `login_port` requires a login. The bridge connects to `cloud_port`.
    """

    def __init__(self, database, folder, cloud_port):
        extract(f"database-{database}", folder)
        super().__init__(folder, free_port(), gateway_command(DATABASE_WRITTEN_AT + 100))
        self.login_port = free_port()
        for stored, port in (1883, self.port), (1884, self.login_port), (1885, cloud_port):
            self.edit_config(f':{stored}"', f':{port}"')

    def __enter__(self):
        (self.folder / "log").unlink(missing_ok=True)
        return self.start()

    def __exit__(self, *error):
        assert self.stop() == 0, self.log
        assert "damaged" not in self.log and "Traceback" not in self.log, self.log

    def edit_config(self, old, new):
        self.config.write_text(self.config.read_text().replace(old, new))
