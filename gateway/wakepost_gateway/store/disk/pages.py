"""Reads the rows of a damaged SQLite file page by page, without SQLite (https://sqlite.org/fileformat2.html).

SQLite reaches a row through the pages above it, so one bad page can hide all the others. This reader visits every
page that is in use. It trusts nothing that it reads: the caller must verify each row by its checksum.
"""

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from wakepost_gateway.store.disk.schema import PAGE_BYTES
from wakepost_gateway.store.files import read_at

INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF = 2, 5, 10, 13  # The first byte of a b-tree page.
BTREE, FREE_OR_OVERFLOW = (1, 5), (2, 3, 4)  # What the pointer map may say that a page is.
POINTER_MAP_SPAN = PAGE_BYTES // 5 + 1  # Page 2 maps the pages that follow it, and so on at this interval.
LOG_HEADER_BYTES, FRAME_HEADER_BYTES = 32, 24
INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8)  # By serial type.

Column = bytes | int | None


class Row(NamedTuple):
    rowid: int | None  # None for an entry of an index, whose last column is the rowid that it points to.
    columns: list[Column]


class PageReader(ExitStack):
    """Reads a database together with its write-ahead log. Close it only after this process's SQLite connections."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.unreadable = 0  # How many pages and rows made no sense.
        self._pages = -(-path.stat().st_size // PAGE_BYTES)
        self._file = self.enter_context(path.open("rb", buffering=0))
        self._in_log: dict[int, int] = {}  # By page number, the offset of its newest copy.
        if (log := Path(f"{path}-wal")).exists():
            self._log = self.enter_context(log.open("rb", buffering=0))
            self._index_log(log.stat().st_size)

    def rows(self, on_progress: Callable[[], None]) -> Iterator[Row]:
        free = self._free_list()
        self.unreadable += _number(self._page(1), 28) > self._pages  # The file has been cut short.
        self.unreadable += not any(self._page(2))  # The pointer map is gone, and perhaps everything else.
        pointer_map = b""
        for number in range(2, self._pages + 1):
            if (entry := (number - 2) % POINTER_MAP_SPAN) == 0:
                pointer_map = self._page(number)
                on_progress()
                continue
            # A free page still holds deleted rows. The free list decides only if the pointer map is damaged.
            use = pointer_map[5 * (entry - 1)]
            if use in BTREE or (use not in FREE_OR_OVERFLOW and number not in free):
                yield from self._rows_of(self._page(number), is_btree=use in BTREE)

    def _rows_of(self, page: bytes, is_btree: bool) -> Iterator[Row]:
        kind, cells = page[0], _number(page, 3, 2)
        if kind not in (TABLE_LEAF, INDEX_LEAF, INDEX_INTERIOR) or cells > PAGE_BYTES // 6:
            self.unreadable += is_btree and kind != TABLE_INTERIOR
            return
        pointers_at, child_bytes = (12, 4) if kind == INDEX_INTERIOR else (8, 0)
        for cell in range(cells):
            try:
                size, at = _varint(page, _number(page, pointers_at + 2 * cell, 2) + child_bytes)
                rowid, at = _varint(page, at) if kind == TABLE_LEAF else (None, at)
                yield Row(rowid, _columns(self._payload(page, at, size, kind == TABLE_LEAF)))
            except (IndexError, ValueError):
                self.unreadable += kind == TABLE_LEAF

    def _payload(self, page: bytes, at: int, size: int, in_table: bool) -> bytes:
        """A cell's content, of which all but the start may be in a chain of overflow pages."""
        max_local = PAGE_BYTES - 35 if in_table else (PAGE_BYTES - 12) * 64 // 255 - 23
        if size <= max_local:
            return page[at : at + size]
        min_local = (PAGE_BYTES - 12) * 32 // 255 - 23
        local = min_local + (size - min_local) % (PAGE_BYTES - 4)
        local = local if local <= max_local else min_local
        payload, following, seen = bytearray(page[at : at + local]), _number(page, at + local), set()
        while len(payload) < size:
            if not 2 < following <= self._pages or following in seen:
                raise ValueError("the chain of overflow pages is broken")
            seen.add(following)
            page = self._page(following)
            payload += page[4:]
            following = _number(page, 0)
        return bytes(payload[:size])

    def _free_list(self) -> set[int]:
        free: set[int] = set()
        trunk = _number(self._page(1), 32)
        while 2 < trunk <= self._pages and trunk not in free:
            page = self._page(trunk)
            leaves = min(_number(page, 4), PAGE_BYTES // 4 - 2)
            free.update((trunk, *struct.unpack_from(f">{leaves}I", page, 8)))
            trunk = _number(page, 0)
        return free

    def _index_log(self, size: int) -> None:
        """Takes every committed frame of the log, even those after a bad one, where SQLite would stop."""
        offsets = range(
            LOG_HEADER_BYTES, size - PAGE_BYTES - FRAME_HEADER_BYTES + 1, PAGE_BYTES + FRAME_HEADER_BYTES
        )
        headers = [read_at(self._log, offset, FRAME_HEADER_BYTES) for offset in offsets]
        # The log is reused from its start, with a new salt each time. The first salt to appear twice is the current.
        salts: Counter[bytes] = Counter()
        for salt in [read_at(self._log, 16, 8), *(header[8:16] for header in headers)]:
            salts[salt] += any(salt)
            if salts[salt] == 2:
                break
        uncommitted: dict[int, int] = {}
        for offset, header in zip(offsets, headers, strict=True):
            if header[8:16] == salt and any(salt):
                uncommitted[_number(header, 0)] = offset + FRAME_HEADER_BYTES
                if _number(header, 4):  # Only the last frame of a transaction gives the database's size.
                    self._in_log |= uncommitted
                    uncommitted = {}
        self._pages = max(
            [self._pages, *(page for page in self._in_log if page <= self._pages + len(headers))]
        )

    def _page(self, number: int) -> bytes:
        if number in self._in_log:
            return read_at(self._log, self._in_log[number], PAGE_BYTES)
        return read_at(self._file, (number - 1) * PAGE_BYTES, PAGE_BYTES)


def _number(data: bytes, at: int, size: int = 4) -> int:
    return int.from_bytes(data[at : at + size], "big")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns the number, and the offset after it. No size or rowid here needs the ninth byte."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise ValueError("the number is too long")


def _columns(payload: bytes) -> list[Column]:
    """Decodes a row. Text comes as bytes."""
    header_end, at = _varint(payload, 0)
    columns: list[Column] = []
    start = header_end
    while at < header_end:
        kind, at = _varint(payload, at)
        size = (kind - 12) // 2 if kind >= 12 else 0 if kind in (8, 9) else INTEGER_BYTES[kind]
        data, start = payload[start : start + size], start + size
        if kind >= 12:
            columns.append(data)
        else:
            columns.append(
                None if kind == 0 else kind - 8 if kind >= 8 else int.from_bytes(data, "big", signed=True)
            )
    if start != len(payload):
        raise ValueError("the columns do not fill the row")
    return columns
