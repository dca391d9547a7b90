"""The account of every telemetry reading, alarm and count, from its making to its arrival.

It is kept from outside the code under test: from what a board shows, what the wire carries and what arrives.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from wakepost_tools.sim.histogram import Histogram
from wakepost_tools.sim.world import World

UPLINK = "uplink"  # In place of a device's name, for the gateway and its link to the cloud.
NUMBERED = ("telemetry", "alarm", "count")
MAX_VIOLATIONS = 100
REMEMBERED_ARRIVALS = 32  # For each device, of the types that must arrive only once.

_HEAD = re.compile(rb'\{"seq":(\d+),(?:"time":(\d+),)?')


class Violation(NamedTuple):
    check: str
    device: str  # Or `UPLINK`.
    text: str
    since: float  # The packets from here
    at: float  # to here led to it.


class Entry:
    """A message that has not arrived."""

    __slots__ = ("acknowledged", "at", "excuse", "kind", "moved_at")

    def __init__(self, kind: str, at: float) -> None:
        self.kind = kind
        self.at = self.moved_at = at
        self.acknowledged: bytes | None = None  # Its fields, once the broker has taken it.
        self.excuse = ""  # Why the device may no longer have it: "overflow" or "power".

    @property
    def on_device(self) -> bool:
        return self.acknowledged is None and not self.excuse


class Ledger:
    def __init__(self, world: World, ends_at: float, exactly_once: frozenset[str] = frozenset()) -> None:
        """What is made after `ends_at` is checked, but not counted."""
        self.world = world
        self.ends_at = ends_at
        self.exactly_once = exactly_once
        self.books: dict[str, Book] = {}
        self.made: Counter[str] = Counter()
        self.arrived: Counter[str] = Counter()
        self.repeated: Counter[str] = Counter()
        self.on_devices = 0  # Messages that wait there.
        self.latency: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.recent_latency = Histogram()  # Of telemetry, since somebody last replaced it.
        self.time_error = Histogram()
        self.errors: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.violations: list[Violation] = []
        self.uplink_session_began_at = 0.0

    def open_book(self, device: str) -> "Book":
        book = self.books[device] = Book(self, device)
        return book

    def violation(
        self, check: str, device: str, text: str, since: float | None = None, at: float | None = None
    ) -> None:
        at = self.world.now if at is None else at
        if len(self.violations) < MAX_VIOLATIONS:
            self.violations.append(Violation(check, device, text, at if since is None else since, at))


class Book:
    """One device's part of the ledger."""

    def __init__(self, ledger: Ledger, device: str) -> None:
        self._ledger = ledger
        self.device = device
        self.open: dict[int, Entry] = {}
        self.last_seq = -1
        self.session_began_at = 0.0
        self.commands_run: list[tuple[bytes | None, float]] = []
        self._in_flash: dict[
            str, int
        ] = {}  # By type, the last `seq` that was made before a write to its file.
        self._arrived_once: dict[int, Entry] = {}

    def made(self, kind: str, seq: int) -> None:
        ledger, now = self._ledger, self._ledger.world.now
        if seq <= self.last_seq:
            ledger.violation("seq", self.device, f"seq {seq} was used after seq {self.last_seq}")
        self.last_seq = seq
        self.open[seq] = Entry(kind, now)
        ledger.on_devices += 1
        if now < ledger.ends_at:
            ledger.made[kind] += 1

    def written(self, file: str) -> None:
        self._in_flash[file.partition(".")[0]] = self.last_seq

    def overflowed(self, kind: str, first_seq: int, last_seq: int) -> None:
        for seq, entry in self.open.items():
            if seq > last_seq:
                break
            if seq >= first_seq and entry.kind == kind:
                self._excuse(entry, "overflow")

    def lost_memory(self, since: float) -> None:
        """The board may have lost what it made from then on, unless that had reached flash."""
        for seq in reversed(self.open):
            entry = self.open[seq]
            if entry.at < since:
                break
            if seq > self._in_flash.get(entry.kind, -1):
                self._excuse(entry, "power")

    def acknowledged(self, payload: bytes) -> None:
        head = _HEAD.match(payload)
        if head and (entry := self.open.get(int(head[1]))):
            self._ledger.on_devices -= entry.on_device
            entry.acknowledged, entry.moved_at = payload[head.end() :], self._ledger.world.now

    def arrived(self, kind: str, payload: bytes) -> None:
        ledger, head = self._ledger, _HEAD.match(payload)
        if not head or (seq := int(head[1])) > self.last_seq:
            ledger.violation("intact", self.device, f"a {kind} arrived that was never made: {payload!r}")
            return
        fields = payload[head.end() :]
        entry = self.open.pop(seq, None)
        if entry is None:
            self._repeated(kind, seq, fields)
            return
        if entry.kind != kind or entry.acknowledged not in (None, fields):
            ledger.violation(
                "intact", self.device, f"{entry.kind} {seq} arrived as {kind} {payload!r}", entry.at
            )
        ledger.on_devices -= entry.on_device
        if kind in ledger.exactly_once:
            entry.acknowledged = fields
            self._arrived_once[seq] = entry
            if len(self._arrived_once) > REMEMBERED_ARRIVALS:
                del self._arrived_once[next(iter(self._arrived_once))]
        if entry.at < ledger.ends_at:
            self._count_arrival(entry, head[2])

    def _excuse(self, entry: Entry, excuse: str) -> None:
        self._ledger.on_devices -= entry.on_device
        entry.excuse = entry.excuse or excuse

    def _count_arrival(self, entry: Entry, stamp: bytes | None) -> None:
        ledger = self._ledger
        latency_s = ledger.world.now - entry.at
        ledger.arrived[entry.kind] += 1
        ledger.latency[entry.kind].add(latency_s)
        if entry.kind == "telemetry":
            ledger.recent_latency.add(latency_s)
            if stamp:
                ledger.time_error.add(abs(int(stamp) - int(ledger.world.epoch + entry.at)))

    def _repeated(self, kind: str, seq: int, fields: bytes) -> None:
        ledger, first = self._ledger, self._arrived_once.get(seq)
        ledger.repeated[kind] += 1
        if kind not in ledger.exactly_once:
            return
        made_at = first.at if first else 0.0
        if first and first.acknowledged != fields:
            ledger.violation("once", self.device, f"{kind} {seq} arrived again, with other fields", made_at)
        elif max(self.session_began_at, ledger.uplink_session_began_at) < made_at:
            ledger.violation(
                "once", self.device, f"{kind} {seq} arrived twice, and no session was lost", made_at
            )
