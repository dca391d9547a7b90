"""Tells the operator about the disk: that it is filling up, and what damage to the database has cost."""

from collections import Counter
from pathlib import PurePath

from wakepost_gateway.config.units import format_size
from wakepost_gateway.runtime.problems import Problems
from wakepost_gateway.store.damage import DAMAGE, DamageRecord
from wakepost_gateway.store.journal import Journal, StoreReader
from wakepost_gateway.store.room import Room
from wakepost_gateway.store.table import describe

MAX_NAMES = 3  # How many lost records of each kind are named.


class DiskProblems:
    def __init__(self, reader: StoreReader, journal: Journal, problems: Problems) -> None:
        self._reader = reader
        self._journal = journal
        self._problems = problems
        self._salvages = -1

    def update(self) -> None:
        """Call in every turn. It does little unless the store has something new to say."""
        reader, journal = self._reader, self._journal
        if reader.room is not journal.room or journal.refused_for_room:
            journal.room = reader.room
            self._report_room(reader.room)
            if reader.unsalvaged:
                text = f"The database is damaged, and cannot be salvaged yet: {reader.unsalvaged}"
                self._problems.report("unsalvaged", "critical", text)
            else:
                self._problems.resolve("unsalvaged")
        if reader.salvages != self._salvages:
            self._salvages = reader.salvages
            for key, _ in list(DAMAGE.scan(journal)):
                if (damage := DAMAGE.get(journal, key)) is not None:
                    self._problems.report(f"damage/{key}", "critical", _describe_damage(damage))
                    DAMAGE.delete(journal, key)
        if journal.damaged:
            self._problems.add("damaged-records", "critical", len(journal.damaged), _describe_undecodable)
            journal.damaged.clear()

    def _report_room(self, room: Room) -> None:
        """Each state ends at more room than it began with, so that a disk near a limit does not keep alerting."""
        refused, self._journal.refused_for_room = self._journal.refused_for_room, False
        old = self._problems.get("disk")
        was_full = old is not None and old.level == "critical"
        if refused or room.spare("last") < (room.reserve if was_full else 0):
            what = "telemetry" if room.spare("normal") > 0 else "all but alarms and replies"
            what = what if room.spare("first") > 0 else "all messages that need storing"
            text = f"The disk is full, so the gateway refuses {what}. Devices keep them until there is room"
            self._problems.report("disk", "critical", text)
        elif room.free < room.warning * (1 if old is None else 1.1):
            text = f"The disk is nearly full: about {format_size(room.warning)} or less is free"
            self._problems.report("disk", "warning", text)
        else:
            self._problems.resolve("disk")


def _describe_undecodable(count: int) -> str:
    return f"The database held damaged records, which were dropped: {count:,}"


def _describe_damage(damage: DamageRecord) -> str:
    counts: Counter[str] = Counter()
    names: dict[str, list[str]] = {}
    for key in damage.lost_keys:
        noun, name = describe(key)
        noun = noun or "internal record"
        counts[noun] += 1
        if name and counts[noun] <= MAX_NAMES:
            names.setdefault(noun, []).append(name[:50])
    losses = [
        f"{count:,} x {noun}"
        + (f" ({', '.join(names[noun])}{', …' * (count > MAX_NAMES)})" if noun in names else "")
        for noun, count in counts.items()
    ]
    if damage.lost_messages:
        losses.insert(0, f"the last commits, with {damage.lost_messages:,} queued messages")
    if losses:
        outcome = f"Lost: {'; '.join(losses)}{'; and perhaps more' * damage.lost_unnamed}"
    else:
        outcome = (
            "Part of it was unreadable, and may have held data" if damage.lost_unnamed else "Nothing was lost"
        )
    return (
        f"The database was damaged, and all that was intact has been salvaged. {outcome}. "
        f"The damaged file is kept as {PurePath(damage.kept_as).name}. The disk may be wearing out"
    )
