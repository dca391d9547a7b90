"""Runs the unpacker on real sockets until it is stopped."""

import asyncio
import signal
import socket
import sqlite3
import time
from contextlib import closing, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from platformdirs import user_state_path

from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.net.outgoing import OutgoingTransport, check_credentials
from wakepost_gateway.net.system import System
from wakepost_gateway.process.logs import EventLog, log, log_to_stderr
from wakepost_gateway.services import Services
from wakepost_gateway.store.database import Database
from wakepost_tools.unpack.state import State
from wakepost_tools.unpack.unpacker import Unpacker

FAREWELL_S = 0.1


class Turns:
    """The gateway's `Driver`, less the disk."""

    def __init__(self, services: Services, unpacker: Unpacker) -> None:
        self._services = services
        self._unpacker = unpacker
        self._due = asyncio.Event()

    def turn(self) -> None:
        self._services.clock.advance()
        self._due.set()

    async def run(self) -> None:
        services, reconnector, loop = self._services, self._unpacker.reconnector, asyncio.get_running_loop()
        while True:
            self._due.clear()
            services.timers.run(services.clock.now)
            services.flush_queue.flush(0)
            if (
                reconnector.failure
                and reconnector.failure.kind == "credentials"
                and not self._unpacker.subscribed
            ):
                raise UserError(f"Cannot unpack: {reconnector.failure.text}.")
            at = services.clock.now if services.flush_queue.active else services.timers.next_at
            wait_s = 3600 if at == NEVER else services.clock.monotonic(at) - time.monotonic()
            alarm = loop.call_later(wait_s, self.turn)
            await self._due.wait()
            alarm.cancel()


def serve(settings: LinkSettings, site: str, group: str | None, folder: Path | None) -> None:
    check_credentials(settings)
    log_to_stderr()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has background jobs ignore it.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    name = sha256(f"{settings.urls[0]} {site}".encode()).hexdigest()[:12]
    folder = folder or user_state_path("wakepost") / "unpack" / name
    try:
        with closing(State(folder)) as state, suppress(KeyboardInterrupt):
            if settings.client_id is None:
                if group is None and state.slot > 1:
                    raise UserError(
                        f"Another unpack runs on {folder}. To share the work, give each a --group."
                    )
                member = "" if group is None else f"-{socket.gethostname()}-{state.slot}"
                settings.client_id = f"wakepost-unpack-{site.replace('/', '-')}{member}"
            asyncio.run(_serve(settings, site, group, state))
    except (OSError, sqlite3.Error) as error:
        raise UserError(f"Cannot keep state in {folder}: {error}. Choose a folder with --state.") from None


async def _serve(settings: LinkSettings, site: str, group: str | None, state: State) -> None:
    services = Services(System("trusted"), Database())
    EventLog(services)
    unpacker = Unpacker(services, settings, site, group, state)
    turns = Turns(services, unpacker)
    unpacker.reconnector.start(partial(OutgoingTransport, settings, turns.turn))
    try:
        await turns.run()
    finally:
        unpacker.reconnector.stop()
        services.flush_queue.flush(0)
        await asyncio.sleep(FAREWELL_S)
        if unpacker.subscribed:
            counts = [
                f"{name}={unpacker.counts[name]}"
                for name in ("packs", "messages", "repeats", "expired", "refused")
            ]
            log.info("stopped: %s", " ".join(counts))
