"""When the driver commits."""

import asyncio

from wakepost_gateway.config.schema import Config
from wakepost_gateway.core import LAZY_COMMIT_S, Core
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.system import System
from wakepost_gateway.store.accounts import Accounts
from wakepost_gateway.store.database import Database


def test_a_change_that_nothing_waits_for_is_committed_though_it_closely_follows_a_commit():
    async def run():
        database = Database()
        driver = Driver(Core(Config(site="acme/x"), Accounts(), System("trusted"), database), database)
        await driver.durable()
        driver.turn()
        driver.core.services.journal.put("lazy", b"change")
        await asyncio.sleep(
            0
        )  # The turn ends and sets its timer, which is then sure to fire before this one.
        await asyncio.sleep(LAZY_COMMIT_S + 0.2)
        driver.stop()
        return database.get("lazy")

    assert asyncio.run(run()) == b"change"
