"""One rollout: how far each of its devices is, its stored records, and the problem that reports its failures."""

from collections import Counter
from typing import Literal

from wakepost_gateway.fleet.updates.records import (
    ENDED,
    FAILURES,
    ROLLOUT,
    ROLLOUT_MEMBER,
    Phase,
    RolloutMember,
    RolloutRecord,
)
from wakepost_gateway.services import Services

MEMBER_BYTES = 300  # Roughly what each device of a rollout costs in memory.
PROBLEM_PREFIX = "rollback/"
NOT_RELEASED = ("not reported", "held", "up to date", "left out", "cancelled")

State = Literal["running", "canary", "done", "stopped", "cancelled"]


class Rollout:
    def __init__(self, services: Services, number: int, record: RolloutRecord) -> None:
        self._services = services
        self.number = number
        self.record = record
        self.members: dict[str, RolloutMember] = {}  # By device, in the order that they are released.
        self.counts: Counter[str] = Counter()  # By phase.
        self.failed: list[str] = []  # The devices that refused it, rolled it back or were left out.
        self._behind: set[str] = set()  # Those of them that have confirmed no update since.
        self.original: Rollout | None = None  # The rollout that this one reverts.
        self.reversal: Rollout | None = None  # The rollout that reverts this one.

    @property
    def unfinished(self) -> int:
        """How many devices have yet to finish. For a reversal, that includes those that may still join it."""
        count = len(self.members) - sum(self.counts[phase] for phase in ENDED)
        if self.original is not None and self.record.stage == "running":
            count += self.original.counts["trial"] + self.original.counts["confirmed"] - len(self.members)
        return count

    @property
    def awaits_canaries(self) -> bool:
        return self.counts["confirmed"] < self.record.canary

    @property
    def state(self) -> State:
        if self.record.stage == "stopped" or self.record.stage == "cancelled":
            return self.record.stage
        if self.record.stage == "running" and not self.unfinished:
            return "done"
        return "canary" if self.awaits_canaries else "running"

    @property
    def is_withdrawn(self) -> bool:
        return self.record.stage in ("stopped", "cancelled")

    @property
    def has_ended(self) -> bool:
        return self.record.stage != "queuing" and not self.unfinished

    def may_release(self) -> bool:
        released = len(self.members) - sum(self.counts[phase] for phase in NOT_RELEASED)
        return self.record.stage == "running" and (not self.awaits_canaries or released < self.record.canary)

    def add(self, name: str, member: RolloutMember) -> None:
        """Counts a device that is new, or has been loaded. It is not saved."""
        self.members[name] = member
        self.counts[member.phase] += 1
        self._services.memory.devices += MEMBER_BYTES
        if member.phase in FAILURES:
            self.failed.append(name)
        if member.is_behind:
            self._behind.add(name)

    def set_phase(self, name: str, phase: Phase, cause: str) -> None:
        member = self.members[name]
        self.counts[member.phase] -= 1
        self.counts[phase] += 1
        member.phase, member.cause, member.is_behind = phase, cause, phase in FAILURES
        self.save_member(name)

    def report_failure(self, name: str) -> None:
        """There is one problem for each rollout, since a bad update may fail on thousands of devices."""
        self.failed.append(name)
        self._behind.add(name)
        member, others = self.members[name], len(self._behind) - 1
        who = f"{name} and {others:,} more" if others else name
        stopped = ", so it has stopped" if self.record.stage == "stopped" else ""
        outcome = f"left out {who}" if member.phase == "left out" else f"{member.phase} on {who}"
        text = f"Rollout {self.number} ({self.record.summary}) {outcome}{stopped}: {member.cause}"
        self._services.problems.report(self._problem_key, "warning", text, "" if others else name)

    def forget_failure(self, name: str) -> None:
        """The device has confirmed a later update, or is gone. The problem ends when that holds for all that failed."""
        if name in self._behind:
            self._behind.remove(name)
            self.members[name].is_behind = False
            self.save_member(name)
            if not self._behind:
                self._services.problems.resolve(self._problem_key)

    def save(self) -> None:
        ROLLOUT.put(self._services.journal, str(self.number), self.record)

    def save_member(self, name: str) -> None:
        ROLLOUT_MEMBER.put(self._services.journal, f"{self.number}/{name}", self.members[name])

    def delete(self) -> None:
        """Its devices' records may be many, so the caller deletes them over later turns, with `delete_member`."""
        ROLLOUT.delete(self._services.journal, str(self.number))
        self._services.memory.devices -= MEMBER_BYTES * len(self.members)
        self._services.problems.resolve(self._problem_key)
        if self.reversal is not None:
            self.reversal.original = None

    def delete_member(self, name: str) -> None:
        ROLLOUT_MEMBER.delete(self._services.journal, f"{self.number}/{name}")

    @property
    def _problem_key(self) -> str:
        return f"{PROBLEM_PREFIX}{self.number}"
