"""The history of an open gateway: moves readings from the inbox to the archive, and answers queries from there."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import json

from wakepost_gateway.fleet.alarm_log import Change
from wakepost_gateway.fleet.records import Alarm
from wakepost_gateway.history.archive import END_OF_TIME, Archive
from wakepost_gateway.history.inbox import MAX_INBOX_BYTES, Inbox
from wakepost_gateway.history.readings import Arrival
from wakepost_gateway.history.records import GATEWAY_CLOCK
from wakepost_gateway.history.retention import Retention
from wakepost_gateway.history.worker import SAVE_BYTES, HistoryError, Worker
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.net.driver import Driver

T = TypeVar("T")

POLL_S = 1.0
SAVE_EVERY_S = 3600  # Or sooner, once the inbox reaches `Worker.save_bytes`.
RETRY_S = 30
STEP_BYTES = 1_000_000  # How much of the inbox is in memory at once. It is less under a small memory budget.
READ_BYTES = 50_000  # How much of that is read between two turns.
PAUSE_FACTOR = 9  # In the background, each step is followed by a pause this many times as long.
DELETES_PER_TURN = 500
FAR_BEHIND_BYTES = 2 * SAVE_BYTES  # The inbox grows past this only in a flood, or while the archive fails.


class History:
    def __init__(self, driver: Driver, path: Path) -> None:
        self._driver = driver
        self._fleet, self._services = driver.core.fleet, driver.core.services
        self._settings = driver.core.config.history
        self._worker = Worker(driver, path)
        self._inbox = Inbox(self._services, self._worker.next_page, time.time)
        self._retention = Retention(self._services, self._settings, self._worker)
        self._lock = asyncio.Lock()  # Held while the archive is changed.
        self._step_bytes = min(STEP_BYTES, self._services.memory.cache_limit // 4)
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

    async def read(self, query: Callable[[Archive], T], may_lag: bool = False) -> T:
        """Runs `query` on the archive's thread, once the archive has every reading that has been acknowledged.

        One that `may_lag`, such as a chart's, does not wait for an archive that is far behind.
        """
        if not may_lag or self._inbox.size_bytes < FAR_BEHIND_BYTES:
            await self._catch_up()
        return await self._worker.run(query)

    async def stream(self, produce: Callable[[Archive], Iterator[T]]) -> AsyncIterator[T]:
        """Like `read`, for a generator. Other work on the archive goes on between its items."""
        items = await self.read(produce)
        while (item := await self._worker.run(lambda _: next(items, None))) is not None:
            yield item

    async def purge(self, name: str) -> bool:
        """Deletes all of a device's history. Returns whether it had any."""
        self._driver.turn()
        if not self.size_bytes or name not in await self.read(Archive.devices):
            return False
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
            now, is_full = time.monotonic(), self._inbox.size_bytes >= self._worker.save_bytes
            try:
                if now >= save_at or is_full or self._inbox.state.corrections:
                    await self._catch_up(in_background=True)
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

    async def _catch_up(self, in_background: bool = False) -> None:
        self._driver.turn()
        self._inbox.check_clock()
        corrections, end = dict(self._inbox.state.corrections), self._inbox.next_page
        while True:
            async with self._lock:
                started = time.monotonic()
                if not await self._add_pages(end):
                    break
            if in_background and self._inbox.size_bytes < MAX_INBOX_BYTES // 2:
                await asyncio.sleep(min(POLL_S, PAUSE_FACTOR * (time.monotonic() - started)))
        for time_source, seconds in corrections.items():
            async with self._lock:
                await self._correct_times(time_source, seconds)

    async def _add_pages(self, end: int) -> bool:
        """Adds some of the inbox's pages before `end` to the archive. Returns False if there were none."""
        start = max(
            await self._worker.run(lambda archive: archive.state.next_page), self._inbox.state.first_page
        )
        if start >= end:
            return False
        if self._services.memory.history >= self._worker.save_bytes:
            await self._save()
        arrivals: dict[str, list[Arrival]] = defaultdict(list)
        states = {}
        for _ in range(1 + self._step_bytes // READ_BYTES):
            pages, start = self._inbox.read(start, end, min(READ_BYTES, self._step_bytes))
            for page in pages:
                source, is_trusted = page.time_source, page.time_source == GATEWAY_CLOCK
                for topic, payload, at in page.messages:
                    _, name, kind = topic.rsplit("/", 2)
                    arrivals[name].append(Arrival(kind, payload, at + page.unix_offset, source, is_trusted))
                    if name not in states:
                        states[name] = self._fleet.state(name)
            if start >= end:
                break
            await self._next_turn()
        if unreadable := await self._worker.change(lambda archive: archive.add(arrivals, states, start)):
            self._services.problems.add("history-unreadable", "warning", unreadable, _describe_unreadable)
        return True

    async def _correct_times(self, time_source: int, seconds: int) -> None:
        if time_source in self._inbox.state.corrections:  # Another task may have done it meanwhile.
            for name in await self._worker.run(Archive.devices):
                await self._worker.change_in_steps(
                    partial(Archive.correct_times, name=name, time_source=time_source, seconds=seconds)
                )
            await self._save()
            self._inbox.finish_correction(time_source)

    async def _save(self) -> None:
        """Writes the archive's changes, and only then deletes their pages from the inbox."""
        await self._worker.save()
        while (first := self._inbox.state.first_page) < self._worker.next_page:
            self._inbox.delete_before(min(self._worker.next_page, first + DELETES_PER_TURN))
            await self._next_turn()
        await self._retention.trim()

    async def _next_turn(self) -> None:
        await asyncio.sleep(0)
        self._driver.turn()


def _describe_unreadable(count: int) -> str:
    return (
        f"Readings are missing from the history, in whole or in part: {count:,}. They were not valid JSON, or "
        "their device has sent over 256 different fields"
    )
