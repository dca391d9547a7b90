"""The history of an open gateway. It moves readings from the inbox to the archive, and keeps that within its limits.

All work on the archive runs on one thread, in short steps, so that neither MQTT clients nor charts wait for long.
"""

import asyncio
import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path, PurePath
from typing import TypeVar

from msgspec import json

from wakepost_gateway.config.units import format_size
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.alarm_log import Change
from wakepost_gateway.fleet.records import Alarm
from wakepost_gateway.history.archive import DAY_S, END_OF_TIME, Archive
from wakepost_gateway.history.inbox import MAX_INBOX_BYTES, Inbox
from wakepost_gateway.history.readings import Arrival
from wakepost_gateway.history.records import GATEWAY_CLOCK
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.store.damage import DamageRecord

T = TypeVar("T")

POLL_S = 1.0
SAVE_EVERY_S = 3600  # Or sooner, once the inbox or the archive's unsaved changes reach `SAVE_BYTES`.
SAVE_BYTES = 2_000_000
RETRY_S = 30
STEP_BYTES = 1_000_000  # How much of the inbox is in memory at once. It is less under a small memory budget.
READ_BYTES = 50_000  # How much of that is read between two turns.
PAUSE_FACTOR = 9  # In the background, each step is followed by a pause this many times as long.
DELETES_PER_TURN = 500
MAX_NAMED_BLOCKS = 5  # In a report of damage.
TRIM_TO = 0.95  # The fraction of its limit that a full archive is cut back to.


class HistoryError(UserError):
    """`history.db` cannot be read or written."""


class History:
    def __init__(self, driver: Driver, path: Path) -> None:
        self._driver = driver
        self._path = path
        self._fleet, self._services = driver.core.fleet, driver.core.services
        self._settings = driver.core.config.history
        self._thread = ThreadPoolExecutor(1, "history")
        self._lock = asyncio.Lock()  # Held while the archive is changed.
        self.saves = 0  # How often the background work has brought the archive up to date.
        self._archive: Archive | None = None  # The file is not created until it is needed.
        self._size_when_disk_filled: int | None = None
        self._save_bytes = min(SAVE_BYTES, self._services.memory.cache_limit // 2, self._settings.size // 10)
        self._step_bytes = min(STEP_BYTES, self._services.memory.cache_limit // 4)
        with suppress(sqlite3.Error, OSError):  # The next use tries again, and reports the cause.
            self._archive = Archive(path) if path.exists() else None
        self._inbox = Inbox(self._services, self._archive.state.next_page if self._archive else 0, time.time)
        if self._settings.enabled:
            driver.core.broker.publisher.record_reading = self._inbox.add
            self._fleet.alarms.listeners.append(self._on_alarm_change)

    @property
    def size_bytes(self) -> int:
        return self._inbox.size_bytes + (self._path.stat().st_size if self._path.exists() else 0)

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
        return max(0.0, self.now() - self._settings.keep) if self._services.clock.unix() else 0.0

    async def read(self, query: Callable[[Archive], T]) -> T:
        """Runs `query` on the archive's thread, once the archive has every reading that has been acknowledged."""
        await self._catch_up()
        return await self._call(query)

    async def stream(self, produce: Callable[[Archive], Iterator[T]]) -> AsyncIterator[T]:
        """Like `read`, for a generator. Other work on the archive goes on between its items."""
        items = await self.read(produce)
        while (item := await self._call(lambda _: next(items, None))) is not None:
            yield item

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
        """Nothing needs saving, since all that the archive has not saved is still in the inbox."""
        self._thread.shutdown(cancel_futures=True)
        if self._archive is not None:
            self._archive.database.close()

    def _on_alarm_change(self, alarm: Alarm, change: Change) -> None:
        """Records the end of an alarm that the device never reported, as when its board was erased."""
        if change == "ended" and alarm.ended is not None and not alarm.ended.is_reported:
            payload = json.encode({"field": alarm.field, "level": "ok"})
            self._inbox.add(Message(f"{self._fleet.site}/{alarm.device}/alarm", payload))

    async def _run(self) -> None:
        save_at = check_at = 0.0
        while True:
            await asyncio.sleep(POLL_S)
            self._driver.turn()
            self._inbox.check_clock()
            if not self._inbox.size_bytes and not self._path.exists():
                continue
            now, is_full = time.monotonic(), self._inbox.size_bytes >= self._save_bytes
            try:
                if now >= save_at or is_full or self._inbox.state.corrections:
                    await self._catch_up(in_background=True)
                    async with self._lock:
                        await self._save()
                        if now >= save_at:
                            await self._expire()
                            save_at = now + SAVE_EVERY_S
                    self.saves += 1
                elif now >= check_at:
                    check_at = now + await self._call(lambda archive: archive.database.maintain())
                    self._report_damage(await self._call(Archive.take_damage))
            except HistoryError:
                await asyncio.sleep(RETRY_S)

    def _on_stopped(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()) is not None:
            self._driver.crash(error)

    async def _call(self, work: Callable[[Archive], T]) -> T:
        """Runs `work` on the archive's thread, and leaves a turn open."""

        def run() -> T:
            self._archive = self._archive or Archive(self._path)
            return work(self._archive)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except (sqlite3.Error, OSError) as error:
            text = f"The history cannot use {self._path.name}: {error}. New readings wait in the database"
            self._driver.turn()
            self._services.problems.report("history", "critical", text)
            raise HistoryError(f"{text}.") from None
        finally:
            self._driver.turn()
            self._services.memory.history = self._archive.unsaved_bytes if self._archive else 0

    async def _change(self, work: Callable[[Archive], T]) -> T:
        """If `work` fails halfway, every unsaved change is dropped. The inbox still has what it takes to redo them."""

        def run(archive: Archive) -> T:
            try:
                return work(archive)
            except Exception:
                archive.discard_changes()
                raise

        return await self._call(run)

    async def _change_in_steps(self, work: Callable[[Archive], Iterator[None]]) -> None:
        steps = await self._call(work)
        while await self._change(lambda _: next(steps, True)) is None:
            await self._save_if_full()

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
                if time_source in self._inbox.state.corrections:
                    await self._correct_times(time_source, seconds)

    async def _add_pages(self, end: int) -> bool:
        """Adds some of the inbox's pages before `end` to the archive. Returns False if there were none."""
        start = max(await self._call(lambda archive: archive.state.next_page), self._inbox.state.first_page)
        if start >= end:
            return False
        await self._save_if_full()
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
            await asyncio.sleep(0)
            self._driver.turn()
        if unreadable := await self._change(lambda archive: archive.add(arrivals, states, start)):
            self._services.problems.add("history-unreadable", "warning", unreadable, _describe_unreadable)
        return True

    async def _correct_times(self, time_source: int, seconds: int) -> None:
        for name in await self._call(Archive.devices):
            await self._change_in_steps(
                partial(Archive.correct_times, name=name, time_source=time_source, seconds=seconds)
            )
        await self._save()
        self._inbox.finish_correction(time_source)

    async def _save_if_full(self) -> None:
        if self._services.memory.history >= self._save_bytes:
            await self._save()

    async def _save(self) -> None:
        """Writes the archive's changes, and only then deletes their pages from the inbox."""
        limit = self._size_limit(await self._call(lambda archive: archive.size_bytes))
        if self._services.memory.history or self._inbox.size_bytes:
            await self._call(Archive.save)
        self._services.problems.resolve("history")
        end = await self._call(lambda archive: archive.state.next_page)
        while self._inbox.state.first_page < end:
            self._inbox.delete_before(min(end, self._inbox.state.first_page + DELETES_PER_TURN))
            await asyncio.sleep(0)
            self._driver.turn()
        while (size := await self._call(lambda archive: archive.size_bytes)) > limit:
            if not await self._trim(TRIM_TO * limit / size):
                break
            cause = (
                "The disk is nearly full" if limit < self._settings.size else "It has reached history.size"
            )
            text = f"The history deletes readings before their time. {cause}, so it stays at {format_size(limit)}"
            self._services.problems.report("history-size", "warning", text)
        if size < limit / 2:
            self._services.problems.resolve("history-size")

    def _size_limit(self, size: int) -> int:
        """The archive stops growing when the disk is nearly full, which leaves the rest to the spool."""
        room = self._services.journal.room
        if room.free >= room.warning:
            self._size_when_disk_filled = None
            return self._settings.size
        self._size_when_disk_filled = self._size_when_disk_filled or max(size, room.reserve)
        return min(self._settings.size, self._size_when_disk_filled)

    async def _trim(self, fraction: float) -> bool:
        """Cuts the archive to a fraction of its size. The devices that take the most room lose their oldest rows."""
        names = await self._call(Archive.devices)
        sizes = {name: await self._call(partial(Archive.size_of, name=name)) for name in names}
        left = fraction * sum(sizes.values())
        for index, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
            share = min(sizes[name], left / (len(sizes) - index))
            left -= share
            await self._delete_oldest(name, END_OF_TIME, sizes[name] - share)
        await self._call(Archive.save)
        return bool(names)

    async def _expire(self) -> None:
        """Its date advances by at most a day each time, so a clock that is set far ahead cannot erase the history."""
        if (now := self._services.clock.unix()) is None or not self._settings.enabled:
            return
        state = await self._call(lambda archive: archive.state)
        state.expired_at = min(now, (state.expired_at or now) + DAY_S)
        for name in await self._call(Archive.devices):
            await self._delete_oldest(name, state.expired_at - self._settings.keep, math.inf)
        await self._call(Archive.save)

    async def _delete_oldest(self, name: str, before: float, wanted_bytes: float) -> None:
        await self._change(lambda archive: archive.delete_oldest(name, before, wanted_bytes))
        if self._services.memory.history >= self._save_bytes:
            await self._call(Archive.save)

    def _report_damage(self, salvages: list[DamageRecord]) -> None:
        for damage in salvages:
            kept_as = PurePath(damage.kept_as).name
            self._services.problems.report(f"damage/{kept_as}", "critical", _describe_damage(damage))


def _describe_unreadable(count: int) -> str:
    return (
        f"Readings are missing from the history, in whole or in part: {count:,}. They were not valid JSON, or "
        "their device has sent over 256 different fields"
    )


def _describe_damage(damage: DamageRecord) -> str:
    blocks = [parts for key in damage.lost_keys if len(parts := key.split("/")) == 5 and parts[3].isdecimal()]
    days = [
        f"{series} of {name[:50]} on {date(1970, 1, 1) + timedelta(int(day[:5]))}"
        for _, name, series, day, _ in blocks[:MAX_NAMED_BLOCKS]
    ]
    more = len(blocks) - len(days)
    losses = days + [f"{more:,} more blocks"] * bool(more) + ["perhaps other readings"] * damage.lost_unnamed
    return (
        "The history was damaged, and all that was intact has been salvaged. "
        f"Lost: {'; '.join(losses) or 'nothing'}. The damaged file is kept as {PurePath(damage.kept_as).name}. "
        "The disk may be wearing out"
    )
