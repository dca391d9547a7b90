"""Starts and stops a gateway: connects the core to its data folder and its sockets."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial

from wakepost_gateway.config.schema import Config
from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.core import Core
from wakepost_gateway.errors import UserError
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.history.history import History
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.net.driver import Driver, raised_in_core
from wakepost_gateway.net.listeners import WebCertificates, bind, certificates_of, listen
from wakepost_gateway.net.outgoing.connect import OutgoingTransport
from wakepost_gateway.net.outgoing.credentials import check_credentials
from wakepost_gateway.net.system import System
from wakepost_gateway.process.certificate_expiry import CertificateExpiry
from wakepost_gateway.process.logs import EventLog
from wakepost_gateway.process.notifications import check_urls, notifying
from wakepost_gateway.process.systemd import BusyNotifier
from wakepost_gateway.runtime.event_store import EventStore
from wakepost_gateway.store.folder import DataFolder
from wakepost_gateway.web import unix_socket
from wakepost_gateway.web.server import serving

SHUTDOWN_FLUSH_S = 0.05  # Time for the last packets to be sent before the event loop stops.


@asynccontextmanager
async def open_gateway(config: Config) -> AsyncIterator[Gateway]:
    """Opens the core on its data folder, without sockets. Commands use this to change a stopped gateway."""
    folder, system = DataFolder(config.data_dir), System(config.clock)
    async with AsyncExitStack() as stack:
        stack.enter_context(folder.locked())
        accounts, accounts_damage = folder.load_accounts()
        database = stack.enter_context(closing(folder.open_database(BusyNotifier())))
        core = Core(config, accounts, system, database)
        stack.callback(system.close)
        driver = Driver(core, database)
        stack.callback(driver.stop)
        system.turn = driver.turn
        driver.turn()
        EventLog(services := core.services)
        event_store = EventStore(services.events, services.journal, services.clock, services.timers)
        history = stack.enter_context(closing(History(driver, folder.history)))
        gateway = Gateway(folder, driver, history)
        gateway.report_accounts(accounts, accounts_damage)
        try:
            yield gateway
        except (UserError, ProtocolError):
            raise
        except Exception as error:
            if raised_in_core(error):
                driver.crash(error)
            raise
        finally:
            if not driver.crashed.done():
                driver.turn()
                core.shut_down()
                event_store.save()
                with suppress(UserError):  # A failed commit has already raised an alert.
                    await driver.durable()
                await asyncio.sleep(SHUTDOWN_FLUSH_S)


@asynccontextmanager
async def run_gateway(config: Config) -> AsyncIterator[Gateway]:
    """Opens the gateway with its listeners, dashboard and cloud connection, and serves until the block ends."""
    async with open_gateway(config) as gateway, AsyncExitStack() as stack:
        await stack.enter_async_context(notifying(gateway))
        if unix_socket.AVAILABLE:
            socket = stack.enter_context(unix_socket.listening(config.data_dir))
            await stack.enter_async_context(serving(gateway, socket))
        if config.web is not None:
            web_certificates = _web_certificates(config.web)
            socket = stack.enter_context(bind(config.web.address))
            tls = web_certificates.context if web_certificates else None
            await stack.enter_async_context(serving(gateway, socket, config.web, tls))
            gateway.web_address = config.web.address._replace(port=socket.getsockname()[1])
            gateway.certificate_reloaders += [web_certificates.reload] if web_certificates else []
        for listener in config.listeners:
            certificates = certificates_of(listener)
            socket = bind(listener.address)
            stack.callback(await listen(gateway.driver, listener, socket, certificates))
            gateway.addresses.append(listener.address._replace(port=socket.getsockname()[1]))
            gateway.certificate_reloaders += [certificates.reload] if certificates else []
        await stack.enter_async_context(gateway.history.archiving())
        gateway.driver.turn()
        gateway.certificate_reloaders.append(CertificateExpiry(gateway.core.services, config).reload)
        if (bridge := gateway.core.bridge) is not None:  # `Core.shut_down` closes its connection.
            settings = bridge.reconnector.settings
            check_credentials(settings)
            bridge.reconnector.start(partial(OutgoingTransport, settings, gateway.driver.turn))
        yield gateway


def check_files(config: Config) -> None:
    """Raises `UserError` if a file that the gateway would read at its start is missing or bad."""
    DataFolder(config.data_dir).read_accounts()
    for listener in config.listeners:
        certificates_of(listener)
    if config.web is not None:
        _web_certificates(config.web)
    if config.bridge is not None:
        check_credentials(config.bridge)
    check_urls(config.notify)


def _web_certificates(web: WebSettings) -> WebCertificates | None:
    return WebCertificates(web.cert, web.key) if web.cert and web.key else None
