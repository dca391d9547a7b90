"""The gateway as a Unix service: signals, systemd's notifications, and the process's own limits."""

import asyncio
import gc
import os
import resource
import signal
import sys
from typing import Any

import uvloop

from wakepost_gateway.config.schema import Config
from wakepost_gateway.errors import UserError
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.process import systemd
from wakepost_gateway.process.app import run_gateway
from wakepost_gateway.process.garbage import GarbageCollection
from wakepost_gateway.process.logs import log, log_to_stderr

SPARE_FILES = 2000  # File descriptors to allow beyond the limit on connections.
# How long a busy thread may keep the GIL from another. One PUBACK needs it about ten times, on two threads.
SWITCH_INTERVAL_S = 0.001


def serve(config: Config) -> None:
    """Runs the gateway until SIGINT or SIGTERM."""
    log_to_stderr()
    os.umask(0o077)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, config.limits.connections + SPARE_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.disable()  # Until start-up is over: loading makes many objects and no garbage.
    uvloop.run(_serve(config))


async def _serve(config: Config) -> None:
    loop = asyncio.get_running_loop()
    stopped: asyncio.Future[Any] = loop.create_future()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, stopped.cancel)
    async with run_gateway(config) as gateway:
        garbage = GarbageCollection(gateway.core.services.memory)
        garbage.start()
        gateway.core.turn_listeners.append(garbage.on_turn)
        hangup = asyncio.Event()
        loop.add_signal_handler(signal.SIGHUP, hangup.set)
        reloader = asyncio.create_task(_reload_on(hangup, gateway))
        for address in gateway.addresses:
            log.info("listening on %s", address)
        if gateway.web_address is not None:
            log.info("dashboard on %s", gateway.web_address)
        systemd.notify("READY=1")
        if watchdog_us := os.environ.get("WATCHDOG_USEC"):
            _ping_watchdog(int(watchdog_us) / 3e6)  # Three times in each timeout.
        await asyncio.wait([stopped, gateway.driver.crashed, reloader], return_when=asyncio.FIRST_COMPLETED)
        systemd.notify("STOPPING=1")
        if not reloader.cancel():
            reloader.result()  # Only a bug ends it, and this raises that.
        if gateway.driver.crashed.done():
            raise gateway.driver.crashed.result()
    log.info("stopped")


async def _reload_on(hangup: asyncio.Event, gateway: Gateway) -> None:
    while await hangup.wait():
        hangup.clear()
        try:
            await gateway.reload()
            log.info("reloaded the accounts and certificates")
        except UserError as error:
            gateway.driver.turn()
            gateway.core.services.events.emit("alert", f"the reload failed: {error}")


def _ping_watchdog(interval_s: float) -> None:
    systemd.notify("WATCHDOG=1")
    asyncio.get_running_loop().call_later(interval_s, _ping_watchdog, interval_s)
