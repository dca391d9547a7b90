"""Long loops on the event loop, which pause often enough that MQTT clients are still served."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

from wakepost_gateway.net.driver import Driver

WORK_S = 0.003
# The pause is a real one. After `sleep(0)` the event loop would take the GIL back before the commit thread could.
PAUSE_S = 0.001
MAX_PAUSES = 10  # In a row, so that long work goes on however busy the disk is.
SLICE_SIZE = 250

T = TypeVar("T")


async def pause(driver: Driver) -> None:
    """It lasts longer while the commit thread works, since that needs the GIL, and acknowledgements wait for it."""
    for _ in range(MAX_PAUSES):
        await asyncio.sleep(PAUSE_S)
        if not driver.is_writing:
            break


async def paced(driver: Driver, items: Iterable[T]) -> AsyncIterator[T]:
    """Takes each item within a turn, and pauses every few milliseconds. It leaves a turn open."""
    pause_at = time.monotonic() + WORK_S
    driver.turn()
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await pause(driver)
            pause_at = time.monotonic() + WORK_S
        driver.turn()


def in_slices(driver: Driver, items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """Like `paced`, a slice at a time, for items that each take less work than pacing them would."""
    return paced(driver, (items[start : start + SLICE_SIZE] for start in range(0, len(items), SLICE_SIZE)))


async def device_names(driver: Driver) -> list[str]:
    """The name of every device, once. It leaves a turn open."""
    return [name async for part in paced(driver, driver.core.fleet.names_in_parts()) for name in part]
