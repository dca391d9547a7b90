"""The history of an open gateway: moves readings from the inbox to the archive, and answers queries from there."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import json

from wakepost_gateway.fleet.alarm_log import Change
from wakepost_gateway.fleet.payloads import State
from wakepost_gateway.fleet.records import Alarm
from wakepost_gateway.history.archive import END_OF_TIME, Archive
from wakepost_gateway.history.estimates import best_correction
from wakepost_gateway.history.inbox import MAX_INBOX_BYTES, Inbox
from wakepost_gateway.history.records import ESTIMATED, GATEWAY_CLOCK
from wakepost_gateway.history.retention import Retention
from wakepost_gateway.history.worker import HistoryError, Worker
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.pacing import paced, pause

T = TypeVar("T")

POLL_S = 1.0
SAVE_EVERY_S = 3600  # Or sooner, once the inbox reaches `Worker.pending_limit`.
RETRY_S = 30
READ_BYTES = 100_000  # How much of the inbox is read in one turn.
DEVICES_PER_STEP = 100
PAUSE_FACTOR = 9  # In the background, each step is followed by a pause this many times as long.
DELETES_PER_TURN = 500


class History:
    def __init__(self, driver: Driver, path: Path) -> None:
        self._driver = driver
        self._fleet, self._services = driver.core.fleet, driver.core.services
        self._settings = driver.core.config.history
        self._worker = Worker(driver, path)
        self._inbox = Inbox(self._services, self._worker.state.end_page, time.time)
        self._retention = Retention(self._services, self._settings, self._worker)
        self._lock = asyncio.Lock()  # Held while the archive is changed.
        self.saves = 0  # How often the background work has brought the archive up to date.
        if self._settings.enabled:
            driver.core.broker.publisher.record_reading = self._inbox.add
            self._fleet.alarms.listeners.append(self._on_alarm_change)

    @property
    def size_bytes(self) -> int:
        return self.waiting_bytes + self._worker.file_bytes

    @property
    def waiting_bytes(self) -> int:
        """The size of the readings that are not yet in `history.db`."""
        return self._inbox.size_bytes

    def now(self) -> float:
        """Unix time, or the estimate of it that dates new readings while the clock is not trusted."""
        self._inbox.check_clock()
        return self._services.clock.now + self._inbox.state.unix_offset

    def kept_since(self) -> float:
        """Older rows are not shown, even before the whole of their block can be deleted."""
        expires = self._settings.enabled and self._services.clock.unix() is not None
        return max(0.0, self.now() - self._settings.keep) if expires else 0.0

    async def read(self, query: Callable[[Archive], T], names: Sequence[str], may_lag: bool = False) -> T:
        """Runs `query` on the archive's thread, once the archive has every acknowledged reading of these devices.

        One that `may_lag`, such as a chart's, does not wait for an archive that a flood has left far behind.
        """
        if not may_lag or self._inbox.size_bytes < 2 * self._worker.pending_limit:
            await self._receive(2 * self._worker.pending_limit)
            await self._correct_times()
        await self._add_pending(names)
        return await self._worker.run(query)

    async def stream(
        self, produce: Callable[[Archive], Iterator[T]], names: Sequence[str]
    ) -> AsyncIterator[T]:
        """Like `read`, for a generator. Other work on the archive goes on between its items."""
        items = await self.read(produce, names)
        while (item := await self._worker.run(lambda _: next(items, None))) is not None:
            yield item

    async def states(self, names: Sequence[str]) -> dict[str, State]:
        """What these devices last said of themselves. It lets other work go on while it parses many."""
        return {name: self._fleet.state(name) async for name in paced(self._driver, names)}

    async def purge(self, name: str) -> bool:
        """Deletes all of a device's history. Returns whether it had any."""
        self._driver.turn()
        if not self.size_bytes or not await self.read(partial(Archive.has, name=name), []):
            return False
        await self._add_pending()  # So that the device's pages leave the inbox too.
        async with self._lock:
            await self._worker.change(partial(Archive.delete_oldest, name=name, before=END_OF_TIME))
            await self._save()
        return True

    @asynccontextmanager
    async def archiving(self) -> AsyncIterator[None]:
        """Archives and trims in the background until the block ends."""
        task = asyncio.create_task(self._run())
        task.add_done_callback(self._on_stopped)
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def close(self) -> None:
        self._worker.close()

    def _on_alarm_change(self, alarm: Alarm, change: Change) -> None:
        """Records the end of an alarm that the device never reported, as when its board was erased."""
        if change in ("ended", "device removed") and alarm.ended is not None and not alarm.ended.is_reported:
            payload = json.encode({"field": alarm.field, "level": "ok"})
            self._inbox.add(Message(f"{self._fleet.site}/{alarm.device}/alarm", payload))

    def _on_stopped(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()) is not None:
            self._driver.crash(error)

    async def _run(self) -> None:
        save_at = check_at = 0.0
        while True:
            await asyncio.sleep(POLL_S)
            self._driver.turn()
            if not self._inbox.size_bytes and not (self._settings.enabled and self._worker.file_bytes):
                continue
            self._inbox.check_clock()
            now, limit = time.monotonic(), self._worker.pending_limit
            try:
                await self._receive(limit, in_background=True)
                await self._correct_times()
                if now >= save_at or self._inbox.size_bytes >= limit:
                    await self._add_pending(in_background=True)
                    async with self._lock:
                        await self._save()
                        if now >= save_at:
                            await self._retention.expire()
                            save_at = now + SAVE_EVERY_S
                    self.saves += 1
                elif now >= check_at:
                    check_at = now + await self._retention.check()
            except HistoryError:
                await asyncio.sleep(RETRY_S)

    async def _receive(self, max_pending_bytes: int, in_background: bool = False) -> None:
        """Sorts the inbox's new pages by device. Whenever too much is pending, all of it goes to the archive."""
        self._driver.turn()
        self._inbox.check_clock()
        end = self._inbox.next_page
        while True:
            if self._worker.pending.size_bytes >= max_pending_bytes:
                await self._add_pending(in_background=in_background)
                async with self._lock:
                    await self._save()
            async with self._lock:
                if not await self._read_pages(end):
                    return

    async def _read_pages(self, end: int) -> bool:
        """Makes some of the inbox's pages before `end` pending. Returns False if there were none."""
        if (start := max(self._worker.pending.next_page, self._inbox.state.first_page)) >= end:
            return False
        self._driver.turn()
        pages, after = self._inbox.read(start, end, READ_BYTES)
        await self._worker.change(lambda archive: archive.pending.add(pages, after))
        return True

    async def _add_pending(self, names: Sequence[str] | None = None, in_background: bool = False) -> None:
        """Adds the pending messages of these devices to the archive, or by default of all."""
        if names is None:
            names = await self._worker.run(lambda archive: archive.pending.devices())
        for first in range(0, len(names), DEVICES_PER_STEP):
            while some := list(filter(self._worker.pending.has, names[first : first + DEVICES_PER_STEP])):
                async with self._lock:
                    started = time.monotonic()
                    states = await self.states(some)
                    if count := await self._worker.change(partial(Archive.add_pending, states=states)):
                        self._services.problems.add(
                            "history-unreadable", "warning", count, _describe_unreadable
                        )
                if in_background and self._inbox.size_bytes < MAX_INBOX_BYTES // 2:
                    await asyncio.sleep(min(POLL_S, PAUSE_FACTOR * (time.monotonic() - started)))

    async def _correct_times(self) -> None:
        """Moves the rows of each period in which the clock was not trusted, once it is."""
        while self._inbox.next_correction() is not None:
            pending = await self._worker.run(lambda archive: archive.pending)
            await self._receive(self._worker.pending_limit)
            await self._add_pending()
            async with self._lock:
                # Meanwhile another task may have done it, or have failed and dropped what was pending.
                if (correction := self._inbox.next_correction()) and pending is self._worker.pending:
                    await self._move_rows(*correction)

    async def _move_rows(self, time_source: int, seconds: int) -> None:
        new_source = GATEWAY_CLOCK
        if time_source in self._inbox.state.interrupted:
            guess = partial(best_correction, time_source=time_source, max_seconds=seconds)
            seconds, new_source = await self._worker.run(guess), ESTIMATED
        await self._worker.change_in_steps(
            lambda archive: archive.correct_times(time_source, seconds, new_source)
        )
        await self._save()
        self._inbox.finish_correction(time_source)

    async def _save(self) -> None:
        """Writes the archive's changes, and only then deletes their pages from the inbox."""
        await self._worker.save()
        while (first := self._inbox.state.first_page) < (end := self._worker.state.next_page):
            self._inbox.delete_before(min(end, first + DELETES_PER_TURN))
            await pause(self._driver)
            self._driver.turn()
        await self._retention.trim()


def _describe_unreadable(count: int) -> str:
    return (
        f"Readings are missing from the history, in whole or in part: {count:,}. They were not valid JSON, or "
        "their device has sent over 256 different fields"
    )
