"""The checks that run at the end, once the faults have stopped and the queues have drained.

Other checks run all the time. The tap checks the protocol and Receive Maximum. The ledger checks that each `seq` is
used once, that messages arrive intact, that totals never fall, and that QoS 2 messages arrive once.
"""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from wakepost_gateway.bridge.spool.shares import BUDGET_PROBLEM
from wakepost_node.update.description import pieces
from wakepost_tools.sim.observe.ledger import DeviceLedger
from wakepost_tools.sim.observe.undelivered import Entry
from wakepost_tools.sim.scenario.events import Configure
from wakepost_tools.sim.scenario.plan import Plan, is_reliable
from wakepost_tools.sim.virtual.checks.fleet import check_fleet
from wakepost_tools.sim.virtual.cloud import OFFLINE
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.site import Site

ONLINE = b'{"online":true}'
# The drain gives up after this many reporting intervals, plus this many seconds, without progress.
STALL_INTERVALS, STALL_S = 10, 3600
MAX_TRANSIT_S = 60  # MQTT's expiry does not count the time that a packet spends on the wire.


class Failure(NamedTuple):
    """A check that does not hold yet. It becomes a violation if it still fails when the drain ends."""

    check: str
    text: str
    since: float


class Checks:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._ledger = site.ledger
        self._budget_short = False

    def drain_and_check(self) -> None:
        """Runs on without faults until every device passes or progress stalls, and records what still fails."""
        site, ledger, scheduler = self._site, self._ledger, self._site.scheduler
        scheduler.faults_enabled = False
        intervals = _intervals_s(site.plan)
        stall_limit_s = STALL_INTERVALS * max(intervals) + STALL_S
        step_s = max(min(intervals) / 4, 1)
        failing, progress, progress_at = list(site.links.values()), None, scheduler.now
        while failing and scheduler.now < progress_at + stall_limit_s:
            scheduler.run(scheduler.now + max(step_s, (scheduler.now - ledger.ends_at) / 8))
            status = site.bridge_status()
            if status is not None and status.pacing is not None:
                self._budget_short |= status.pacing.falls_short or self._holds_a_device()
            failing = [link for link in failing if next(self._failures(link), None)]
            before, progress = progress, (len(failing), ledger.arrived.total())
            if progress != before:
                progress_at = scheduler.now
        for link in failing:
            for _, failures in groupby(self._failures(link), key=lambda failure: failure.check):
                failure = next(failures)
                ledger.violation(failure.check, link.board.name, failure.text, failure.since)
        for device_ledger in ledger.devices.values():
            self._check_commands(device_ledger)
        check_fleet(site)

    def outcome_of(self, device_ledger: DeviceLedger, entry: Entry) -> str:
        """Classifies a message that has not arrived: "pending", or the cause of its loss. "unknown" is a violation."""
        message_type = self._site.plan.types[entry.kind]
        if entry.acknowledged_fields is None and entry.loss_cause:
            return entry.loss_cause
        if not is_reliable(message_type) or message_type.latest_only:
            return "type"  # The type's settings do not promise delivery.
        if (
            message_type.expiry is not None
            and self._site.scheduler.now > entry.last_hop_at + message_type.expiry
        ):
            return "expiry"
        if not entry.on_device and self._is_destroyed_by_card(device_ledger, entry):
            return "card"
        # Too small a budget holds back all but "first" priority, and a full spool leaves any type on the device.
        if self._budget_short and (message_type.priority != "first" or entry.on_device):
            return "pending"
        stranded = entry.on_device and self._site.links[device_ledger.device].board.stopped_at is not None
        return "pending" if stranded else "unknown"

    def _holds_a_device(self) -> bool:
        """Whether some device's messages are held because it has spent its share of the budget."""
        core = self._site.gateway.core
        return core is not None and any(
            each.key.startswith(BUDGET_PROBLEM) for each in core.services.problems.current()
        )

    def _failures(self, link: VirtualLink) -> Iterator[Failure]:
        board, ends_at = link.board, self._ledger.ends_at
        if board.stopped_at is None and link.last_received_at < ends_at:
            yield Failure("return", "the device never reached the gateway after the faults ended", ends_at)
        for entry in board.device_ledger.undelivered.oldest_first():
            if entry.at >= ends_at:
                break
            if self.outcome_of(board.device_ledger, entry) == "unknown":
                how = "was never acknowledged" if entry.on_device else "was acknowledged, and never arrived"
                published = board.device_ledger.published_seq(entry.seq)
                yield Failure("delivery", f"{entry.kind} {published} {how}", entry.last_hop_at)
        yield from self._update_failures(link)
        if not self._budget_short:
            yield from self._card_failures(link)
            yield from self._presence_failures(link)
            yield from self._state_failures(link)

    def _update_failures(self, link: VirtualLink) -> Iterator[Failure]:
        """No device is stranded: every update has ended, on working code, and the gateway knows on which."""
        board, core, since = link.board, self._site.gateway.core, link.last_received_at
        if not (program := board.program) or core is None or board.stopped_at is not None:
            return
        if board.on_trial or program.behaviour != "good":
            yield Failure(
                "stranded", f"the device is still on trial, or kept {program.behaviour} code", since
            )
        elif queued := core.fleet.updates.queued(board.name):
            yield Failure("stranded", f"update {queued[0].serial} is still {queued[0].phase}", since)
        elif self._budget_short:
            pass  # A device whose `state` is refused is not asked what it runs.
        elif core.fleet.updates.description(board.name) != b"".join(pieces(board)):
            yield Failure("stranded", "the gateway does not know what the device runs", since)

    def _is_destroyed_by_card(self, device_ledger: DeviceLedger, entry: Entry) -> bool:
        return (device_ledger.device, device_ledger.published_seq(entry.seq)) in self._site.destroyed_by_card

    def _destroyed_by_card(self, device_ledger: DeviceLedger) -> list[Entry]:
        undelivered = device_ledger.undelivered.oldest_first() if self._site.destroyed_by_card else ()
        return [entry for entry in undelivered if self._is_destroyed_by_card(device_ledger, entry)]

    def _card_failures(self, link: VirtualLink) -> Iterator[Failure]:
        """The gateway must report each damage to its card, and count every message that it cost."""
        site, core = self._site, self._site.gateway.core
        if core is None or not (own := self._destroyed_by_card(link.board.device_ledger)):
            return
        problems = core.services.problems
        reported = sum(problem.key.startswith("damage/") for problem in problems.current())
        counted = problem.count if (problem := problems.get("lost-messages")) else 0
        lost = sum(len(self._destroyed_by_card(each)) for each in self._ledger.devices.values())
        if reported < site.card_damages or counted < lost:
            text = f"{site.card_damages} damages cost {lost} messages, and the gateway reports {reported} and {counted}"
            yield Failure("card", text, own[0].last_hop_at)

    def _presence_failures(self, link: VirtualLink) -> Iterator[Failure]:
        board, core = link.board, self._site.gateway.core
        if not self._is_retained_in_cloud("status") or core is None:
            return
        local = core.broker.retained.get(f"{self._site.plan.config.site}/{board.name}/status")
        for place, status in (
            ("gateway", local and local.payload),
            ("cloud", self._site.cloud.retained(board.name, "status")),
        ):
            if board.stopped_at is None and status != ONLINE:
                text = f"the device is alive, and the {place} has status {status!r}"
                yield Failure("presence", text, link.last_received_at)
            # A cautious device leaves no will behind when it sleeps.
            if board.stopped_at is not None and status not in (OFFLINE, None) and not board.settings.cautious:
                text = f"the device has stopped, and the {place} has it online"
                yield Failure("presence", text, board.stopped_at)

    def _state_failures(self, link: VirtualLink) -> Iterator[Failure]:
        board, cloud = link.board, self._site.cloud
        if not self._is_retained_in_cloud("state") or board.stopped_at is not None:
            return
        state, (last, at) = cloud.retained(board.name, "state"), link.reports.last_accepted("state")
        if state is None or state != last:
            text = f"the cloud's retained state is {state!r}, and the last one sent was {last!r}"
            yield Failure("state", text, at)
            return
        dropped, lost = json.loads(state)["dropped"], board.device_ledger.count_lost_from_flash()
        if dropped < lost:
            yield Failure("counted", f"its backlogs lost {lost} messages, and its state counts {dropped}", at)
        if event := cloud.configs.get(board.name):
            wanted_s = event.config.get("interval_s", board.settings.config["interval_s"])
            if (interval_s := json.loads(state)["interval_s"]) != wanted_s:
                text = f"its config says interval_s {wanted_s}, and its state {interval_s}"
                yield Failure("state", text, event.at)

    def _is_retained_in_cloud(self, kind: str) -> bool:
        """Whether the cloud must end up retaining the last message of this type."""
        message_type = self._site.plan.types[kind]
        return (
            is_reliable(message_type)
            and message_type.retain
            and not message_type.pack
            and not message_type.expiry
        )

    def _check_commands(self, device_ledger: DeviceLedger) -> None:
        """Checks that no command ran twice or after its expiry, and records the latency of the others."""
        ran: dict[bytes | None, float] = {}
        for correlation, at in device_ledger.commands_run:
            sent = self._site.cloud.commands.get(correlation or b"")
            if correlation in ran and not ran[correlation] <= device_ledger.replaced_at <= at:
                text = f"command {correlation!r} ran twice"
                self._ledger.violation("command", device_ledger.device, text, ran[correlation], at)
            elif sent and at > sent.expires_at + MAX_TRANSIT_S:
                text = f"command {correlation!r} ran {at - sent.expires_at:.0f} s after its expiry"
                self._ledger.violation("command", device_ledger.device, text, sent.at, at)
            elif sent:
                self._ledger.latency["command"].add(at - sent.at)
            ran[correlation] = at


def _intervals_s(plan: Plan) -> list[float]:
    configs = [event.config for event in plan.scripted_events if isinstance(event, Configure)]
    configured = [config["interval_s"] for config in configs if "interval_s" in config]
    return [group.interval for group in plan.scenario.groups] + configured
