"""Rollouts: one update for many devices, with canaries first if asked, which can be cancelled or reverted.

`queues` delivers to each device. This module decides only when a device's update is queued, released, cancelled or
reverted. Each decision follows from what is stored, so after a restart it is enough to review every device again.

A package is built for one description of a board. A device that has not reported yet waits in the rollout, and gets
the package for its description when it does.
"""

from collections import deque
from collections.abc import Iterable, Mapping

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.updates.queues import Updates, check_room
from wakepost_gateway.fleet.updates.records import (
    ENDED,
    ROLLOUT,
    ROLLOUT_MEMBER,
    Offer,
    Phase,
    Progress,
    RolloutMember,
    RolloutRecord,
    Stage,
)
from wakepost_gateway.fleet.updates.rollout import Rollout
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

MAX_ENDED_ROLLOUTS = 50
MAX_ENDED_MEMBERS = 20_000  # Older rollouts are forgotten once those that have ended hold this many devices.
SLICE_SIZE = 100


class Rollouts:
    def __init__(self, services: Services, updates: Updates, devices: Iterable[str]) -> None:
        self._services = services
        self._journal = services.journal
        self._updates = updates
        self.by_number: dict[int, Rollout] = {}  # Oldest first.
        self._by_offer: dict[tuple[str, int], Rollout] = {}  # By device and serial, while that is unfinished.
        self._unreported: dict[str, list[Rollout]] = {}  # By device: those that wait for its first report.
        self._reviews: deque[tuple[Rollout, deque[str]]] = deque()  # Each with the devices still to review.
        self._job = SlicedJob(services.timers, services.clock, self._review_slice)
        updates.listeners.append(self._on_progress)
        updates.report_listeners.append(self._on_report)
        self._load()
        self._repair(devices)
        updates.files.delete_unused()

    def create(self, summary: str, offers: Mapping[str, Offer | None], canary: int = 0) -> Rollout:
        """Begins a rollout. Give it its devices with `add`, over as many turns as that takes, and then `start` it.

        `RolloutRecord` explains `offers`, whose files must have been added in this turn.
        """
        record = RolloutRecord(summary, self._services.clock.now, canary, "queuing", dict(offers))
        number = max(self.by_number, default=0) + 1
        rollout = self.by_number[number] = Rollout(self._services, number, record)
        self._updates.files.replace_references([], _offered_files(record))
        self._set_stage(rollout, "queuing")
        return rollout

    def add(self, rollout: Rollout, name: str) -> None:
        """Queues the update for one device, and holds it. The devices that are added first are the canaries."""
        check_room(name, self.waiting_count(name))
        member = RolloutMember(len(rollout.members), 0, "not reported")
        if description := self._updates.description_id(name):
            if (offer := rollout.record.offers.get(description)) is None:
                raise UserError(f"{name} changed while its update was built. Run the command again.")
            member.serial, member.phase = self._updates.hold(name, offer.update_id, offer.after), "held"
        self._join(rollout, name, member)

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
        if rollout.has_ended and not rollout.counts["confirmed"]:
            raise UserError(f"No device has kept rollout {rollout.number}, so there is nothing to revert.")
        self.cancel(rollout)
        reversal = self.create(f"revert {rollout.number}", {})
        reversal.record.reverts = rollout.number
        reversal.original, rollout.reversal = rollout, reversal
        self._set_stage(reversal, "running")
        self._review(rollout)
        return reversal

    def number_of(self, name: str, serial: int) -> int | None:
        """The rollout that an unfinished update belongs to."""
        rollout = self._by_offer.get((name, serial))
        return None if rollout is None else rollout.number

    def waiting_for_report(self, name: str) -> list[Rollout]:
        return self._unreported.get(name, [])

    def waiting_count(self, name: str) -> int:
        """How many updates a device has yet to finish."""
        return len(self._updates.queued(name)) + len(self.waiting_for_report(name))

    def forget(self, name: str) -> None:
        """For a device that has been removed."""
        for rollout in list(self.waiting_for_report(name)):
            self._set_phase(rollout, name, "cancelled", "the device was removed")
        self._forget_failures(name)

    def _load(self) -> None:
        for number, record in sorted((int(key), record) for key, record in ROLLOUT.scan(self._journal)):
            rollout = self.by_number[number] = Rollout(self._services, number, record)
            self._updates.files.replace_references([], _offered_files(record))
            if (original := self.by_number.get(record.reverts)) is not None:
                rollout.original, original.reversal = original, rollout
        for key, member in sorted(ROLLOUT_MEMBER.scan(self._journal), key=lambda entry: entry[1].position):
            prefix, _, name = key.partition("/")
            if int(prefix) in self.by_number:
                self._index(self.by_number[int(prefix)], name, member)
            else:
                ROLLOUT_MEMBER.delete(self._journal, key)
        for rollouts in self._unreported.values():
            rollouts.sort(key=lambda rollout: rollout.number)
        for rollout in self.by_number.values():
            if rollout.record.stage == "queuing":  # The operator was never told that it had started.
                self._set_stage(rollout, "cancelled")
            elif not rollout.has_ended or rollout.reversal is not None:
                self._review(rollout)

    def _repair(self, devices: Iterable[str]) -> None:
        """If damage has taken a record of either side, the other must not wait for it for ever."""
        for name in devices:
            for update in self._updates.queued(name):
                if update.phase == "held" and (name, update.serial) not in self._by_offer:
                    self._updates.cancel(name, update.serial)
        for (name, serial), rollout in list(self._by_offer.items()):
            if all(update.serial != serial for update in self._updates.queued(name)):
                self._set_phase(rollout, name, "failed", "its record was damaged")

    def _set_stage(self, rollout: Rollout, stage: Stage) -> None:
        rollout.record.stage = stage
        self._drop_unneeded_offers(rollout)
        rollout.save()
        self._review(rollout)

    def _drop_unneeded_offers(self, rollout: Rollout) -> None:
        """A package may hold a password, so it is not kept for longer than a device may need it."""
        record = rollout.record
        if record.offers and record.stage != "queuing" and not rollout.counts["not reported"]:
            self._updates.files.replace_references(_offered_files(record), [])
            record.offers = {}
            rollout.save()

    def _join(self, rollout: Rollout, name: str, member: RolloutMember) -> None:
        self._index(rollout, name, member)
        rollout.save_member(name)

    def _index(self, rollout: Rollout, name: str, member: RolloutMember) -> None:
        rollout.add(name, member)
        if member.phase == "not reported":
            self._unreported.setdefault(name, []).append(rollout)
        elif member.phase not in ENDED:
            self._by_offer[name, member.serial] = rollout

    def _on_report(self, name: str) -> None:
        """A device's updates are released at once, so that it can take them in its first wake."""
        for rollout in list(self.waiting_for_report(name)):
            description, offers = self._updates.description_id(name), rollout.record.offers
            if not description:
                self._set_phase(rollout, name, "left out", "its firmware cannot update over the air")
            elif description not in offers:
                cause = "it is not set up like any board that the update was built for. Send the update again"
                self._set_phase(rollout, name, "left out", cause)
            elif (offer := offers[description]) is None:
                self._set_phase(rollout, name, "up to date")
            else:
                serial = rollout.members[name].serial = self._updates.hold(name, offer.update_id, offer.after)
                self._by_offer[name, serial] = rollout
                self._set_phase(rollout, name, "held")
                self._review_member(rollout, name)

    def _on_progress(self, name: str, progress: Progress) -> None:
        if progress.phase == "confirmed":
            self._forget_failures(name)
        if (rollout := self._by_offer.get((name, progress.serial))) is not None:
            self._set_phase(rollout, name, progress.phase, progress.cause)

    def _set_phase(self, rollout: Rollout, name: str, phase: Phase, cause: str = "") -> None:
        member, could_release = rollout.members[name], rollout.may_release()
        if member.phase == "not reported":
            self._unreported[name].remove(rollout)
            if not self._unreported[name]:
                del self._unreported[name]
        rollout.set_phase(name, phase, cause)
        self._drop_unneeded_offers(rollout)
        if phase in ENDED:
            self._by_offer.pop((name, member.serial), None)
        if member.is_behind:
            self._on_failure(rollout, name)
        elif rollout.may_release() and not could_release:
            self._review(rollout)  # The last canary has confirmed, or one was removed and needs replacing.
        elif phase == "confirmed" or (phase not in ENDED and rollout.is_withdrawn):
            self._review(rollout, [name])

    def _on_failure(self, rollout: Rollout, name: str) -> None:
        has_tried = rollout.members[name].phase != "left out"
        if has_tried and rollout.record.canary and rollout.record.stage == "running":
            self._set_stage(rollout, "stopped")
        rollout.report_failure(name)

    def _forget_failures(self, name: str) -> None:
        for rollout in self.by_number.values():
            rollout.forget_failure(name)

    def _review(self, rollout: Rollout, names: Iterable[str] = ()) -> None:
        """Has some devices reviewed in later turns, or by default all of them."""
        self._reviews.append((rollout, deque(names or rollout.members)))
        self._job.run_soon()

    def _review_slice(self) -> bool:
        for _ in range(SLICE_SIZE):
            if not self._reviews:
                break
            rollout, names = self._reviews[0]
            if names:
                self._review_member(rollout, names.popleft())
            else:
                self._reviews.popleft()
        return bool(self._reviews)

    def _review_member(self, rollout: Rollout, name: str) -> None:
        member = rollout.members[name]
        if rollout.number not in self.by_number:
            rollout.delete_member(name)
        elif member.phase == "confirmed":
            self._revert_if_asked(rollout.reversal, name, member.serial)
        elif member.phase == "not reported" and rollout.is_withdrawn:
            self._set_phase(rollout, name, "cancelled")
        elif member.phase not in ENDED and rollout.is_withdrawn:
            self._updates.cancel(name, member.serial)
        elif member.phase == "held" and rollout.may_release():
            self._updates.release(name, member.serial)

    def _revert_if_asked(self, reversal: Rollout | None, name: str, serial: int) -> None:
        if reversal is None or reversal.record.stage != "running" or name in reversal.members:
            return
        position = len(reversal.members)
        try:
            member = RolloutMember(position, self._updates.revert(name, serial), "waiting")
        except UserError as error:
            self._join(reversal, name, RolloutMember(position, 0, "waiting"))
            if self._updates.last(name) is None:
                self._set_phase(reversal, name, "cancelled", "the device was removed")
            else:
                self._set_phase(reversal, name, "failed", str(error))
        else:
            self._join(reversal, name, member)

    def _forget_old(self) -> None:
        """The newest always stays, so that no number is used twice."""
        kept = members = 0
        for rollout in list(reversed(self.by_number.values()))[1:]:
            if any(each and not each.has_ended for each in (rollout, rollout.reversal, rollout.original)):
                continue
            kept, members = kept + 1, members + len(rollout.members)
            if kept > MAX_ENDED_ROLLOUTS or members > MAX_ENDED_MEMBERS:
                del self.by_number[rollout.number]
                rollout.delete()
                self._review(rollout)  # This deletes its devices' records.


def _offered_files(record: RolloutRecord) -> list[str]:
    return [key for offer in record.offers.values() if offer for key in (offer.update_id, offer.after)]
