"""What the links of virtual time and of live mode have in common, and the watch kept on a device's connections."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from wakepost_gateway.mqtt.packets import Message, Packet
from wakepost_tools.sim.device.power import AWAKE, RADIO

if TYPE_CHECKING:
    from wakepost_tools.sim.device.board import Board

SIGNAL_SPREAD_DB = 12


class Radio(ABC):
    """The firmware's `Link`, and the `Observer` of its tap."""

    def __init__(self, board: "Board") -> None:
        self.board = board
        self.hint = b""
        self._dbm = board.design.link.signal_dbm + board.chance.randint(-SIGNAL_SPREAD_DB, SIGNAL_SPREAD_DB)

    @abstractmethod
    async def boot(self) -> None:
        """Takes the time that passes before the firmware's first line."""

    async def join(self, timeout_ms: int) -> None:
        self.board.step()
        self.board.meter.switch(RADIO, self.board.world.now)

    async def leave(self) -> None:
        self.board.meter.switch(AWAKE, self.board.world.now)

    async def network_time_ms(self, timeout_ms: int) -> int:
        """No server is asked."""
        return int((self.board.world.epoch + self.board.world.now) * 1000)

    def signal_dbm(self) -> int | None:
        return self._dbm

    @abstractmethod
    async def open(self, timeout_ms: int) -> None: ...

    @abstractmethod
    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None: ...

    @abstractmethod
    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def drop(self) -> None:
        """The power has gone."""

    @abstractmethod
    def accepted(self, up: bool, message: Message) -> None: ...

    def packet(self, up: bool, packet: Packet) -> None:
        if self.board.trace:
            self.board.trace.packet(self.board.name, up, packet)

    def fresh_session(self) -> None:
        self.board.book.session_began_at = self.board.world.now

    def breach(self, text: str) -> None:
        self.board.ledger.violation("protocol", self.board.name, text)
