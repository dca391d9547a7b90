"""The parts of an open gateway, and the operator actions that involve several of them."""

import asyncio
from collections.abc import Callable

from wakepost_gateway.config.urls import Address
from wakepost_gateway.errors import UserError
from wakepost_gateway.history.history import History
from wakepost_gateway.mqtt.topics import has_wildcard
from wakepost_gateway.net.commit_times import CommitTimes
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.pacing import paced
from wakepost_gateway.notify.notifier import Notifier
from wakepost_gateway.store.accounts import Accounts, UnreadableAccounts
from wakepost_gateway.store.folder import DataFolder

PURGE_POLL_S = 0.05


class Gateway:
    """What `open_gateway` yields, and what the dashboard and the commands work on."""

    def __init__(self, folder: DataFolder, driver: Driver, history: History) -> None:
        self.folder = folder
        self.driver = driver
        self.core = driver.core
        self.config = driver.core.config
        self.fleet = driver.core.fleet
        self.history = history
        self.commit_times = CommitTimes()
        driver.commit_listeners.append(self.commit_times.observe)
        self.addresses: list[Address] = []  # The listeners' addresses, with port 0 replaced by the real port.
        self.web_address: Address | None = None
        self.notifier: Notifier | None = None  # Set while it sends notifications.
        self.certificate_reloaders: list[Callable[[], None]] = []
        # The accounts file is read and written on a thread, since a large fleet's takes a while. This keeps an older
        # version from being applied after a newer one.
        self._accounts_lock = asyncio.Lock()

    async def reload(self) -> None:
        """Reloads the accounts and certificates. A bad file raises `UserError`, and its old content stays in use."""
        async with self._accounts_lock:
            accounts = await asyncio.to_thread(self.folder.read_accounts)
            await self._set_accounts(accounts)
        self.report_accounts(accounts, "")
        for reload in self.certificate_reloaders:
            reload()

    def report_accounts(self, accounts: Accounts, damage: str) -> None:
        problems = self.core.services.problems
        if isinstance(accounts, UnreadableAccounts):
            problems.report("accounts-unreadable", "critical", damage)
            return
        problems.resolve("accounts-unreadable")
        if damage:
            problems.add("accounts-damaged", "warning", 1, lambda _: damage)

    async def remove_devices(self, names: list[str], purge: bool = False) -> list[str]:
        """Revokes devices' credentials and deletes their stored state. Returns those of which there was any trace.

        With `purge`, a device's history, its alarm log and its messages that wait for the cloud are deleted too, even
        if it was removed earlier.
        """
        for name in names:
            if not name or "/" in name or has_wildcard(name):
                raise UserError(f"{name!r} is not a device's name, which is one topic level with no + or #.")
        bridge, found = self.core.bridge, []
        async with self._accounts_lock:
            accounts, registered = await asyncio.to_thread(self._remove_accounts, set(names))
            await self._set_accounts(accounts)  # First, so that none can log in again meanwhile.
            async for name in paced(self.driver, names):
                if await self._forget(name, name in registered, purge):
                    found.append(name)
        while bridge is not None and purge and bridge.refused.removing:
            await asyncio.sleep(PURGE_POLL_S)
            self.driver.turn()
        if found:
            await self.driver.durable()
        return found

    async def _set_accounts(self, accounts: Accounts) -> None:
        async for _ in paced(self.driver, self.core.broker.set_accounts_in_steps(accounts)):
            pass

    async def _forget(self, name: str, is_registered: bool, purge: bool) -> bool:
        broker, bridge = self.core.broker, self.core.bridge
        has_topics = bool(broker.retained.matching(f"{self.config.site}/{name}/#"))
        known = is_registered or has_topics or self.fleet.knows(name) or name in broker.commands.held
        purged = purge and bridge is not None and bridge.purge(name)
        if known:  # If not, any client with this identifier is not a device, so its session is left alone.
            self.fleet.forget(name)
        if purge:
            purged |= self.fleet.alarms.purge(name)
            purged |= await self.history.purge(name)
        return known or purged

    def _remove_accounts(self, names: set[str]) -> tuple[Accounts, set[str]]:
        """Returns the accounts that are left, and the names that had one."""
        with self.folder.edit_accounts() as accounts:
            registered = {name for name in names if accounts.devices.pop(name, None)}
            for group in list(accounts.groups):
                accounts.leave_group(group, names)
        return accounts, registered
