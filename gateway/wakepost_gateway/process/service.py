"""The gateway as a Unix service: signals, systemd's notifications, and the process's own limits."""

import asyncio
import gc
import os
import resource
import signal
import socket
from typing import Any

import uvloop

from wakepost_gateway.config.schema import Config
from wakepost_gateway.errors import UserError
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.process.app import run_gateway
from wakepost_gateway.process.logs import log, log_to_stderr
from wakepost_gateway.store.folder import is_damage

SPARE_FILES = 2000  # File descriptors to allow beyond the limit on connections.


def serve(config: Config) -> None:
    """Runs the gateway until SIGINT or SIGTERM."""
    log_to_stderr()
    os.umask(0o077)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, config.limits.connections + SPARE_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    gc.disable()  # Until start-up is over: loading makes many objects and no garbage.
    uvloop.run(_serve(config))


async def _serve(config: Config) -> None:
    loop = asyncio.get_running_loop()
    stopped: asyncio.Future[Any] = loop.create_future()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, stopped.cancel)
    async with run_gateway(config) as gateway:
        gc.freeze()
        gc.set_threshold(50_000, 10, 10)  # Collect rarely: messages are many, and form no reference cycles.
        gc.enable()
        loop.add_signal_handler(signal.SIGHUP, _reload, gateway)
        loop.set_exception_handler(lambda _, context: _on_error(gateway, context))
        for address in gateway.addresses:
            log.info("listening on %s", address)
        if gateway.web_address is not None:
            log.info("dashboard on %s", gateway.web_address)
        _notify_systemd("READY=1")
        if watchdog_us := os.environ.get("WATCHDOG_USEC"):
            _ping_watchdog(int(watchdog_us) / 3e6)  # Three times in each timeout.
        await asyncio.wait([stopped, gateway.driver.crashed], return_when=asyncio.FIRST_COMPLETED)
        _notify_systemd("STOPPING=1")
        if gateway.driver.crashed.done():
            error = gateway.driver.crashed.result()
            if not is_damage(error):
                raise error
            gateway.folder.mark_damaged()
            raise UserError(f"{gateway.folder.database} is damaged ({error}). The next start sets it aside.")
    log.info("stopped")


def _reload(gateway: Gateway) -> None:
    try:
        gateway.reload()
        log.info("reloaded the accounts and certificates")
    except UserError as error:
        gateway.core.services.events.emit("alert", f"the reload failed: {error}")


def _on_error(gateway: Gateway, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if error is not None and is_damage(error):
        gateway.driver.crash(error)
    else:
        asyncio.get_running_loop().default_exception_handler(context)


def _ping_watchdog(interval_s: float) -> None:
    _notify_systemd("WATCHDOG=1")
    asyncio.get_running_loop().call_later(interval_s, _ping_watchdog, interval_s)


def _notify_systemd(state: str) -> None:
    """Sends a state change, as sd_notify(3) does, if systemd started this process."""
    if path := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(state.encode(), "\0" + path[1:] if path.startswith("@") else path)
