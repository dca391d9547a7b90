"""Keeps the archive within `keep` and `size`, and tells the operator of readings that go sooner or are damaged."""

from datetime import date, timedelta
from functools import partial
from pathlib import PurePath

from wakepost_gateway.config.history import HistorySettings
from wakepost_gateway.config.units import format_size
from wakepost_gateway.history.archive import DAY_S, END_OF_TIME, Archive
from wakepost_gateway.history.worker import Worker
from wakepost_gateway.services import Services
from wakepost_gateway.store.damage import DamageRecord

TRIM_TO = 0.95  # The fraction of its limit that a full archive is cut back to.
MAX_NAMED_BLOCKS = 5  # In a report of damage.


class Retention:
    def __init__(self, services: Services, settings: HistorySettings, worker: Worker) -> None:
        self._services = services
        self._settings = settings
        self._worker = worker
        self._size_when_disk_filled: int | None = None

    async def expire(self) -> None:
        """Its date advances by at most a day each time, so a clock that is set far ahead cannot erase the history."""
        if (now := self._services.clock.unix()) is None:
            return
        state = await self._worker.run(lambda archive: archive.state)
        state.expired_at = min(now, (state.expired_at or now) + DAY_S)
        before = state.expired_at - self._settings.keep
        for name in await self._worker.run(Archive.devices):
            await self._worker.change(partial(Archive.delete_oldest, name=name, before=before))
        await self._worker.save()

    async def trim(self) -> None:
        """Deletes readings until the file is within its limit. Call it when all changes are saved."""
        limit, problems = self._size_limit(), self._services.problems
        while (size := self._worker.file_bytes) > limit and (
            names := await self._worker.run(Archive.devices)
        ):
            await self._cut(names, TRIM_TO * limit / size)
            cause = (
                "The disk is nearly full" if limit < self._settings.size else "It has reached history.size"
            )
            text = f"The history deletes readings before their time. {cause}, so it stays at {format_size(limit)}"
            problems.report("history-size", "warning", text)
        if size < limit / 2:
            problems.resolve("history-size")

    async def check(self) -> float:
        """Verifies a little more of the file, and reports any salvage. Returns how soon to call it again."""
        pause_s = await self._worker.run(lambda archive: archive.database.maintain())
        for damage in await self._worker.run(Archive.take_damage):
            key = f"damage/{PurePath(damage.kept_as).name}"
            self._services.problems.report(key, "critical", _describe_damage(damage))
        return pause_s

    def _size_limit(self) -> int:
        """The archive stops growing when the disk is nearly full, which leaves the rest to the spool."""
        room = self._services.journal.room
        if room.free >= room.warning:
            self._size_when_disk_filled = None
            return self._settings.size
        self._size_when_disk_filled = self._size_when_disk_filled or max(
            self._worker.file_bytes, room.reserve
        )
        return min(self._settings.size, self._size_when_disk_filled)

    async def _cut(self, names: list[str], fraction: float) -> None:
        """Cuts the archive to a fraction of its size. The devices that take the most room lose their oldest rows."""
        sizes = {name: await self._worker.run(partial(Archive.size_of, name=name)) for name in names}
        left = fraction * sum(sizes.values())
        for index, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
            share = min(sizes[name], left / (len(sizes) - index))
            left -= share
            excess = sizes[name] - share
            await self._worker.change(
                partial(Archive.delete_oldest, name=name, before=END_OF_TIME, wanted_bytes=excess)
            )
        await self._worker.save()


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
