"""The parts of an open gateway, and the operator actions that involve several of them."""

import asyncio
from collections.abc import Callable

from wakepost_gateway.config.urls import Address
from wakepost_gateway.errors import UserError
from wakepost_gateway.history.history import History
from wakepost_gateway.mqtt.topics import has_wildcard
from wakepost_gateway.net.commit_times import CommitTimes
from wakepost_gateway.net.driver import Driver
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
        self.driver.turn()
        self.core.broker.set_accounts(accounts)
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

    async def remove_device(self, name: str, purge: bool = False) -> bool:
        """Revokes a device's credential and deletes its stored state. Returns whether there was any trace of it.

        With `purge`, its history, its alarm log and its messages that wait for the cloud are deleted too, even if it
        was removed earlier.
        """
        if not name or "/" in name or has_wildcard(name):
            raise UserError(f"{name!r} is not a device's name, which is one topic level with no + or #.")
        async with self._accounts_lock:
            accounts, registered = await asyncio.to_thread(self._remove_account, name)
        self.driver.turn()
        broker, bridge = self.core.broker, self.core.bridge
        has_topics = bool(broker.retained.matching(f"{self.config.site}/{name}/#"))
        known = registered or has_topics or self.fleet.knows(name) or name in broker.commands.held
        purged = purge and bridge is not None and bridge.purge(name)
        if known:  # If not, any client with this identifier is not a device, so its session is left alone.
            broker.set_accounts(accounts)
            self.fleet.forget(name)
        if purge:
            purged |= self.fleet.alarms.purge(name)
            purged |= await self.history.purge(name)
        while bridge is not None and purged and bridge.refused.removing:
            await asyncio.sleep(PURGE_POLL_S)
            self.driver.turn()
        if known or purged:
            await self.driver.durable()
        return known or purged

    def _remove_account(self, name: str) -> tuple[Accounts, bool]:
        """Returns the accounts that are left, and whether the device had one."""
        with self.folder.edit_accounts() as accounts:
            registered = accounts.devices.pop(name, None) is not None
            for group in accounts.groups_of(name):
                accounts.leave_group(group, {name})
        return accounts, registered
