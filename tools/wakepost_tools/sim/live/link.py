"""A simulated board's link over a real socket."""

import asyncio
import errno
from asyncio.sslproto import SSLProtocol
from contextlib import suppress

from wakepost_gateway.mqtt.packets import Message, Packet, Publish
from wakepost_tools.sim.device.board import Board
from wakepost_tools.sim.device.link import SimulatedLink
from wakepost_tools.sim.live.target import Target
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES
from wakepost_tools.sim.observe.tap import Tap

TLS_SHUTDOWN_TIMEOUT_S = 5

# asyncio gives each TLS connection a read buffer of 256 kB, which for a fleet would be gigabytes. One record is enough.
SSLProtocol.max_size = 17_000


class LiveLink(SimulatedLink):
    def __init__(self, board: Board, target: Target) -> None:
        super().__init__(board)
        self._target = target
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def open(self, timeout_ms: int) -> None:
        self.close()
        address, tls = self._target.address, self._target.tls
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                self._streams = await asyncio.open_connection(
                    address.host,
                    address.port,
                    ssl=tls,
                    ssl_shutdown_timeout=TLS_SHUTDOWN_TIMEOUT_S if tls else None,
                )
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, "the connection was not made in time") from None
        self.opened()

    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None:
        assert self._streams
        self.sending(data := bytes(data))
        self._streams[1].write(data)
        async with asyncio.timeout(timeout_ms / 1000):
            await self._streams[1].drain()

    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int:
        assert self._streams
        data = None
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_ms / 1000):
                data = await self._streams[0].read(len(buffer))
        if data is None:
            return 0
        if not data:
            raise OSError(errno.ECONNRESET, "the broker closed the connection")
        self.received(data)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
            self._streams = None

    def abort(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
            self._streams = None

    # These three feed the tap. `guest.py` calls them too, for the traffic on its own socket.

    def opened(self) -> None:
        self._tap = Tap(self)

    def sending(self, data: bytes) -> None:
        self.board.check_power()
        self._tap.up(data)

    def received(self, data: bytes) -> None:
        self._tap.down(data)
        self.board.check_power()

    def packet(self, up: bool, packet: Packet) -> None:
        super().packet(up, packet)
        if isinstance(packet, Publish) and not packet.qos:  # QoS 0 has no acknowledgement to wait for.
            self.accepted(up, packet.message)

    def accepted(self, up: bool, message: Message) -> None:
        if up and (kind := message.topic.rpartition("/")[2]) in SEQUENCED_TYPES:
            self.board.device_ledger.arrived(kind, message.payload)
