"""The messages that have not arrived. Past a limit, the older ones move from memory to the swap file."""

from collections.abc import Iterator
from typing import Final

from mypy_extensions import mypyc_attr

from wakepost_tools.sim.swap import Swap

MAX_IN_MEMORY: Final = 60_000  # For all devices together: about 15 MB. Each may also keep its newest.
READ_AT_ONCE: Final = 16


@mypyc_attr(acyclic=True)
class Entry:
    """A message that has not arrived."""

    __slots__ = ("acknowledged_fields", "at", "kind", "last_hop_at", "loss_cause", "seq")

    def __init__(
        self, seq: int, kind: str, at: float, last_hop_at: float, fields: bytes | None, loss_cause: str
    ) -> None:
        self.seq = seq
        self.kind = kind
        self.at = at
        self.last_hop_at = last_hop_at
        self.acknowledged_fields = fields  # The payload after `seq` and `time`.
        # Why the device may no longer have it: "overflow", "power", "damage" or "replaced".
        self.loss_cause = loss_cause

    @property
    def on_device(self) -> bool:
        return self.acknowledged_fields is None and not self.loss_cause


class EntryStore:
    """What the `Undelivered` of all devices share."""

    def __init__(self, swap: Swap) -> None:
        self.swap = swap
        self.in_memory = 0


class Undelivered:
    """One device's entries, by `seq`. An entry that it returns may be a copy, so `save` it after a change."""

    def __init__(self, store: EntryStore, device: int) -> None:
        self._store = store
        self._device = device
        self._newer: dict[int, Entry] = {}
        self._swapped = 0  # How many older ones are in the swap file.

    def add(self, entry: Entry) -> None:
        store = self._store
        if store.in_memory >= MAX_IN_MEMORY:
            for older in self._newer.values():
                self._swap_out(older)
            self._swapped += len(self._newer)
            store.in_memory -= len(self._newer)
            self._newer = {}
        self._newer[entry.seq] = entry
        store.in_memory += 1

    def get(self, seq: int) -> Entry | None:
        if seq in self._newer or not self._swapped:
            return self._newer.get(seq)
        rows = self._store.swap.entries(self._device, seq, 1)
        return Entry(*rows[0]) if rows and rows[0][0] == seq else None

    def save(self, entry: Entry) -> None:
        if entry.seq not in self._newer:
            self._swap_out(entry)

    def remove(self, entry: Entry) -> None:
        if self._newer.pop(entry.seq, None) is None:
            self._store.swap.remove_entry(self._device, entry.seq)
            self._swapped -= 1
        else:
            self._store.in_memory -= 1

    def oldest_first(self, first_seq: int = 0) -> Iterator[Entry]:
        next_seq = first_seq
        while self._swapped and (rows := self._store.swap.entries(self._device, next_seq, READ_AT_ONCE)):
            for row in rows:
                yield Entry(*row)
            next_seq = rows[-1][0] + 1
        for entry in self._newer.values():
            if entry.seq >= first_seq:
                yield entry

    def made_since(self, since: float) -> list[Entry]:
        found: list[Entry] = []
        for entry in reversed(self._newer.values()):
            if entry.at < since:
                return found
            found.append(entry)
        rows = self._store.swap.entries_made_since(self._device, since) if self._swapped else []
        return found + [Entry(*row) for row in rows]

    def _swap_out(self, entry: Entry) -> None:
        row = entry.seq, entry.kind, entry.at, entry.last_hop_at, entry.acknowledged_fields, entry.loss_cause
        self._store.swap.put_entry(self._device, row)
