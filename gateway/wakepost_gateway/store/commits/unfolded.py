"""The changes that are in the commit log and not yet in SQLite: the latest value of each key, and its age."""

from collections import deque
from typing import Final

from mypy_extensions import mypyc_attr

from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.journal import Changes

# A fold takes about this much of the commits, so that whoever must wait for one does not wait long.
GROUP_BYTES: Final = 250_000
CHANGE_BYTES: Final = 180  # Roughly what a change costs in memory, beyond its key and value.
# The space that deleting a folded record may free. Counting it hastens the fold.
DELETION_BYTES: Final = 8192


@mypyc_attr(acyclic=True)
class Change:
    def __init__(self, key: str) -> None:
        self.key = key
        self.value: bytes | None = None
        self.value_bytes = 0
        self.group_number = -1  # Of the last group that changed the key.


class Group:
    """Consecutive commits, which are folded together."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.end = Position()
        self.changes: list[Change] = []
        self.disk_bytes = 0
        self.written_bytes = 0
        self.is_closed = False  # Whether its fold has begun, so that it may take no more commits.

    def lasting_changes(self) -> Changes:
        """Its changes, without those that a later group has replaced."""
        return {change.key: change.value for change in self.changes if change.group_number == self.number}


class Unfolded:
    """One thread may change it while another reads."""

    def __init__(self) -> None:
        self._changes: dict[str, Change] = {}
        self.groups: deque[Group] = deque()  # The oldest is first.
        self.disk_bytes = 0  # What the commits take on disk, and what folding them may free.
        self.written_bytes = 0  # Only the first of those two.
        self.memory_bytes = 0

    @property
    def count(self) -> int:
        return len(self._changes)

    def get(self, key: str) -> Change | None:
        return self._changes.get(key)

    def changes(self, prefix: str = "") -> Changes:
        return {each.key: each.value for each in list(self._changes.values()) if each.key.startswith(prefix)}

    def add(self, changes: Changes, end: Position) -> None:
        """Adds a commit, whose last row is at `end`."""
        if not self.groups or self.groups[-1].is_closed or self.groups[-1].disk_bytes >= GROUP_BYTES:
            self.groups.append(Group(self.groups[-1].number + 1 if self.groups else 0))
        group, written_bytes, freed_bytes = self.groups[-1], 0, 0
        for key, value in changes.items():
            value_bytes = 0 if value is None else len(value)
            change = self._changes.get(key)
            if change is None:
                change = Change(key)
                change.value = value  # Before a reader can find it.
                self._changes[key] = change
                self.memory_bytes += CHANGE_BYTES + len(key)
                freed_bytes += DELETION_BYTES if value is None else 0
            self.memory_bytes += value_bytes - change.value_bytes
            written_bytes += len(key) + value_bytes
            change.value, change.value_bytes = value, value_bytes
            if change.group_number != group.number:
                change.group_number = group.number
                group.changes.append(change)
        group.end = end
        group.written_bytes += written_bytes
        self.written_bytes += written_bytes
        group.disk_bytes += written_bytes + freed_bytes
        self.disk_bytes += written_bytes + freed_bytes

    def remove_oldest(self) -> None:
        """Call this once the oldest group's lasting changes are in SQLite."""
        group = self.groups.popleft()
        self.disk_bytes -= group.disk_bytes
        self.written_bytes -= group.written_bytes
        for change in group.changes:
            if change.group_number == group.number:
                del self._changes[change.key]
                self.memory_bytes -= CHANGE_BYTES + len(change.key) + change.value_bytes
