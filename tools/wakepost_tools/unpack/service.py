"""Runs the unpacker on real sockets until it is stopped."""

import asyncio
import signal
import socket
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.config.urls import Address, parse_url
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.net.outgoing.connect import OutgoingTransport
from wakepost_gateway.net.outgoing.credentials import check_credentials
from wakepost_gateway.net.system import System
from wakepost_gateway.process.logs import EventLog, log, log_to_stderr
from wakepost_gateway.services import Services
from wakepost_gateway.store.database import Database
from wakepost_tools.unpack.sites import SiteFilters
from wakepost_tools.unpack.state import State
from wakepost_tools.unpack.unpacker import Unpacker

FINISH_BATCH_S = 5  # How long a stop waits for the batch under way. Docker kills a process after 10 s.
DISCONNECT_WAIT_S = 0.1  # Time for DISCONNECT to leave before the process exits.


class UnpackDriver:
    """Runs the unpacker's timers and flushes its output after each event, as the gateway's `Driver` does."""

    def __init__(self, services: Services, unpacker: Unpacker) -> None:
        self._services = services
        self._unpacker = unpacker
        self._turn_due = asyncio.Event()

    def turn(self) -> None:
        """Call before handling an event. It updates the clock, and wakes `run` to finish the turn."""
        self._services.clock.advance()
        self._turn_due.set()

    async def run(self, until: Callable[[], bool] = lambda: False) -> None:
        services, reconnector, loop = self._services, self._unpacker.reconnector, asyncio.get_running_loop()
        while True:
            self._turn_due.clear()
            services.timers.run(services.clock.now)
            services.flush_queue.flush(0)
            if until():
                return
            failure = reconnector.failure
            if failure and failure.kind == "credentials" and not self._unpacker.subscribed:
                raise UserError(f"Cannot unpack: {failure.text}.")  # At start-up, it is probably a typo.
            at = services.clock.now if services.flush_queue.active else services.timers.next_at
            wait_s = 3600 if at == NEVER else services.clock.monotonic(at) - time.monotonic()
            timer = loop.call_later(wait_s, self.turn)
            await self._turn_due.wait()
            timer.cancel()


def parse_options(
    urls: Sequence[str], sites: Sequence[str], group: str | None, http: str | None, **link: Any
) -> tuple[LinkSettings, SiteFilters, Address | None]:
    """Checks the options of `wakepost unpack`."""
    if group is not None and (not group or set(group) & set("/+#")):
        raise UserError(f"The group {group!r} must be a name with no /, + or #.")
    if http is not None and "://" not in http:
        http = "http://" + (f"127.0.0.1:{http.lstrip(':')}" if http.lstrip(":").isdigit() else http)
    try:
        address = None if http is None else parse_url(http, ["http"])
        return LinkSettings(urls=list(urls), **link), SiteFilters(sites), address
    except ValueError as error:
        raise UserError(f"Cannot unpack: {str(error).removeprefix('urls: ')}.") from None


def serve(
    settings: LinkSettings, sites: SiteFilters, group: str | None, folder: Path | None, http: Address | None
) -> None:
    check_credentials(settings)
    log_to_stderr()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs ignoring it.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    filters = " ".join(sites.filters)
    folder = folder or user_state_path("wakepost") / "unpack" / _short_hash(f"{settings.urls[0]} {filters}")
    try:
        with closing(State(folder)) as state, suppress(KeyboardInterrupt):
            if settings.client_id is None:
                if group is None and state.slot > 1:
                    raise UserError(
                        f"Another unpack runs on {folder}. To share the work, give each a --group."
                    )
                member = "" if group is None else f"-{socket.gethostname()}-{state.slot}"
                name = _short_hash(filters) if sites.many else filters.replace("/", "-")
                settings.client_id = f"wakepost-unpack-{name}{member}"
            asyncio.run(_serve(settings, sites, group, state, http))
    except (OSError, sqlite3.Error) as error:
        raise UserError(f"Cannot keep state in {folder}: {error}. Choose a folder with --state.") from None


async def _serve(
    settings: LinkSettings, sites: SiteFilters, group: str | None, state: State, http: Address | None
) -> None:
    services = Services(System("trusted"), Database())
    EventLog(services)
    unpacker = Unpacker(services, settings, sites, group, state)
    driver = UnpackDriver(services, unpacker)
    async with AsyncExitStack() as stack:
        if http is not None:
            from wakepost_tools.unpack.monitor import monitoring  # aiohttp is slow to import.

            await stack.enter_async_context(monitoring(http, unpacker))
        unpacker.reconnector.start(partial(OutgoingTransport, settings, driver.turn))
        try:
            await driver.run()
        except asyncio.CancelledError:
            # A batch that is left unfinished would be published again, from its start, by the next run.
            unpacker.starts_batches = False
            with suppress(TimeoutError):
                async with asyncio.timeout(FINISH_BATCH_S):
                    await driver.run(until=lambda: not unpacker.is_publishing)
            raise
        finally:
            unpacker.stop()
            services.flush_queue.flush(0)
            await asyncio.sleep(DISCONNECT_WAIT_S)
            if unpacker.subscribed:
                log.info(
                    "stopped: %s", " ".join(f"{name}={count}" for name, count in unpacker.counts.items())
                )


def _short_hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]
