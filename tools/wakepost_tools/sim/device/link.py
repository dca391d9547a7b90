"""The base class of a simulated board's network link, in virtual time and in live mode."""

from abc import abstractmethod
from typing import Final

from wakepost_gateway.mqtt.packets import Message, Packet
from wakepost_tools.sim.device.board import Board
from wakepost_tools.sim.observe.tap import Observer

SIGNAL_SPREAD_DB: Final = 12


class SimulatedLink(Observer):
    """Implements the firmware's `Link`, and observes the tap on its connections. It attaches itself to `board`."""

    def __init__(self, board: Board) -> None:
        self.board = board
        board.link = self
        self.hint = self.radio_hint = b""
        self.uses_psk = False
        self._signal_dbm = board.setup.link.signal_dbm + board.sensor_random.randint(
            -SIGNAL_SPREAD_DB, SIGNAL_SPREAD_DB
        )

    async def join(self, timeout_ms: int) -> None:
        self.board.check_power()
        self.board.meter.switch("join", self.board.runtime.now)
        if program := self.board.program:
            if (network := program.working_network) is None or not program.finds_gateway:
                await self.board.sleep_ms(timeout_ms)
                raise OSError("wrong password" if network is None else "cannot find the gateway")
            self.radio_hint = bytes([network])

    async def leave(self) -> None:
        self.board.meter.switch("sample", self.board.runtime.now)

    async def network_time_ms(self, timeout_ms: int) -> int:
        """Returns the true time, without asking any NTP server."""
        return int((self.board.runtime.epoch + self.board.runtime.now) * 1000)

    def signal_dbm(self) -> int | None:
        return self._signal_dbm

    @abstractmethod
    async def open(self, timeout_ms: int) -> None: ...

    @abstractmethod
    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None: ...

    @abstractmethod
    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Ends the connection as a power cut does, without an orderly close."""

    def packet(self, up: bool, packet: Packet) -> None:
        if self.board.trace:
            self.board.trace.packet(self.board.name, up, packet)

    def published(self, up: bool, message: Message) -> None:
        pass

    def session_started(self) -> None:
        self.board.device_ledger.session_began_at = self.board.runtime.now

    def protocol_error(self, text: str) -> None:
        self.board.ledger.violation("protocol", self.board.name, text)
