"""How the broker and the bridge use the disk: records by key, whose changes are gathered into numbered batches.

Whatever changes between two commits reaches the disk together or not at all. Code that is about to
acknowledge a change calls `require`, and holds the acknowledgement until `committed` reaches the number returned.
"""

from collections.abc import Iterable
from typing import Final, Protocol

from wakepost_gateway.store.room import Room

WRITE_FACTOR: Final = 2  # A new record takes room in the write-ahead log, and then in the database too.
Changes = dict[str, bytes | None]  # None deletes.


def size_of(changes: Changes) -> int:
    size = 0
    for key, value in changes.items():
        size += len(key) + (0 if value is None else len(value))
    return size


class StoreReader(Protocol):
    """Read access to the committed records. `Database` explains the attributes."""

    room: Room
    salvages: int
    lost_keys: set[str]
    unsalvaged: str

    def verify(self) -> None: ...

    def get(self, key: str) -> bytes | None: ...

    def size(self, key: str) -> int: ...

    def scan(self, prefix: str) -> Iterable[tuple[str, bytes]]: ...


class Saver(Protocol):
    """An object that is encoded once for each commit, rather than at each change. See `Journal.touch`."""

    def save(self) -> None:
        """Puts its records in the journal."""


class Batch:
    """The changes of one commit."""

    def __init__(self, number: int, changes: Changes, sync: bool, messages: int = 0) -> None:
        self.number = number
        self.changes = changes
        # Whether it must survive a power cut, as it must if an acknowledgement waits for it.
        self.sync = sync
        self.messages = messages  # How many it adds to the log, so that its loss can be counted.


class Journal:
    """Gathers changes in the open batch. Reads see every change at once, whether committed or not."""

    def __init__(self, reader: StoreReader) -> None:
        self._reader = reader
        self._changes: Changes = {}
        self._touched: dict[Saver, None] = {}
        self._open = 1  # The number of the open batch.
        self.sealed: Batch | None = None  # The batch that is being committed.
        self.committed = 0  # The number of the last committed batch.
        self.required = False  # Whether anything waits for the open batch.
        self.failure = ""  # Why the last commit failed, until one succeeds.
        # The keys of records that could not be decoded, until they are reported.
        self.damaged: list[str] = []
        self.edits = 0  # How many changes have been made.
        self.messages = 0  # See `Batch.messages`.
        self.room = Room(reader.room.free, 0)  # `DiskProblems` keeps it up to date.
        self.refused_for_room = False  # Whether `admit` has said no, until that is reported.
        self._admitted_bytes = 0  # In the open batch.
        self._sealed_admitted_bytes = 0

    @property
    def dirty(self) -> bool:
        return self.required or bool(self._changes) or bool(self._touched)

    def get(self, key: str) -> bytes | None:
        if key in self._changes:
            return self._changes[key]
        if self.sealed is not None and key in self.sealed.changes:
            return self.sealed.changes[key]
        return self._reader.get(key)

    def size(self, key: str) -> int:
        """The length of a record, or 0 if there is none. This is quicker than reading it."""
        if key in self._changes or (self.sealed is not None and key in self.sealed.changes):
            return len(self.get(key) or b"")
        return self._reader.size(key)

    def scan(self, prefix: str) -> Iterable[tuple[str, bytes]]:
        """Every record under a prefix, in no order, for use at start-up: it sees only what is committed."""
        return self._reader.scan(prefix)

    def put(self, key: str, value: bytes) -> None:
        self._changes[key] = value
        self.edits += 1

    def delete(self, key: str) -> None:
        self._changes[key] = None
        self.edits += 1

    def admit(self, size: int, priority: str) -> bool:
        """Whether the disk has room for a message, beside all that is admitted but not yet written."""
        needed = WRITE_FACTOR * (self._sealed_admitted_bytes + self._admitted_bytes + size)
        if needed > self.room.least_spare and needed > self.room.spare(priority):
            self.refused_for_room = True
            return False
        self._admitted_bytes += size
        return True

    def verify(self) -> None:
        """Call before giving up a record that should exist. A damaged index may hide one that is intact."""
        self._reader.verify()

    def was_lost(self, key: str) -> bool:
        """Whether a salvage since the start has failed to save this record."""
        return key in self._reader.lost_keys

    def discard_damaged(self, key: str) -> None:
        self.damaged.append(key)
        self.delete(key)

    def touch(self, saver: Saver) -> None:
        """Calls `saver.save` when the batch is sealed: once, however often it is touched until then."""
        self._touched[saver] = None
        self.edits += 1

    def require(self) -> int:
        """Asks for a synced commit, and returns the number of the batch that holds all changes so far."""
        self.required = True
        return self._open

    def seal(self) -> Batch:
        """Closes the open batch and returns it, to be committed. Then call `confirm` or `retract`."""
        while self._touched:
            savers, self._touched = self._touched, {}
            for saver in savers:
                saver.save()
        self.sealed = Batch(self._open, self._changes, self.required, self.messages)
        self._sealed_admitted_bytes, self._admitted_bytes, self.messages = self._admitted_bytes, 0, 0
        self._open += 1
        self._changes = {}
        self.required = False
        return self.sealed

    def confirm(self, batch: Batch) -> None:
        self.sealed = None
        self.committed = batch.number
        self._sealed_admitted_bytes = 0
        self.failure = ""

    def retract(self, batch: Batch, failure: str) -> None:
        """Takes back a batch that could not be written. Its changes join the next batch."""
        self.sealed = None
        self._changes = batch.changes | self._changes
        self.messages += batch.messages
        self._admitted_bytes += self._sealed_admitted_bytes
        self._sealed_admitted_bytes = 0
        self.required = True
        self.failure = failure
