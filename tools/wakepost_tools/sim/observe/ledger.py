"""Tracks every reading, alarm and count from when a device makes it until it arrives.

The ledger never looks inside the code under test. It relies on a board's `note` calls, the packets on the network
and the messages that arrive.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from wakepost_tools.sim.histogram import Histogram
from wakepost_tools.sim.runtime import Runtime

UPLINK = "uplink"  # Used like a device name, to mean the gateway and its link to the cloud.
SEQUENCED_TYPES = ("telemetry", "alarm", "count")  # The message types whose payload has a `seq`.
MAX_VIOLATIONS = 100
MAX_REMEMBERED_ARRIVALS = 32  # Per device, to compare a repeated QoS 2 message with its first copy.

_PREFIX = re.compile(rb'\{"seq":(\d+),(?:"time":(\d+),)?')


class Violation(NamedTuple):
    """A failed check."""

    check: str
    device: str  # Or `UPLINK`.
    text: str
    since: float  # The packets between `since` and `at` led to the violation.
    at: float


class Entry:
    """A message that has not arrived."""

    __slots__ = ("acknowledged_fields", "at", "kind", "last_hop_at", "loss_cause")

    def __init__(self, kind: str, at: float) -> None:
        self.kind = kind
        self.at = self.last_hop_at = at
        self.acknowledged_fields: bytes | None = None  # The payload after `seq` and `time`.
        self.loss_cause = ""  # Why the device may no longer have it: "overflow" or "power".

    @property
    def on_device(self) -> bool:
        return self.acknowledged_fields is None and not self.loss_cause


class Ledger:
    """The totals of a run, its violations, and a `DeviceLedger` for each device."""

    def __init__(self, runtime: Runtime, ends_at: float, exactly_once: frozenset[str] = frozenset()) -> None:
        """Messages made after `ends_at` are checked but not counted. `exactly_once` names the types that must not
        repeat.
        """
        self.runtime = runtime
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
        device_ledger = self.devices[device] = DeviceLedger(self, device)
        return device_ledger

    def violation(
        self, check: str, device: str, text: str, since: float | None = None, at: float | None = None
    ) -> None:
        at = self.runtime.now if at is None else at
        if len(self.violations) < MAX_VIOLATIONS:
            self.violations.append(Violation(check, device, text, at if since is None else since, at))


class DeviceLedger:
    """One device's undelivered messages, by `seq`, and the commands that it ran."""

    def __init__(self, ledger: Ledger, device: str) -> None:
        self._ledger = ledger
        self.device = device
        self.undelivered: dict[int, Entry] = {}
        self.last_seq = -1
        self.session_began_at = 0.0
        self.commands_run: list[tuple[bytes | None, float]] = []  # Correlation data and time.
        self._last_seq_in_flash: dict[str, int] = {}  # By message type.
        self._recent_arrivals: dict[int, Entry] = {}

    def made(self, kind: str, seq: int) -> None:
        ledger, now = self._ledger, self._ledger.runtime.now
        if seq <= self.last_seq:
            ledger.violation("seq", self.device, f"seq {seq} was used after seq {self.last_seq}")
        self.last_seq = seq
        self.undelivered[seq] = Entry(kind, now)
        ledger.waiting_on_devices += 1
        if now < ledger.ends_at:
            ledger.made[kind] += 1

    def file_written(self, file: str) -> None:
        """A backlog file is named for its message type, so all messages of that type so far are now in flash."""
        self._last_seq_in_flash[file.partition(".")[0]] = self.last_seq

    def overflowed(self, kind: str, first_seq: int, last_seq: int) -> None:
        """The device dropped these messages because its backlog was full."""
        for seq, entry in self.undelivered.items():
            if seq > last_seq:
                break
            if seq >= first_seq and entry.kind == kind:
                self._set_loss_cause(entry, "overflow")

    def memory_lost(self, since: float) -> None:
        """The board lost RAM or RTC memory, and with it any message made after `since` that had not reached flash."""
        for seq in reversed(self.undelivered):
            entry = self.undelivered[seq]
            if entry.at < since:
                break
            if seq > self._last_seq_in_flash.get(entry.kind, -1):
                self._set_loss_cause(entry, "power")

    def acknowledged(self, payload: bytes) -> None:
        """The gateway has acknowledged this message, so it must now arrive."""
        prefix = _PREFIX.match(payload)
        if prefix and (entry := self.undelivered.get(int(prefix[1]))):
            self._ledger.waiting_on_devices -= entry.on_device
            entry.acknowledged_fields, entry.last_hop_at = payload[prefix.end() :], self._ledger.runtime.now

    def arrived(self, kind: str, payload: bytes) -> None:
        """A message has reached its destination. Checks that it is intact, and counts it."""
        ledger, prefix = self._ledger, _PREFIX.match(payload)
        if not prefix or (seq := int(prefix[1])) > self.last_seq:
            ledger.violation("intact", self.device, f"a {kind} arrived that was never made: {payload!r}")
            return
        fields = payload[prefix.end() :]
        entry = self.undelivered.pop(seq, None)
        if entry is None:
            self._repeated(kind, seq, fields)
            return
        if entry.kind != kind or entry.acknowledged_fields not in (None, fields):
            ledger.violation(
                "intact", self.device, f"{entry.kind} {seq} arrived as {kind} {payload!r}", entry.at
            )
        ledger.waiting_on_devices -= entry.on_device
        if kind in ledger.exactly_once:
            entry.acknowledged_fields = fields
            self._recent_arrivals[seq] = entry
            if len(self._recent_arrivals) > MAX_REMEMBERED_ARRIVALS:
                del self._recent_arrivals[next(iter(self._recent_arrivals))]
        if entry.at < ledger.ends_at:
            self._count_arrival(entry, prefix[2])

    def _set_loss_cause(self, entry: Entry, loss_cause: str) -> None:
        self._ledger.waiting_on_devices -= entry.on_device
        entry.loss_cause = entry.loss_cause or loss_cause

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
