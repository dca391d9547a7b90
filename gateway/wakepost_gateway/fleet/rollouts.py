"""Rollouts: one update for many devices, with canaries first if asked, which can be cancelled or reverted.

`updates` delivers to each device. This module decides only when a device's update is released, cancelled or reverted.
Each decision follows from what is stored, so after a restart it is enough to review every device again.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Literal

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.records import (
    ROLLOUT,
    ROLLOUT_MEMBER,
    Progress,
    RolloutMember,
    RolloutRecord,
    Stage,
)
from wakepost_gateway.fleet.updates import ENDED, Updates
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

MAX_ENDED_ROLLOUTS = 50
MAX_ENDED_MEMBERS = 20_000  # Older rollouts are forgotten once those that have ended hold this many devices.
MEMBER_BYTES = 300  # Roughly what each device of a rollout costs in memory.
SLICE_SIZE = 100
PROBLEM_PREFIX = "rollback/"

FAILURES = ("rolled back", "failed")

State = Literal["running", "canary", "done", "stopped", "cancelled"]


class Rollout:
    def __init__(self, number: int, record: RolloutRecord) -> None:
        self.number = number
        self.record = record
        self.members: dict[str, RolloutMember] = {}  # By device, in the order that they are released.
        self.counts: Counter[str] = Counter()  # By phase.
        self.failed: list[str] = []  # The devices that refused it or rolled it back.
        self.behind: set[str] = set()  # Those of them that have confirmed no update since.
        self.original: Rollout | None = None  # The rollout that this one reverts.
        self.reversal: Rollout | None = None  # The rollout that reverts this one.

    @property
    def unfinished(self) -> int:
        """How many devices have yet to finish. For a reversal, that includes those that may still join it."""
        count = len(self.members) - sum(self.counts[phase] for phase in ENDED)
        if self.original is not None and self.record.stage == "running":
            count += self.original.unfinished + self.original.counts["confirmed"] - len(self.members)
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
    def has_ended(self) -> bool:
        return self.record.stage != "queuing" and not self.unfinished

    def may_release(self) -> bool:
        released = len(self.members) - self.counts["held"] - self.counts["cancelled"]
        return self.record.stage == "running" and (not self.awaits_canaries or released < self.record.canary)


class Rollouts:
    def __init__(self, services: Services, updates: Updates, devices: Iterable[str]) -> None:
        self._services = services
        self._journal = services.journal
        self._updates = updates
        self.by_number: dict[int, Rollout] = {}  # Oldest first.
        self._by_offer: dict[tuple[str, int], Rollout] = {}  # By device and serial, while that is unfinished.
        self._to_review: dict[tuple[Rollout, str], None] = {}  # A set that keeps its order.
        self._job = SlicedJob(services.timers, services.clock, self._review_slice)
        updates.listeners.append(self._on_progress)
        self._load()
        self._repair(devices)

    def create(self, summary: str, canary: int = 0, reverts: int = 0) -> Rollout:
        """Begins a rollout. Give it its devices with `add`, over as many turns as that takes, and then `start` it."""
        number = max(self.by_number, default=0) + 1
        record = RolloutRecord(summary, self._services.clock.now, canary, "queuing", reverts)
        rollout = self.by_number[number] = Rollout(number, record)
        self._set_stage(rollout, "queuing")
        return rollout

    def add(self, rollout: Rollout, name: str, package: bytes, after: bytes) -> None:
        """Queues an update for one device, and holds it. The devices that are added first are the canaries."""
        serial = self._updates.offer(name, self._updates.add(package), after, held=True)
        self._join(rollout, name, RolloutMember(len(rollout.members), serial, "held"))

    def start(self, rollout: Rollout) -> None:
        if rollout.record.stage == "queuing":
            self._set_stage(rollout, "running")
        self._forget_old()

    def cancel(self, rollout: Rollout) -> None:
        """Withdraws the update from every device that has not begun its trial."""
        if rollout.record.stage in ("queuing", "running") and not rollout.has_ended:
            self._set_stage(rollout, "cancelled")

    def revert(self, rollout: Rollout) -> Rollout:
        """Cancels it, and starts a rollout that takes back each device that has confirmed it, or yet does."""
        if (earlier := rollout.reversal) is not None and earlier.record.stage == "running":
            raise UserError(f"Rollout {earlier.number} already reverts rollout {rollout.number}.")
        if not rollout.unfinished and not rollout.counts["confirmed"]:
            raise UserError(f"No device has kept rollout {rollout.number}, so there is nothing to revert.")
        self.cancel(rollout)
        reversal = self.create(f"revert {rollout.number}", reverts=rollout.number)
        reversal.original, rollout.reversal = rollout, reversal
        self._set_stage(reversal, "running")
        self._review(rollout)
        return reversal

    def number_of(self, name: str, serial: int) -> int | None:
        """The rollout that an unfinished update belongs to."""
        rollout = self._by_offer.get((name, serial))
        return None if rollout is None else rollout.number

    def _load(self) -> None:
        for number, record in sorted((int(key), record) for key, record in ROLLOUT.scan(self._journal)):
            rollout = self.by_number[number] = Rollout(number, record)
            if (original := self.by_number.get(record.reverts)) is not None:
                rollout.original, original.reversal = original, rollout
        for key, member in sorted(ROLLOUT_MEMBER.scan(self._journal), key=lambda entry: entry[1].position):
            prefix, _, name = key.partition("/")
            if int(prefix) in self.by_number:
                self._index(self.by_number[int(prefix)], name, member)
            else:
                ROLLOUT_MEMBER.delete(self._journal, key)
        for rollout in self.by_number.values():
            if rollout.record.stage == "queuing":  # The operator was never told that it had started.
                self._set_stage(rollout, "cancelled")
            self._review(rollout)

    def _repair(self, devices: Iterable[str]) -> None:
        """If damage has taken a record of either side, the other must not wait for it for ever."""
        for name in devices:
            for update in self._updates.queued(name):
                if update.phase == "held" and (name, update.serial) not in self._by_offer:
                    self._updates.cancel(name, update.serial)
        for name, serial in list(self._by_offer):
            if all(update.serial != serial for update in self._updates.queued(name)):
                self._on_progress(name, Progress(serial, "", 0, "", "", "failed", "its record was damaged"))

    def _set_stage(self, rollout: Rollout, stage: Stage) -> None:
        rollout.record.stage = stage
        ROLLOUT.put(self._journal, str(rollout.number), rollout.record)
        self._review(rollout)

    def _join(self, rollout: Rollout, name: str, member: RolloutMember) -> None:
        self._index(rollout, name, member)
        ROLLOUT_MEMBER.put(self._journal, f"{rollout.number}/{name}", member)

    def _index(self, rollout: Rollout, name: str, member: RolloutMember) -> None:
        rollout.members[name] = member
        rollout.counts[member.phase] += 1
        self._services.memory.devices += MEMBER_BYTES
        if member.phase not in ENDED:
            self._by_offer[name, member.serial] = rollout
        if member.phase in FAILURES:
            rollout.failed.append(name)
        if member.is_behind:
            rollout.behind.add(name)

    def _on_progress(self, name: str, progress: Progress) -> None:
        if progress.phase == "confirmed":
            self.forget_failures(name)
        if (rollout := self._by_offer.get((name, progress.serial))) is None:
            return
        member, awaited_canaries = rollout.members[name], rollout.awaits_canaries
        rollout.counts[member.phase] -= 1
        rollout.counts[progress.phase] += 1
        member.phase, member.cause, member.is_behind = (
            progress.phase,
            progress.cause,
            progress.phase in FAILURES,
        )
        ROLLOUT_MEMBER.put(self._journal, f"{rollout.number}/{name}", member)
        if member.phase in ENDED:
            del self._by_offer[name, member.serial]
        if member.is_behind:
            self._on_failure(rollout, name)
        elif awaited_canaries and member.phase in ENDED and rollout.may_release():
            self._review(rollout)  # The last canary has confirmed, or one was removed and needs replacing.
        self._to_review[rollout, name] = None
        self._job.run_soon()

    def _on_failure(self, rollout: Rollout, name: str) -> None:
        """There is one problem for each rollout, since a bad update may fail on thousands of devices."""
        if rollout.record.canary and rollout.record.stage == "running":
            self._set_stage(rollout, "stopped")
        rollout.failed.append(name)
        rollout.behind.add(name)
        member, others = rollout.members[name], len(rollout.behind) - 1
        who = f"{name} and {others:,} more" if others else name
        stopped = ", so it has stopped" if rollout.record.stage == "stopped" else ""
        text = f"Rollout {rollout.number} ({rollout.record.summary}) {member.phase} on {who}{stopped}: {member.cause}"
        self._services.problems.report(
            f"{PROBLEM_PREFIX}{rollout.number}", "warning", text, "" if others else name
        )

    def forget_failures(self, name: str) -> None:
        """The device has confirmed a later update, or is gone. A problem ends when that holds for all its devices."""
        for rollout in self.by_number.values():
            if name in rollout.behind:
                rollout.behind.remove(name)
                rollout.members[name].is_behind = False
                ROLLOUT_MEMBER.put(self._journal, f"{rollout.number}/{name}", rollout.members[name])
                if not rollout.behind:
                    self._services.problems.resolve(f"{PROBLEM_PREFIX}{rollout.number}")

    def _review(self, rollout: Rollout) -> None:
        if rollout.unfinished or rollout.reversal is not None:
            self._to_review.update(((rollout, name), None) for name in rollout.members)
            self._job.run_soon()

    def _review_slice(self) -> bool:
        for rollout, name in list(islice(self._to_review, SLICE_SIZE)):
            del self._to_review[rollout, name]
            member = rollout.members[name]
            if member.phase == "confirmed":
                self._revert_if_asked(rollout.reversal, name, member.serial)
            elif member.phase not in ENDED and rollout.record.stage in ("stopped", "cancelled"):
                self._updates.cancel(name, member.serial)
            elif member.phase == "held" and rollout.may_release():
                self._updates.release(name, member.serial)
        return bool(self._to_review)

    def _revert_if_asked(self, reversal: Rollout | None, name: str, serial: int) -> None:
        if reversal is None or reversal.record.stage != "running" or name in reversal.members:
            return
        try:
            member = RolloutMember(len(reversal.members), self._updates.revert(name, serial), "waiting")
        except UserError as error:
            member = RolloutMember(len(reversal.members), 0, "failed", str(error))
        self._join(reversal, name, member)

    def _forget_old(self) -> None:
        """The newest always stays, so that no number is used twice."""
        kept = members = 0
        for rollout in list(reversed(self.by_number.values()))[1:]:
            if not rollout.has_ended or (rollout.reversal is not None and not rollout.reversal.has_ended):
                continue
            kept, members = kept + 1, members + len(rollout.members)
            if kept > MAX_ENDED_ROLLOUTS or members > MAX_ENDED_MEMBERS:
                self._delete(rollout)

    def _delete(self, rollout: Rollout) -> None:
        del self.by_number[rollout.number]
        ROLLOUT.delete(self._journal, str(rollout.number))
        for name in rollout.members:
            ROLLOUT_MEMBER.delete(self._journal, f"{rollout.number}/{name}")
        self._services.memory.devices -= MEMBER_BYTES * len(rollout.members)
        self._services.problems.resolve(f"{PROBLEM_PREFIX}{rollout.number}")
        if rollout.reversal is not None:
            rollout.reversal.original = None
