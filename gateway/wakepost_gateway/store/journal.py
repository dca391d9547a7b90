"""The cores' view of the disk: records by key, whose changes are gathered into numbered batches.

Whatever changes between two commits reaches the disk together or not at all. A core that is about to promise
something calls `require`, and holds the promise back until `committed` reaches the number it was given.
"""

from collections.abc import Iterable
from typing import Protocol

Changes = dict[str, bytes | None]  # None deletes.


class StoreReader(Protocol):
    """What has been committed."""

    def get(self, key: str) -> bytes | None: ...

    def scan(self, prefix: str) -> Iterable[tuple[str, bytes]]: ...


class Saver(Protocol):
    def save(self) -> None:
        """Puts its records in the journal."""


class Batch:
    def __init__(self, number: int, changes: Changes, sync: bool) -> None:
        self.number = number
        self.changes = changes
        self.sync = sync  # Whether a promise waits for it. If none does, it need only outlive the process.


class Journal:
    def __init__(self, reader: StoreReader) -> None:
        self._reader = reader
        self._changes: Changes = {}
        self._touched: dict[Saver, None] = {}
        self._open = 1
        self.sealed: Batch | None = None  # On its way to the disk.
        self.committed = 0
        self.required = False
        self.failure = ""  # Why the last commit failed, until one succeeds.

    @property
    def dirty(self) -> bool:
        return self.required or bool(self._changes) or bool(self._touched)

    def get(self, key: str) -> bytes | None:
        if key in self._changes:
            return self._changes[key]
        if self.sealed is not None and key in self.sealed.changes:
            return self.sealed.changes[key]
        return self._reader.get(key)

    def scan(self, prefix: str) -> Iterable[tuple[str, bytes]]:
        """Every record under a prefix, in no order, for use at start-up: it sees only what is committed."""
        return self._reader.scan(prefix)

    def put(self, key: str, value: bytes) -> None:
        self._changes[key] = value

    def delete(self, key: str) -> None:
        self._changes[key] = None

    def touch(self, saver: Saver) -> None:
        """Has something save itself when the batch is sealed: once, however often it changes until then."""
        self._touched[saver] = None

    def require(self) -> int:
        """Asks for a synced commit, and returns the number of the batch that holds all changes so far."""
        self.required = True
        return self._open

    def seal(self) -> Batch:
        while self._touched:
            savers, self._touched = self._touched, {}
            for saver in savers:
                saver.save()
        self.sealed = Batch(self._open, self._changes, self.required)
        self._open += 1
        self._changes = {}
        self.required = False
        return self.sealed

    def confirm(self, batch: Batch) -> None:
        self.sealed = None
        self.committed = batch.number
        self.failure = ""

    def retract(self, batch: Batch, failure: str) -> None:
        """Takes back a batch that could not be written. Its changes go with the next."""
        self.sealed = None
        self._changes = batch.changes | self._changes
        self.required = True
        self.failure = failure
