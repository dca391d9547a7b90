"""Problems that need the operator. Each is stored, and stays until its cause ends or someone dismisses it.

An event says that something happened, and scrolls away. A problem says that something is wrong now, or was lost.
"""

from collections.abc import Callable
from typing import Literal

from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.events import Events
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import Record
from wakepost_gateway.store.table import Table

MAX_PROBLEMS = 1000  # Beyond this, a new problem replaces the least important of the oldest.
MAX_TEXT_LENGTH = 1000

Level = Literal["critical", "warning"]
Change = Literal["raised", "updated", "resolved", "dismissed"]


class Problem(Record):
    key: (
        str  # Names the cause, such as "disk" or "share/freezer-1". Like `text`, it may hold untrusted input.
    )
    level: Level
    text: str
    device: str  # The device that it concerns, or empty.
    since: float  # On the gateway's clock.
    count: int = 0  # The sum of the amounts given to `Problems.add`.
    dismissed: bool = False


PROBLEM = Table("problem/", Problem, "problem report")


class Problems:
    def __init__(self, journal: Journal, clock: Clock, events: Events) -> None:
        self._journal = journal
        self._clock = clock
        self._events = events
        self._by_key = dict(sorted(PROBLEM.scan(journal), key=lambda entry: entry[1].since))
        # Each is called for every change. "raised" means that the problem is new, or has become critical.
        self.listeners: list[Callable[[Problem, Change], None]] = []

    def current(self) -> list[Problem]:
        """The problems that have not been dismissed, oldest first."""
        return [problem for problem in self._by_key.values() if not problem.dismissed]

    def starting_with(self, prefix: str) -> list[Problem]:
        """The problems whose keys start with `prefix`, dismissed or not."""
        return [problem for key, problem in self._by_key.items() if key.startswith(prefix)]

    def get(self, key: str) -> Problem | None:
        return self._by_key.get(key)

    def report(self, key: str, level: Level, text: str, device: str = "") -> None:
        """Raises or updates a problem whose cause lasts until `resolve`. Repeating a report costs nothing.

        Once dismissed, it is shown again only if it becomes critical, or is resolved and then comes back.
        """
        self._set(key, level, text, device, 0)

    def add(
        self, key: str, level: Level, amount: int, describe: Callable[[int], str], device: str = ""
    ) -> None:
        """Counts something that cannot be undone, such as lost messages. `describe` puts the sum into words.

        Once the problem is dismissed, the next amount raises it again and starts a new sum.
        """
        if key in self._by_key and self._by_key[key].dismissed:
            self._delete(key)
        total = amount + (self._by_key[key].count if key in self._by_key else 0)
        self._set(key, level, describe(total), device, total)

    def resolve(self, key: str) -> None:
        """The cause has ended. This does nothing if there is no such problem."""
        if key in self._by_key:
            self._notify(self._delete(key), "resolved")

    def dismiss(self, key: str) -> bool:
        """Hides a problem at the operator's request. Returns whether it was shown."""
        problem = self._by_key.get(key)
        if problem is None or problem.dismissed:
            return False
        problem.dismissed = True
        PROBLEM.put(self._journal, key, problem)
        self._notify(problem, "dismissed")
        return True

    def _set(self, key: str, level: Level, text: str, device: str, count: int) -> None:
        old, text = self._by_key.get(key), text[:MAX_TEXT_LENGTH]
        if old is not None and (old.level, old.text, old.count) == (level, text, count):
            return
        if old is None and len(self._by_key) >= MAX_PROBLEMS:
            self._delete(min(self._by_key.values(), key=_importance).key)
        raised = old is None or (level == "critical" and old.level != level)
        since = self._clock.now if old is None else old.since
        dismissed = old is not None and old.dismissed and not raised
        problem = self._by_key[key] = Problem(key, level, text, device, since, count, dismissed)
        PROBLEM.put(self._journal, key, problem)
        if raised:
            self._journal.require()
            self._events.emit("alert", text, device, is_problem=True)
        if not dismissed:
            self._notify(problem, "raised" if raised else "updated")

    def _delete(self, key: str) -> Problem:
        PROBLEM.delete(self._journal, key)
        return self._by_key.pop(key)

    def _notify(self, problem: Problem, change: Change) -> None:
        for listener in self.listeners:
            listener(problem, change)


def _importance(problem: Problem) -> tuple[bool, bool, bool]:
    return not problem.dismissed, not problem.device, problem.level == "critical"
