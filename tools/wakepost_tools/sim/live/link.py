"""A simulated board's link over a real socket."""

import asyncio
import errno
import ssl
from asyncio.sslproto import SSLProtocol
from contextlib import suppress

from wakepost_gateway.mqtt.packets import Message, Packet, Publish
from wakepost_gateway.net.tls.openssl import ClientConnection, ClientContext, TlsError
from wakepost_tools.sim.device.board import Board
from wakepost_tools.sim.device.link import SimulatedLink
from wakepost_tools.sim.live.target import Target
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES
from wakepost_tools.sim.observe.tap import Tap

TLS_SHUTDOWN_TIMEOUT_S = 5
READ_BYTES = 4096
PSK_CONTEXT = ClientContext()

# asyncio gives each TLS connection a read buffer of 256 kB, which for a fleet would be gigabytes. One record is enough.
SSLProtocol.max_size = 17_000


class LiveLink(SimulatedLink):
    def __init__(self, board: Board, target: Target) -> None:
        super().__init__(board)
        self._target = target
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self.uses_psk = bool(board.settings.tls and board.settings.psk)  # Until the broker refuses it.
        self._psk_tls: ClientConnection | None = None  # asyncio's own TLS serves only certificates.
        self._unread = b""

    async def open(self, timeout_ms: int) -> None:
        self.close()
        self._unread = b""
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                if not (self.uses_psk and await self._connect_with_psk()):
                    await self._connect(self._target.tls)
                    self.uses_psk = False
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, "the connection was not made in time") from None
        self.opened()

    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None:
        assert self._streams
        self.sending(data := bytes(data))
        if self._psk_tls:
            self._psk_tls.write(data)
            data = self._psk_tls.take_output()
        self._streams[1].write(data)
        async with asyncio.timeout(timeout_ms / 1000):
            await self._streams[1].drain()

    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_ms / 1000):
                while not self._unread:
                    self._unread = await self._read()
                    if self._psk_tls:
                        self._psk_tls.feed(self._unread)
                        self._unread = self._psk_tls.read()
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        if data:
            self.received(data)
            buffer[: len(data)] = data
        return len(data)

    async def _connect(self, tls: ssl.SSLContext | None) -> asyncio.StreamWriter:
        _, host, port, _ = self._target.address
        self._streams = await asyncio.open_connection(
            host, port, ssl=tls, ssl_shutdown_timeout=TLS_SHUTDOWN_TIMEOUT_S if tls else None
        )
        return self._streams[1]

    async def _connect_with_psk(self) -> bool:
        """Returns False if the broker refuses the key."""
        settings, writer = self.board.settings, await self._connect(None)
        identity, key = settings.psk_identity or settings.name, bytes.fromhex(settings.psk or "")
        tls = ClientConnection(PSK_CONTEXT, identity, key)
        try:
            while not tls.handshake():
                writer.write(tls.take_output())
                tls.feed(await self._read())
        except (TlsError, ConnectionError):
            self.close()
            return False
        self._psk_tls = tls
        return True

    async def _read(self) -> bytes:
        assert self._streams
        if not (data := await self._streams[0].read(READ_BYTES)):
            raise OSError(errno.ECONNRESET, "the broker closed the connection")
        return data

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
            self._streams = self._psk_tls = None

    def abort(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
            self._streams = self._psk_tls = None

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
