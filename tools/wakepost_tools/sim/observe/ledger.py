"""Tracks every reading, alarm and count from when a device makes it until it arrives.

The ledger never looks inside the code under test. It relies on a board's `note` calls, the packets on the network
and the messages that arrive.
"""

import json
import math
import re
from collections import Counter, defaultdict
from typing import Final, NamedTuple

from wakepost_tools.sim.histogram import Histogram
from wakepost_tools.sim.observe.undelivered import Entry, EntryStore, Undelivered
from wakepost_tools.sim.runtime import Runtime
from wakepost_tools.sim.swap import Swap

UPLINK: Final = "uplink"  # Used like a device name, to mean the gateway and its link to the cloud.
SEQUENCED_TYPES: Final = ("telemetry", "alarm", "count")  # The message types whose payload has a `seq`.
MAX_VIOLATIONS: Final = 100
MAX_REMEMBERED_ARRIVALS: Final = 32  # Per device, to compare a repeated QoS 2 message with its first copy.

_PREFIX: Final = re.compile(rb'\{"seq":([0-9]+),(?:"time":([0-9]+),|"age_s":[0-9]+,|)')


class Violation(NamedTuple):
    """A failed check."""

    check: str
    device: str  # Or `UPLINK`.
    text: str
    since: float  # The packets between `since` and `at` led to the violation.
    at: float


class SeqRange:
    """The messages above number `after`, up to number `last`, are published with `offset` added as their `seq`."""

    def __init__(self, after: int, offset: int) -> None:
        self.after = after
        self.last = math.inf
        self.offset = offset


class Ledger:
    """The totals of a run, its violations, and a `DeviceLedger` for each device."""

    def __init__(
        self, runtime: Runtime, swap: Swap, ends_at: float, exactly_once: frozenset[str] = frozenset()
    ) -> None:
        """Messages made after `ends_at` are checked but not counted. No type in `exactly_once` may repeat."""
        self.runtime = runtime
        self._entries = EntryStore(swap)
        self.ends_at = ends_at
        self.exactly_once = exactly_once
        self.devices: dict[str, DeviceLedger] = {}
        self.made: Counter[str] = Counter()
        self.arrived: Counter[str] = Counter()
        self.repeated: Counter[str] = Counter()
        self.waiting_on_devices = 0
        self.latency: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.recent_latency = Histogram()  # Of telemetry. `Timeline` resets it at each sample.
        self.time_error = Histogram()
        self.errors: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.violations: list[Violation] = []
        self.uplink_session_began_at = 0.0

    def add_device(self, device: str) -> "DeviceLedger":
        undelivered = Undelivered(self._entries, len(self.devices))
        device_ledger = self.devices[device] = DeviceLedger(self, device, undelivered)
        return device_ledger

    def violation(
        self, check: str, device: str, text: str, since: float | None = None, at: float | None = None
    ) -> None:
        at = self.runtime.now if at is None else at
        if len(self.violations) < MAX_VIOLATIONS:
            self.violations.append(Violation(check, device, text, at if since is None else since, at))


class DeviceLedger:
    """One device's undelivered messages, and the commands that it ran.

    Messages go by the number that the board's counter gave them. A replaced board's numbers follow the old one's.
    """

    def __init__(self, ledger: Ledger, device: str, undelivered: Undelivered) -> None:
        self._ledger = ledger
        self.device = device
        self.undelivered = undelivered
        self.last_seq = 0
        self.replaced_at = -math.inf
        self._first_seq = 0  # The number that stands for 0 on the present board's counter.
        self._ranges: list[SeqRange] = []
        self._totals: dict[str, int] = {}  # The last of each pulse counter of the present board.
        self._totals_at = 0.0
        self.session_began_at = 0.0
        self.commands_run: list[tuple[bytes | None, float]] = []  # Correlation data and time.
        self._last_seq_in_flash: dict[str, int] = {}  # By message type.
        self._recent_arrivals: dict[int, Entry] = {}

    def made(self, kind: str, seq: int) -> None:
        ledger, now, seq = self._ledger, self._ledger.runtime.now, self._first_seq + seq
        if seq <= self.last_seq:
            ledger.violation("seq", self.device, f"seq {seq} was used after seq {self.last_seq}")
        self.last_seq = seq
        self.undelivered.add(Entry(seq, kind, now, now, None, ""))
        ledger.waiting_on_devices += 1
        if now < ledger.ends_at:
            ledger.made[kind] += 1

    def offset_chosen(self, after: int, offset: int) -> None:
        """The board publishes each message after this one with `offset` added to its number."""
        after += self._first_seq
        if self._ranges and self._ranges[-1].last == math.inf:
            previous = self._ranges[-1]
            previous.last = float(after if after > previous.after else self.last_seq)
        self._ranges.append(SeqRange(after, offset - self._first_seq))

    def replaced(self) -> None:
        """A new board has taken the name. What the old one still held has gone with it."""
        for entry in self.undelivered.oldest_first():
            self._set_loss_cause(entry, "replaced")
        for each in self._ranges:
            each.last = min(each.last, float(self.last_seq))
        self._first_seq, self.replaced_at, self._totals = self.last_seq, self._ledger.runtime.now, {}

    def file_written(self, file: str) -> None:
        """A backlog file is named for its message type, so all messages of that type so far are now in flash."""
        if file.startswith(SEQUENCED_TYPES):
            self._last_seq_in_flash[file.partition(".")[0]] = self.last_seq

    def lost_from_flash(self, cause: str, kind: str, first_seq: int, last_seq: float) -> None:
        """The board's backlog dropped these messages, or the file that holds them was damaged."""
        last_seq = min(self._first_seq + last_seq, self._last_seq_in_flash.get(kind, 0))
        for entry in self.undelivered.oldest_first(self._first_seq + first_seq):
            if entry.seq > last_seq:
                break
            if entry.kind == kind:
                self._set_loss_cause(entry, cause)

    def count_lost_from_flash(self) -> int:
        """How many messages the present board's `state` must count as dropped."""
        return sum(
            entry.loss_cause in ("overflow", "damage") and not entry.acknowledged_fields
            for entry in self.undelivered.oldest_first(self._first_seq + 1)
        )

    def memory_lost(self, since: float) -> None:
        """The board lost RAM or RTC memory, and with it any message made after `since` that had not reached flash."""
        for entry in self.undelivered.made_since(since):
            if entry.seq > self._last_seq_in_flash.get(entry.kind, -1):
                self._set_loss_cause(entry, "power")

    def acknowledged(self, payload: bytes) -> None:
        """The gateway has acknowledged this message, so it must now arrive."""
        prefix = _PREFIX.match(payload)
        if prefix and (entry := self.undelivered.get(self._number_of(int(prefix[1])))):
            self._ledger.waiting_on_devices -= entry.on_device
            entry.acknowledged_fields, entry.last_hop_at = payload[prefix.end() :], self._ledger.runtime.now
            self.undelivered.save(entry)

    def arrived(self, kind: str, payload: bytes) -> None:
        """A message has reached its destination. Checks that it is intact, and counts it."""
        ledger, prefix = self._ledger, _PREFIX.match(payload)
        if not prefix or not (seq := self._number_of(int(prefix[1]))):
            ledger.violation("intact", self.device, f"a {kind} arrived that was never made: {payload!r}")
            return
        fields = payload[prefix.end() :]
        entry = self.undelivered.get(seq)
        if entry is None:
            self._repeated(kind, seq, fields)
            return
        self.undelivered.remove(entry)
        if entry.kind != kind or entry.acknowledged_fields not in (None, fields):
            ledger.violation(
                "intact", self.device, f"{entry.kind} {seq} arrived as {kind} {payload!r}", entry.at
            )
        ledger.waiting_on_devices -= entry.on_device
        if kind == "count" and seq > self._first_seq:
            self._check_totals(json.loads(b"{" + fields), entry)
        if kind in ledger.exactly_once:
            entry.acknowledged_fields = fields
            self._recent_arrivals[seq] = entry
            if len(self._recent_arrivals) > MAX_REMEMBERED_ARRIVALS:
                del self._recent_arrivals[next(iter(self._recent_arrivals))]
        if entry.at < ledger.ends_at:
            self._count_arrival(entry, prefix[2])

    def published_seq(self, number: int) -> int:
        """The `seq` that a message has in packets, or its number if the board has not yet chosen one."""
        return number + next(
            (each.offset for each in reversed(self._ranges) if each.after < number <= each.last), 0
        )

    def _number_of(self, seq: int) -> int:
        """The number of the message that is published with `seq`, or 0 if none is."""
        by_start: dict[int, int] = {}
        found = 0
        # Of two ranges that start at one message, a power cut may have kept the board from saving the first.
        for each in self._ranges:
            number = seq - each.offset
            if each.after < number <= self.last_seq and number <= each.last:
                by_start[each.after] = found = number
        if len(by_start) <= 1:
            return found
        if len(set(by_start.values())) > 1:
            self._ledger.violation("seq", self.device, f"seq {seq} was given to two messages")
        return max(by_start.values())

    def _check_totals(self, totals: dict[str, int], entry: Entry) -> None:
        if entry.at < self._totals_at:  # It was overtaken on its way.
            return
        if any(totals.get(name, 0) < total for name, total in self._totals.items()):
            self._ledger.violation("totals", self.device, f"{self._totals} fell to {totals}", entry.at)
        self._totals, self._totals_at = totals, entry.at

    def _set_loss_cause(self, entry: Entry, loss_cause: str) -> None:
        self._ledger.waiting_on_devices -= entry.on_device
        entry.loss_cause = entry.loss_cause or loss_cause
        self.undelivered.save(entry)

    def _count_arrival(self, entry: Entry, timestamp: bytes | None) -> None:
        ledger = self._ledger
        latency_s = ledger.runtime.now - entry.at
        ledger.arrived[entry.kind] += 1
        ledger.latency[entry.kind].add(latency_s)
        if entry.kind == "telemetry":
            ledger.recent_latency.add(latency_s)
            if timestamp:
                ledger.time_error.add(abs(int(timestamp) - int(ledger.runtime.epoch + entry.at)))

    def _repeated(self, kind: str, seq: int, fields: bytes) -> None:
        """A message arrived again. That breaks QoS 2 unless a session was lost after the message was made."""
        ledger, first = self._ledger, self._recent_arrivals.get(seq)
        ledger.repeated[kind] += 1
        if kind not in ledger.exactly_once:
            return
        made_at = first.at if first else 0.0
        if first and first.acknowledged_fields != fields:
            ledger.violation("once", self.device, f"{kind} {seq} arrived again, with other fields", made_at)
        elif max(self.session_began_at, ledger.uplink_session_began_at) < made_at:
            ledger.violation(
                "once", self.device, f"{kind} {seq} arrived twice, and no session was lost", made_at
            )
