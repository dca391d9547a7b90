"""Each device's share of the spool and of the monthly budget. A device that reaches one is named in the problems."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import SHARES, SharesRecord
from wakepost_gateway.bridge.spool.fair_queue import MAX_DEVICES
from wakepost_gateway.config.units import format_size
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

SPOOL_PROBLEM: Final = "spool-share/"
BUDGET_PROBLEM: Final = "budget-share/"
MIN_SPOOL_SHARE: Final = 0.02  # Of the spool's limit.
# However small the budget, a device may send this much at first priority.
MIN_URGENT_SHARE_BYTES: Final = 100_000
RECHECK_S: Final = 60
SAVE_AFTER_S: Final = 600


class SpoolShares:
    """A device may hold as much of the spool as is still free. So one takes half at most, and always leaves room."""

    def __init__(self, services: Services, limit: int, held_bytes: Callable[[str], int]) -> None:
        self._problems = services.problems
        self._clock = services.clock
        self._held_bytes = held_bytes
        self._min_share = MIN_SPOOL_SHARE * limit
        self._named = {each.device for each in self._problems.starting_with(SPOOL_PROBLEM)}
        self._job = SlicedJob(services.timers, services.clock, self.resolve_problems, RECHECK_S)
        if self._named:
            self._job.run_soon()

    def allows(self, device: str, growth: int, free_bytes: float) -> bool:
        held = self._held_bytes(device)
        return not held or held + growth <= max(free_bytes, self._min_share)

    def refusal(self, device: str) -> Refusal:
        """Names the device in the problems, and returns the error with which to refuse its message."""
        name = device or "traffic on topics that name no device"
        if device not in self._named:
            self._named.add(device)
            held = format_size(self._held_bytes(device))
            text = f"{name} holds {held} of the spool, which is all of its share, so its new messages are refused"
            if device:
                text += (
                    f". If it is in a loop, repair it, or run `wakepost device remove {device}`. "
                    "Adding `--purge` frees the spool, but also deletes the device's history and alarms for good"
                )
            self._problems.report(SPOOL_PROBLEM + device, "warning", text, device)
            self._job.run_by(self._clock.now + RECHECK_S)
        return Refusal(reasons.QUOTA_EXCEEDED, f"{name} has filled its share of the spool")

    def resolve_problems(self) -> bool:
        """Ends the problems of the devices that hold little now. Returns whether others remain."""
        for device in [each for each in self._named if self._held_bytes(each) < self._min_share / 2]:
            self._named.remove(device)
            self._problems.resolve(SPOOL_PROBLEM + device)
        return len(self._named) > 0


class BudgetShares:
    """A device may spend twice an equal part of the budget, and at most half. Beyond that it gets only what is spare.

    First priority is counted apart from the rest, so a device that loops on telemetry can still raise an alarm.
    The sizes given to `charge` only divide the meter's total between the devices, so they need not include headers.
    """

    def __init__(
        self, services: Services, meter: Meter, set_paused: Callable[[str, bool, bool], None]
    ) -> None:
        """`set_paused(device, urgent, paused)` is called when a device goes over its share, or may send again."""
        self._services = services
        self._meter = meter
        self._set_paused = set_paused
        self._record = SHARES.get(services.journal) or SharesRecord()
        self._total = sum([sum(each) for each in self._record.sent.values()])
        self._paused: set[tuple[str, bool]] = set()
        self._save_job = SlicedJob(services.timers, services.clock, self.save)
        self._recheck_job = SlicedJob(services.timers, services.clock, self._recheck, RECHECK_S)
        for device in self._record.sent:
            self._update(device, False)
            self._update(device, True)
        for problem in services.problems.starting_with(BUDGET_PROBLEM):
            self._resolve(problem.device)

    def charge(self, device: str, urgent: bool, size: int) -> None:
        """Counts bytes that have been sent for a device."""
        if self._meter.budget is None or not device:
            return
        self._update_month()
        sent = self._record.sent
        if device in sent or len(sent) < MAX_DEVICES:
            sent.setdefault(device, [0, 0])[int(urgent)] += size
            self._total += size
            self._save_job.run_by(self._services.clock.now + SAVE_AFTER_S)
            self._update(device, urgent)

    def forget(self, device: str) -> None:
        """A device has been removed. What it spent stays in the total, so that it is not put down to the others."""
        if (sent := self._record.sent.pop(device, None)) is not None:
            self._record.sent.setdefault("", [0, 0])[0] += sum(sent)
            self._update(device, False)
            self._update(device, True)
            self._resolve(device)
            self.save()

    def save(self) -> bool:
        if self._record.sent:
            SHARES.put(self._services.journal, "", self._record)
        return False

    def _is_over_share(self, device: str, urgent: bool) -> bool:
        budget, sent = self._meter.budget, self._record.sent
        if budget is None or not device or device not in sent:
            return False
        size = sent[device][int(urgent)]
        if size <= (MIN_URGENT_SHARE_BYTES if urgent else 0):
            return False
        spent: float = self._meter.record.month_bytes * size / self._total
        return spent > budget.allowance * min(0.5, 2 / len(sent))

    def _update(self, device: str, urgent: bool) -> None:
        budget = self._meter.budget
        paused = budget is not None and self._is_over_share(device, urgent) and budget.borrowing
        if paused == ((device, urgent) in self._paused):
            return
        self._set_paused(device, urgent, paused)
        if not paused:
            self._paused.remove((device, urgent))
            self._resolve(device)
            return
        self._paused.add((device, urgent))
        self.save()
        self._recheck_job.run_by(self._services.clock.now + RECHECK_S)
        text = (
            f"{device} has spent its share of this month's budget, so its messages wait, "
            "and go only when the other devices leave bytes to spare"
        )
        self._services.problems.report(BUDGET_PROBLEM + device, "warning", text, device)

    def _resolve(self, device: str) -> None:
        if not self._is_over_share(device, False) and not self._is_over_share(device, True):
            self._services.problems.resolve(BUDGET_PROBLEM + device)

    def _recheck(self) -> bool:
        self._meter.update_month()
        self._update_month()
        for device, urgent in list(self._paused):
            self._update(device, urgent)
        return len(self._paused) > 0

    def _update_month(self) -> None:
        """In a new month, the devices that sent in the last one still count towards the size of a share."""
        record, month = self._record, self._meter.record.month
        if record.month == month:
            return
        if record.month:
            record.sent = {device: [0, 0] for device, sent in record.sent.items() if device and any(sent)}
            self._total = 0
            for device in record.sent:
                self._resolve(device)
        record.month = month
