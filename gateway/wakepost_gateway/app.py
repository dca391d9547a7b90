"""A running gateway: the core, joined to its data folder and its sockets."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from wakepost_gateway.config.schema import Config
from wakepost_gateway.config.urls import Address
from wakepost_gateway.core import Core
from wakepost_gateway.errors import UserError
from wakepost_gateway.logs import EventLog
from wakepost_gateway.mqtt.topics import has_wildcard
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.listeners import Certificates, certificates_of, listen
from wakepost_gateway.net.system import System
from wakepost_gateway.store.folder import DataFolder
from wakepost_gateway.web import local
from wakepost_gateway.web.server import serving

FAREWELL_S = 0.05  # For the last packets to leave before the loop stops.


class Gateway:
    def __init__(self, folder: DataFolder, driver: Driver) -> None:
        self.folder = folder
        self.driver = driver
        self.core = driver.core
        self.config = driver.core.config
        self.addresses: list[Address] = []  # As bound, so with the port that the system chose for port 0.
        self.certificates: list[Certificates] = []

    def reload(self) -> None:
        """Reads the accounts and the certificates again. If a file is bad, raises `UserError` and keeps the old."""
        self.driver.turn()
        self.core.broker.set_accounts(self.folder.read_accounts())
        for certificates in self.certificates:
            certificates.reload()

    async def remove_device(self, name: str) -> bool:
        """Revokes a device and clears all that is kept for it. Returns whether there was anything."""
        if not name or "/" in name or has_wildcard(name):
            raise UserError(f"{name!r} is not a device's name, which is one topic level with no + or #.")
        with self.folder.edit_accounts() as accounts:
            registered = accounts.devices.pop(name, None) is not None
        self.driver.turn()
        broker = self.core.broker
        known = registered or bool(broker.retained.matching(f"{self.config.site}/{name}/#"))
        broker.set_accounts(accounts)
        broker.forget_device(name)
        await self.driver.durable()
        return known


@asynccontextmanager
async def open_gateway(config: Config) -> AsyncIterator[Gateway]:
    """The core on its data folder, with no sockets: enough to change the state of a gateway that is not running."""
    folder, system = DataFolder(config.data_dir), System(config.clock)
    async with AsyncExitStack() as stack:
        stack.enter_context(folder.locked())
        database, core, aside = folder.open(partial(Core, config, folder.read_accounts(), system))
        stack.callback(database.close)
        stack.callback(system.close)
        driver = Driver(core, database)
        stack.callback(driver.stop)
        system.turn = driver.turn
        driver.turn()
        EventLog(core.runtime)
        if aside is not None:
            core.runtime.events.emit(
                "alert", f"the database was damaged, so a new one is begun; it is now {aside}"
            )
        try:
            yield Gateway(folder, driver)
        finally:
            if not driver.crashed.done():
                driver.turn()
                core.shut_down()
                with suppress(UserError):  # The disk's failure has been reported.
                    await driver.durable()
                await asyncio.sleep(FAREWELL_S)


@asynccontextmanager
async def run_gateway(config: Config) -> AsyncIterator[Gateway]:
    """Serves until the block ends."""
    async with open_gateway(config) as gateway, AsyncExitStack() as stack:
        if local.AVAILABLE:
            socket = stack.enter_context(local.listening(config.data_dir))
            await stack.enter_async_context(serving(gateway, socket, local=True))
        for listener in config.listeners:
            certificates = certificates_of(listener)
            server = await listen(gateway.driver, listener, certificates)
            stack.callback(server.close)
            gateway.addresses.append(listener.address._replace(port=server.sockets[0].getsockname()[1]))
            gateway.certificates += [certificates] if certificates else []
        yield gateway


def check_files(config: Config) -> None:
    """Raises `UserError` if a file that the gateway would read at its start is missing or bad."""
    DataFolder(config.data_dir).read_accounts()
    for listener in config.listeners:
        certificates_of(listener)
