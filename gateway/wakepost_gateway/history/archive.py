"""The rows in `history.db`, by device and time: adding, reading and moving them, and deleting the oldest.

Changes gather in memory, where reads already see them, until `save` writes them in one commit. Each device's record
says how far in the inbox it has come, so after a crash each message is added exactly once. Use it on one thread.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import merge
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Literal

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import State
from wakepost_gateway.history.blocks import Columns, Row, decode_block, rows_to_blocks
from wakepost_gateway.history.database import READ_BYTES, OrderedDatabase
from wakepost_gateway.history.pending import Pending
from wakepost_gateway.history.readings import Arrival, parse
from wakepost_gateway.history.records import (
    ARCHIVE_STATE,
    BLOCK,
    DEVICE,
    DEVICE_CLOCK,
    FORMAT,
    ArchiveState,
    Block,
    DeviceRecord,
)
from wakepost_gateway.store.damage import DAMAGE, DamageRecord
from wakepost_gateway.store.journal import Changes

DAY_S = 86_400
END_OF_TIME = 99_999 * DAY_S
CHANGE_BYTES = 300  # Roughly what an unsaved change costs in memory, beyond its value.
MAX_UNIT_LENGTH = 40
STEP_BYTES = 250_000  # How much of the pending messages is parsed at once.

Series = Literal["readings", "alarms"]
SERIES: tuple[Series, ...] = ("readings", "alarms")

_TIME = attrgetter("time")


class Archive:
    def __init__(self, path: Path) -> None:
        self.database = OrderedDatabase(path)
        self.discard_changes()
        if self.state.format > FORMAT:
            self.database.close()
            raise UserError(
                f"{path} has format {self.state.format}, from a later Wakepost. Upgrade to open it."
            )

    def discard_changes(self) -> None:
        self._changes: dict[str, Changes] = {}  # By device.
        self.unsaved_bytes = 0
        stored = self.database.get(ARCHIVE_STATE.prefix)
        self.state = ArchiveState() if stored is None else ARCHIVE_STATE.decode(stored)
        self.pending = Pending(self.state.next_page)

    def save(self) -> None:
        self.state.next_page = self.pending.first_page()
        self.state.end_page = max(self.state.end_page, self.pending.next_page)
        changes = {key: value for each in self._changes.values() for key, value in each.items()}
        self.database.write(changes | {ARCHIVE_STATE.prefix: ARCHIVE_STATE.encode(self.state)})
        self._changes, self.unsaved_bytes = {}, 0

    def take_damage(self) -> list[DamageRecord]:
        """What each salvage has cost, since the last call."""
        records = dict(self.database.range(*_bounds(DAMAGE.prefix)))
        if records:
            self.database.write(dict.fromkeys(records))
        return [DAMAGE.decode(each) for each in records.values()]

    def devices(self) -> list[str]:
        """It finds them by their keys, so that damage to one record cannot hide a device."""
        names, (start, end) = {*self._changes, *self.pending.devices()}, _bounds(DEVICE.prefix)
        while first := next(self.database.range(start, end, 1), None):
            names.add(name := first[0].split("/")[1])
            start = _bounds(_prefix(name))[1]
        return sorted(names)

    def has(self, name: str) -> bool:
        """Whether `devices` lists it."""
        saved = self.database.range(*_bounds(_prefix(name)), 1)
        return name in self._changes or self.pending.has(name) or any(saved)

    def device(self, name: str) -> DeviceRecord:
        key, changes = _device_key(name), self._changes.get(name, {})
        stored = changes[key] if key in changes else self.database.get(key)
        return DeviceRecord() if stored is None else DEVICE.decode(stored)

    def blocks(self, name: str, series: Series, start: float, end: float) -> Iterator[Block]:
        """The blocks that overlap the times from `start` to below `end`, in order."""
        for _, blocks in self._days(name, series, start, end):
            yield from (block for block in blocks.values() if block.last >= start and block.first < end)

    def columns(self, name: str, series: Series, start: float, end: float) -> Iterator[tuple[Block, Columns]]:
        """The rows from `start` to below `end`, a block at a time."""
        for block in self.blocks(name, series, start, end):
            if (columns := columns_between(block, start, end)).times:
                yield block, columns

    def add_pending(self, states: Mapping[str, State]) -> int:
        """Adds some of these devices' pending messages. Returns how many could not be read in full."""
        unreadable, stop_at = 0, self.pending.size_bytes - STEP_BYTES
        for name, state in states.items():
            if self.pending.has(name) and self.pending.size_bytes > stop_at:
                device = self.device(name)
                arrivals, device.next_page = self.pending.take(name, device.next_page, STEP_BYTES)
                unreadable += self.add(name, device, arrivals, state)
        return unreadable

    def add(self, name: str, device: DeviceRecord, arrivals: list[Arrival], state: State) -> int:
        """Adds a device's messages, and stores its record. Returns how many could not be read in full."""
        parsed = parse(arrivals, device, state.sample_s)
        for field, unit in ((state.sensors or {}) | (state.counters or {})).items():
            if field in device.units:
                device.units[field] = unit[:MAX_UNIT_LENGTH]
        if parsed.readings or parsed.alarms:
            self._put(name, _device_key(name), DEVICE.encode(device))
        self._insert(name, "readings", parsed.readings, device.units, state.sample_s)
        self._insert(name, "alarms", parsed.alarms, {}, None)
        return parsed.unreadable

    def add_block(self, name: str, series: Series, block: Block) -> None:
        """Adds the only block of a day that has none yet. It is how a simulated past is made quickly."""
        self._put(name, f"{_day_prefix(name, series, block.first)}0", BLOCK.encode(block))

    def correct_times(self, time_source: int, seconds: int, new_source: int) -> Iterator[None]:
        """Moves the rows that an untrusted clock has dated. It yields whenever it would be safe to save."""
        for name in self.devices():
            device = self.device(name)
            if (start := device.estimated_from.pop(time_source, None)) is None:
                continue
            for series in SERIES:
                yield from self._move_rows(name, series, start, time_source, seconds, new_source)
            if not any(self.blocks(name, "readings", device.newest, device.newest + 1)):
                device.newest += seconds
            self._put(name, _device_key(name), DEVICE.encode(device))

    def size_of(self, name: str) -> int:
        """Of a device's saved records."""
        return self.database.size_of_range(*_bounds(_prefix(name)))

    def delete_oldest(self, name: str, before: float, wanted_bytes: float = math.inf) -> None:
        """Deletes the blocks that end before a time, oldest first, until it has freed `wanted_bytes`."""
        blocks = merge(
            *[self._keyed_blocks(name, series, before) for series in SERIES], key=lambda each: each[1].last
        )
        for key, block in blocks:
            if wanted_bytes <= 0 or block.last >= before:
                return
            self._put(name, key, None)
            wanted_bytes -= len(key) + len(BLOCK.encode(block))
        if len(list(islice(self._records(name, *_bounds(_prefix(name)), 1), 2))) == 1:
            self._put(name, _device_key(name), None)

    def _move_rows(
        self, name: str, series: Series, start: float, time_source: int, seconds: int, new_source: int
    ) -> Iterator[None]:
        days = self._days(name, series, start, END_OF_TIME)
        for day in [day for day, blocks in days if _with_source(blocks, time_source)]:
            while found := _with_source(self._day(name, series, day), time_source):
                key, block = found[0]
                rows = decode_block(block).rows()
                for index, row in enumerate(rows):
                    if row.time_source == time_source:
                        rows[index] = row._replace(time=max(0, row.time + seconds), time_source=new_source)
                self._put(name, key, None)
                self._insert(name, series, rows, _units(block), block.sample_s)
                yield

    def _keyed_blocks(self, name: str, series: Series, end: float) -> Iterator[tuple[str, Block]]:
        for _, blocks in self._days(name, series, 0, end):
            yield from blocks.items()

    def _insert(
        self, name: str, series: Series, rows: list[Row], units: dict[str, str], sample_s: float | None
    ) -> None:
        """Merges each row into the block that covers its time, or else into the one before."""
        for day, of_day in groupby(sorted(rows, key=_TIME), lambda row: row.time // DAY_S):
            blocks, prefix = self._day(name, series, day * DAY_S), _day_prefix(name, series, day * DAY_S)
            keys, firsts = list(blocks) or [f"{prefix}0"], [block.first for block in blocks.values()]
            number = max(int(key.removeprefix(prefix)) for key in keys)
            additions = defaultdict(list)
            for row in of_day:
                additions[keys[max(0, bisect_right(firsts, row.time) - 1)]].append(row)
            for key, added in additions.items():
                old = decode_block(blocks[key]).rows() if blocks else []
                first, *others = rows_to_blocks(
                    _without_repeats(sorted(old + added, key=_TIME)), units, sample_s
                )
                self._put(name, key, BLOCK.encode(first))
                for block in others:
                    number += 1
                    self._put(name, f"{prefix}{number}", BLOCK.encode(block))

    def _day(self, name: str, series: Series, time: float) -> dict[str, Block]:
        return _sorted_blocks(self._records(name, *_bounds(_day_prefix(name, series, time))))

    def _days(
        self, name: str, series: Series, start: float, end: float
    ) -> Iterator[tuple[int, dict[str, Block]]]:
        """The start of each day in a range that has blocks, and its blocks by key, in order of time.

        Whole days are read at once, so that rows which are added while the caller pauses cannot split a block under it.
        """
        first_key, end_key = _day_prefix(name, series, start), _bounds(_day_prefix(name, series, end))[1]
        while True:
            days, size = [], 0
            for prefix, group in groupby(
                self._records(name, first_key, end_key), lambda each: _folder(each[0])
            ):
                days.append((prefix, _sorted_blocks(group)))
                size += sum(len(block.data) for block in days[-1][1].values())
                if size >= READ_BYTES:
                    break
            yield from ((int(prefix.split("/")[-2]) * DAY_S, blocks) for prefix, blocks in days)
            if size < READ_BYTES:
                return
            first_key = _bounds(days[-1][0])[1]

    def _records(
        self, name: str, start: str, end: str, read_bytes: int = READ_BYTES
    ) -> Iterator[tuple[str, bytes]]:
        changes = {key: value for key, value in self._changes.get(name, {}).items() if start <= key < end}
        saved = (record for record in self.database.range(start, end, read_bytes) if record[0] not in changes)
        unsaved = sorted((key, value) for key, value in changes.items() if value is not None)
        return iter(merge(saved, unsaved, key=itemgetter(0)))

    def _put(self, name: str, key: str, value: bytes | None) -> None:
        changes = self._changes.setdefault(name, {})
        self.unsaved_bytes += len(value or b"") + (
            -len(changes[key] or b"") if key in changes else CHANGE_BYTES
        )
        changes[key] = value


def columns_between(block: Block, start: float, end: float) -> Columns:
    columns = decode_block(block)
    if start <= block.first and block.last < end:
        return columns
    return columns.part(bisect_left(columns.times, start), bisect_left(columns.times, end))


def _prefix(name: str) -> str:
    return f"{DEVICE.prefix}{name}/"


def _device_key(name: str) -> str:
    return f"{_prefix(name)}info"


def _day_prefix(name: str, series: Series, time: float) -> str:
    return f"{_prefix(name)}{series}/{int(min(max(time, 0), END_OF_TIME) // DAY_S):05}/"


def _folder(key: str) -> str:
    return key[: key.rindex("/") + 1]


def _bounds(prefix: str) -> tuple[str, str]:
    """The range of keys under a prefix that ends in "/". The character after that one is "0"."""
    return prefix, f"{prefix[:-1]}0"


def _sorted_blocks(records: Iterator[tuple[str, bytes]]) -> dict[str, Block]:
    blocks = [(key, BLOCK.decode(value)) for key, value in records]
    return dict(sorted(blocks, key=lambda each: (each[1].first, each[1].last, len(each[0]))))


def _with_source(blocks: dict[str, Block], time_source: int) -> list[tuple[str, Block]]:
    return [(key, block) for key, block in blocks.items() if time_source in block.time_sources]


def _units(block: Block) -> dict[str, str]:
    return {field: summary.unit for field, summary in block.fields.items()}


def _without_repeats(rows: list[Row]) -> list[Row]:
    """Drops each row that equals an earlier one, if the device itself has dated them, however long ago that came."""
    if len({row.time for row in rows}) == len(rows):
        return rows
    identities = [
        (row.time, row.seq, frozenset(row.values.items())) if row.time_source == DEVICE_CLOCK else index
        for index, row in enumerate(rows)
    ]
    return list(dict(zip(identities, rows, strict=True)).values())
