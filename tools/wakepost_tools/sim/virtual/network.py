"""TCP connections over a link with delay, a rate and loss. They count every byte, and can break at any."""

import math
from collections.abc import Callable
from random import Random

from wakepost_tools.sim.observe.tap import Tap
from wakepost_tools.sim.scenario.faults import any_scale
from wakepost_tools.sim.scenario.links import LinkProfile
from wakepost_tools.sim.virtual.scheduler import Scheduler

SEGMENT = 1400  # The most data in one.
HEADER = 40  # IPv4 and TCP. Each segment is answered by a bare one.
TCP_OPENING = (84, 44)  # Up and down: SYN, SYN-ACK and ACK.
TCP_CLOSING = (80, 80)
TLS_OPENING = (469 + 4 * HEADER, 824 + 4 * HEADER)  # TLS 1.2 with P-256, in two round trips.
TLS_RECORD = 29  # On each write.
MIN_RETRANSMIT_S = 0.3
JITTER = 0.4  # Of the delay.


class Line:
    """A link between two places, and all that has crossed it."""

    def __init__(self, scheduler: Scheduler, profile: LinkProfile, tls: bool, random: Random) -> None:
        self.scheduler = scheduler
        self.random = random
        self.tls = tls
        self.delay_s = float(profile.delay)
        self.byte_s = 8 / (profile.rate_kbps * 1000)
        self._loss = profile.loss_percent / 100
        self.up = self.down = self.mqtt = 0  # Bytes.

    def crossing(self) -> tuple[float, int]:
        """The seconds that a segment takes to arrive, and how often it is sent."""
        random = self.random.random
        seconds, tries = self.delay_s * (1 + JITTER * (random() - 0.5)), 1
        while random() < self._loss:
            seconds += max(MIN_RETRANSMIT_S, 3 * self.delay_s) * 2 ** (tries - 1)
            tries += 1
        return seconds, tries

    def shake_hands(self) -> float:
        """Counts the bytes that open a connection and will close it. Returns the seconds that opening takes."""
        up = TCP_OPENING[0] + self.tls * TLS_OPENING[0]
        down = TCP_OPENING[1] + self.tls * TLS_OPENING[1]
        self.up += up + TCP_CLOSING[0]
        self.down += down + TCP_CLOSING[1]
        return sum([self.crossing()[0] for _ in range(6 if self.tls else 2)]) + (up + down) * self.byte_s


class Wire:
    """One connection."""

    def __init__(self, line: Line, tap: Tap, on_break: Callable[[str], None]) -> None:
        self.line = line
        self.client, self.server = End(self, True, tap.up), End(self, False, tap.down)
        self.client.peer, self.server.peer = self.server, self.client
        self._on_break = on_break

    def doom(self, within_bytes: float) -> None:
        """One of its ends will get only so many bytes through."""
        random = self.line.random
        random.choice([self.client, self.server]).allowance = int(any_scale(random, 1, within_bytes)) - 1

    def snap(self, sender: "End") -> None:
        how = self.line.random.choice(["cut", "cut", "silent", "silent one way"])
        self._on_break(f"link {how}")
        if how == "cut":
            self.reset()
        else:
            sender.mute = True
            sender.peer.mute |= how == "silent"

    def reset(self) -> None:
        """Both ends hear of it, after what is already on its way."""
        for end in self.client, self.server:
            end.hang_up()
            end.mute = True

    def silence(self) -> None:
        self.client.mute = self.server.mute = True


def _ignore(*arguments: object) -> None:
    pass


class End:
    """It is also the `Transport` of a core."""

    __slots__ = (
        "_arrives_at",
        "_free_at",
        "_line",
        "_up",
        "_watch",
        "_wire",
        "allowance",
        "closed",
        "mute",
        "on_close",
        "on_data",
        "on_gone",
        "peer",
    )
    peer: "End"

    def __init__(self, wire: Wire, up: bool, watch: Callable[[bytes], None]) -> None:
        self._wire, self._line, self._up, self._watch = wire, wire.line, up, watch
        self.on_data: Callable[[bytes], None] = _ignore
        self.on_close: Callable[[], None] = _ignore  # By the other end.
        self.on_gone: Callable[[], object] = _ignore  # By either.
        self.allowance: float = math.inf
        self.mute = False  # Nothing that it sends arrives.
        self.closed = False
        self._free_at = self._arrives_at = 0.0

    def write(self, data: bytes) -> None:
        if self.closed:
            return
        line = self._line
        self._watch(data)
        line.mqtt += len(data)
        snaps = len(data) > self.allowance and line.scheduler.stormy and not self.mute
        if snaps:
            data = data[: int(self.allowance)]
        self.allowance -= len(data)
        for start in range(0, len(data), SEGMENT):
            self._send(data[start : start + SEGMENT], 0 if start or not line.tls else TLS_RECORD)
        if snaps:
            self._wire.snap(self)

    def close(self) -> None:
        if not self.closed:
            self.hang_up()
            self.vanish()

    def hang_up(self) -> None:
        if not self.mute:
            scheduler = self._line.scheduler
            scheduler.at(max(self._arrives_at, scheduler.now + self._line.delay_s), self.peer._hung_up)

    def vanish(self) -> None:
        """Closes, and tells nobody."""
        self.closed = True
        self.on_gone()
        self.on_data = self.on_close = self.on_gone = _ignore

    def _send(self, segment: bytes, overhead: int) -> None:
        line, scheduler = self._line, self._line.scheduler
        seconds, tries = line.crossing()
        size = (len(segment) + overhead + HEADER) * tries
        line.up += size if self._up else HEADER
        line.down += HEADER if self._up else size
        self._free_at = max(self._free_at, scheduler.now) + size * line.byte_s
        if not self.mute:
            self._arrives_at = max(self._arrives_at, self._free_at + seconds)
            scheduler.at(self._arrives_at, self.peer._deliver, segment)

    def _deliver(self, segment: bytes) -> None:
        self.on_data(segment)

    def _hung_up(self) -> None:
        on_close = self.on_close
        self.vanish()
        on_close()
