"""A simulated board's link to the simulated gateway."""

import errno

from wakepost_gateway.mqtt.packets import Message
from wakepost_tools.sim.device.board import Board
from wakepost_tools.sim.device.power import AWAKE
from wakepost_tools.sim.device.radio import Radio
from wakepost_tools.sim.observe.ledger import NUMBERED
from wakepost_tools.sim.observe.tap import Tap
from wakepost_tools.sim.virtual.network import End, Line, Wire
from wakepost_tools.sim.virtual.scheduler import Scheduler, Task
from wakepost_tools.sim.virtual.server import Server

BREAKS_WITHIN_BYTES = 1000
KEPT_BREAKS_WITHIN_BYTES = 20_000


class VirtualLink(Radio):
    def __init__(self, board: Board, scheduler: Scheduler, gateway: Server) -> None:
        super().__init__(board)
        self._scheduler = scheduler
        self._gateway = gateway
        self._kept = board.settings.mode == "connected"
        self.line = Line(scheduler, board.design.link, board.settings.tls, board.rng)
        self._end: End | None = None
        self._inbox = b""
        self._reader: Task | None = None
        self._metered_up = 0
        self.heard_at = -1.0  # When the gateway last answered.
        self.last_accepted: dict[str, tuple[bytes, float]] = {}  # Of each type that has no `seq`, and when.
        self.last_arrived: dict[str, float] = {}  # The same times, of the last that have reached the cloud.

    async def boot(self) -> None:
        await self.board.sleep_ms(self.board.design.profile.boot_ms)

    async def join(self, timeout_ms: int) -> None:
        board = self.board
        await super().join(timeout_ms)
        join_ms = board.design.link.join * (700 + 600 * board.rng.random())
        if join_ms > timeout_ms or board.strikes(board.faults.failed_join, "failed join"):
            await board.sleep_ms(timeout_ms)
            raise OSError(errno.ETIMEDOUT, "no network")
        await board.sleep_ms(join_ms)

    async def open(self, timeout_ms: int) -> None:
        board, gateway, line = self.board, self._gateway, self.line
        self.close()
        if gateway.core is not None:
            needs_ms = line.shake_hands() * 1000 + line.tls * board.design.profile.tls_ms
        else:
            needs_ms = 2000 * line.delay_s if gateway.powered else timeout_ms
        await board.sleep_ms(min(needs_ms, timeout_ms))
        if needs_ms >= timeout_ms:
            raise OSError(errno.ETIMEDOUT, "the connection was not made in time")
        if gateway.core is None:
            raise OSError(errno.EIO, "the connection was refused")
        wire = Wire(line, Tap(self), self._broken)
        odds = board.faults.broken_uplink if self._kept else board.faults.broken_link
        if odds and board.rng.random() < odds:
            wire.doom(KEPT_BREAKS_WITHIN_BYTES if self._kept else BREAKS_WITHIN_BYTES)
        gateway.accept(wire.server, board.name)
        self._end, self._inbox = wire.client, b""
        self._end.on_data, self._end.on_close = self._on_data, self._rouse
        if self._kept:  # The radio dozes between writes.
            board.meter.switch(AWAKE, self._scheduler.now)

    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None:
        board, line = self.board, self.line
        board.step()
        if self._end is None or self._end.closed:
            raise OSError(errno.EIO, "the connection was closed")
        self._end.write(bytes(data))
        transmit_s, self._metered_up = (line.up - self._metered_up) * line.byte_s, line.up
        board.meter.transmit_s += transmit_s
        if self._kept:
            board.meter.radio_s += transmit_s + 2 * line.delay_s

    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int:
        assert self._end is not None
        if not self._inbox and not self._end.closed:
            self._reader = self._scheduler.running
            try:
                await self.board.sleep_ms(timeout_ms or 1)  # Or a loop that polls would stop time.
            finally:
                self._reader = None
        if not self._inbox and self._end.closed:
            raise OSError(errno.EIO, "the connection was closed")
        count = min(len(buffer), len(self._inbox))
        buffer[:count], self._inbox = self._inbox[:count], self._inbox[count:]
        return count

    def close(self) -> None:
        if self._end is not None:
            self._end.close()
            self._end = None

    def drop(self) -> None:
        if self._end is not None:
            self._end.vanish()
            self._end = None

    def accepted(self, up: bool, message: Message) -> None:
        if up and (kind := message.topic.rpartition("/")[2]) in NUMBERED:
            self.board.book.acknowledged(message.payload)
        elif up:
            self.last_accepted[kind] = message.payload, self._scheduler.now

    def _on_data(self, data: bytes) -> None:
        self._inbox += data
        self.heard_at = self._scheduler.now
        self._rouse()

    def _rouse(self) -> None:
        if self._reader is not None:
            self._reader.wake()

    def _broken(self, how: str) -> None:
        self.board.ledger.faults[how] += 1
        self.board.tell(how)
