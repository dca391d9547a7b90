"""What must be true once the faults have healed and the queues have drained.

The rest is checked as it happens: the tap holds each end to the protocol and to Receive Maximum, and the ledger
sees to it that a `seq` is used once, that a message arrives intact, and that QoS 2 arrives once.
"""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from wakepost_gateway.config.types import MessageType
from wakepost_tools.sim.observe.ledger import Book, Entry
from wakepost_tools.sim.scenario.events import Configure
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.virtual.cloud import OFFLINE
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.site import Site

ONLINE = b'{"online":true}'
# With no progress for this long, what is still untrue never will be.
PATIENCE_INTERVALS, PATIENCE_S = 10, 3600
TRANSIT_S = 60  # MQTT's expiry does not count the time that a packet spends on the wire.


class Doubt(NamedTuple):
    check: str
    text: str
    since: float


class Checks:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._ledger = site.ledger
        self._budget_spent = False

    def settle(self) -> None:
        """Runs on, with no new faults, until nothing is in doubt or nothing more is getting better."""
        site, ledger, scheduler = self._site, self._ledger, self._site.scheduler
        scheduler.stormy = False
        intervals = _intervals_s(site.plan)
        patience_s = PATIENCE_INTERVALS * max(intervals) + PATIENCE_S
        step_s = max(min(intervals) / 4, 1)
        doubtful, progress, progress_at = list(site.links.values()), None, scheduler.now
        while doubtful and scheduler.now < progress_at + patience_s:
            scheduler.run(scheduler.now + max(step_s, (scheduler.now - ledger.ends_at) / 8))
            status = site.bridge_status()
            self._budget_spent = status is not None and status.budget_spent
            doubtful = [link for link in doubtful if next(self._doubts(link), None)]
            before, progress = progress, (len(doubtful), ledger.arrived.total())
            if progress != before:
                progress_at = scheduler.now
        for link in doubtful:
            for _, doubts in groupby(self._doubts(link), key=lambda doubt: doubt.check):
                doubt = next(doubts)
                ledger.violation(doubt.check, link.board.name, doubt.text, doubt.since)
        for book in ledger.books.values():
            self._check_commands(book)

    def fate(self, book: Book, entry: Entry) -> str:
        """Of a message that has not arrived."""
        row = self._site.plan.types[entry.kind]
        if entry.acknowledged is None and entry.excuse:
            return entry.excuse
        if not _always_sent(row) or row.latest_only:
            return "type"  # Its settings promise no more.
        if row.expiry is not None and self._site.scheduler.now > entry.moved_at + row.expiry:
            return "expiry"
        if self._budget_spent and (row.priority != "first" or entry.on_device):  # The spool may have filled.
            return "pending"
        stranded = entry.on_device and self._site.links[book.device].board.died_at is not None
        return "pending" if stranded else "unknown"

    def _doubts(self, link: VirtualLink) -> Iterator[Doubt]:
        board, ends_at = link.board, self._ledger.ends_at
        if board.died_at is None and link.heard_at < ends_at:
            yield Doubt("return", "the device never reached the gateway after the faults healed", ends_at)
        for seq, entry in board.book.open.items():
            if entry.at >= ends_at:
                break
            if self.fate(board.book, entry) == "unknown":
                how = "was never acknowledged" if entry.on_device else "was acknowledged, and never arrived"
                yield Doubt("delivery", f"{entry.kind} {seq} {how}", entry.moved_at)
        if not self._budget_spent:
            yield from self._doubts_of_presence(link)
            yield from self._doubts_of_state(link)

    def _doubts_of_presence(self, link: VirtualLink) -> Iterator[Doubt]:
        board, core = link.board, self._site.gateway.core
        if not self._is_kept("status") or core is None:
            return
        local = core.broker.retained.get(f"{self._site.plan.config.site}/{board.name}/status")
        for place, status in (
            ("gateway", local and local.payload),
            ("cloud", self._site.cloud.retained(board.name, "status")),
        ):
            if board.died_at is None and status != ONLINE:
                text = f"the device is alive, and the {place} has status {status!r}"
                yield Doubt("presence", text, link.heard_at)
            # A cautious device leaves no will behind when it sleeps.
            if board.died_at is not None and status not in (OFFLINE, None) and not board.settings.cautious:
                text = f"the device has stopped, and the {place} has it online"
                yield Doubt("presence", text, board.died_at)

    def _doubts_of_state(self, link: VirtualLink) -> Iterator[Doubt]:
        board, cloud = link.board, self._site.cloud
        if not self._is_kept("state") or board.died_at is not None:
            return
        state, (last, at) = cloud.retained(board.name, "state"), link.last_accepted.get("state", (None, 0.0))
        if state is None or state != last:
            text = f"the cloud's retained state is {state!r}, and the last one sent was {last!r}"
            yield Doubt("state", text, at)
        elif event := cloud.configs.get(board.name):
            wanted_s = event.config.get("interval_s", board.settings.config["interval_s"])
            if (interval_s := json.loads(state)["interval_s"]) != wanted_s:
                text = f"its config says interval_s {wanted_s}, and its state {interval_s}"
                yield Doubt("state", text, event.at)

    def _is_kept(self, kind: str) -> bool:
        row = self._site.plan.types[kind]
        return _always_sent(row) and row.retain and not row.pack and not row.expiry

    def _check_commands(self, book: Book) -> None:
        ran: dict[bytes | None, float] = {}
        for correlation, at in book.commands_run:
            sent = self._site.cloud.commands.get(correlation or b"")
            if correlation in ran:
                text = f"command {correlation!r} ran twice"
                self._ledger.violation("command", book.device, text, ran[correlation], at)
            elif sent and at > sent.expires_at + TRANSIT_S:
                text = f"command {correlation!r} ran {at - sent.expires_at:.0f} s after its expiry"
                self._ledger.violation("command", book.device, text, sent.at, at)
            elif sent:
                self._ledger.latency["command"].add(at - sent.at)
            ran[correlation] = at


def _always_sent(row: MessageType) -> bool:
    return row.qos > 0 and row.uplink_qos != 0 and row.spool


def _intervals_s(plan: Plan) -> list[float]:
    configs = [event.config for event in plan.written if isinstance(event, Configure)]
    told = [config["interval_s"] for config in configs if "interval_s" in config]
    return [group.interval for group in plan.scenario.groups] + told
