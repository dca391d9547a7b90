import asyncio
import csv
import io
import json
import time
import tomllib
from contextlib import AsyncExitStack
from unittest.mock import patch

import msgspec
import pytest

from host_tests.support.gateway.web import SITE, module_web, start_web  # noqa: F401
from wakepost_gateway.config.reader import read_table
from wakepost_gateway.config.schema import Config
from wakepost_gateway.history import history
from wakepost_gateway.history.export.export import ExportOptions, export
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.net.system import System
from wakepost_gateway.process.app import open_gateway


class OpenGateway:
    """A gateway in this process, on real files. The test sets its wall clock: `unix` is None while it is untrusted."""

    def __init__(self, folder):
        self.folder, self.unix = folder, None
        self._runner, self._stack = asyncio.Runner(), AsyncExitStack()
        self._began_at = time.monotonic()

    def roughly(self, times):
        """Times that are worked out from the gateway's own clock, which runs on while `unix` stands still."""
        return pytest.approx(times, abs=1 + time.monotonic() - self._began_at, rel=0)

    def start(self, settings=""):
        self.stop()
        text = f'site = "{SITE}"\ndata_dir = "{self.folder}"\n{settings}'
        config = read_table(tomllib.loads(text), Config, "settings", self.folder)
        self.gateway = self._runner.run(self._stack.enter_async_context(open_gateway(config)))
        return self

    def reboot(self, unix, settings=""):
        """Starts again on a new boot, where the wall clock reads `unix`."""
        self.stop()
        self.unix = unix
        # So the boot gets a random identifier.
        with patch("wakepost_gateway.net.system._read", return_value=""):
            return self.start(settings)

    def stop(self):
        self._runner.run(self._stack.aclose())

    def close(self):
        self.stop()
        self._runner.close()

    @property
    def problems(self):
        return {each.key: each.text for each in self.gateway.core.services.problems.current()}

    def report(self, device, *payloads, kind="telemetry"):
        async def publish():
            self.gateway.driver.turn()
            for payload in payloads:
                data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
                self.gateway.core.broker.publish(Message(f"{SITE}/{device}/{kind}", data, 1))
            await self.gateway.driver.durable()

        self._runner.run(publish())

    def archive_until(self, condition):
        async def wait():
            async with self.gateway.history.archiving(), asyncio.timeout(20):
                while not condition():
                    await asyncio.sleep(0.01)

        self._runner.run(wait())

    def save(self):
        """Runs the background work until the inbox is empty and the archive has been trimmed."""
        saves = self.gateway.history.saves
        self.archive_until(lambda: self.gateway.history.saves > saves)

    def read(self, query):
        return self._runner.run(self.gateway.history.read(query, []))

    def export(self, **options):
        return b"".join(self.export_chunks(**options))

    def export_chunks(self, **options):
        async def collect():
            self.gateway.driver.turn()
            chosen = msgspec.convert({"timezone": "UTC", **options}, ExportOptions)
            return [
                each
                async for each in export(self.gateway.driver, self.gateway.history, chosen, lambda _: True)
            ]

        return self._runner.run(collect())

    def rows(self, *columns, **options):
        rows = list(csv.DictReader(io.StringIO(self.export(**options).decode(), newline="")))
        return [tuple(row[column] for column in columns) for row in rows] if columns else rows


@pytest.fixture
def site(tmp_path, monkeypatch):
    made = OpenGateway(tmp_path)
    made.unix = 1_800_000_000  # 2027-01-15 08:00 UTC
    monkeypatch.setattr(System, "unix_time", lambda _: made.unix)
    monkeypatch.setattr(history, "POLL_S", 0.001)
    yield made.start()
    made.close()
