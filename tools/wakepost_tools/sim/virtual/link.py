"""A simulated board's link to the simulated gateway."""

import errno

from wakepost_gateway.mqtt.packets import Message, Packet, Publish
from wakepost_tools.sim.device.board import Board
from wakepost_tools.sim.device.link import SimulatedLink
from wakepost_tools.sim.device.power import AWAKE
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES
from wakepost_tools.sim.observe.reports import DeviceReports
from wakepost_tools.sim.observe.tap import Tap
from wakepost_tools.sim.virtual.network import Endpoint, NetworkPath, TcpConnection
from wakepost_tools.sim.virtual.scheduler import Scheduler, Task
from wakepost_tools.sim.virtual.server import Server

# A connection that is drawn to break does so within this many bytes: in sleep mode, and in connected mode.
BREAKS_WITHIN_BYTES = 1000
CONNECTED_BREAKS_WITHIN_BYTES = 20_000


class VirtualLink(SimulatedLink):
    def __init__(self, board: Board, scheduler: Scheduler, gateway: Server) -> None:
        super().__init__(board)
        self._scheduler = scheduler
        self._gateway = gateway
        self._stays_connected = board.settings.mode == "connected"
        self.path = NetworkPath(scheduler, board.setup.link, board.settings.tls, board.fault_random)
        self._endpoint: Endpoint | None = None
        self._unread = b""
        self._reader: Task | None = None
        self._metered_bytes = 0
        self.last_received_at = -1.0  # From the gateway.
        self.reports = DeviceReports()

    async def join(self, timeout_ms: int) -> None:
        board = self.board
        await super().join(timeout_ms)
        join_ms = board.setup.link.join * (700 + 600 * board.fault_random.random())
        if join_ms > timeout_ms or board.draw_fault(board.faults.failed_join, "failed join"):
            await board.sleep_ms(timeout_ms)
            raise OSError(errno.ETIMEDOUT, "no network")
        await board.sleep_ms(join_ms)

    async def open(self, timeout_ms: int) -> None:
        board, gateway, path = self.board, self._gateway, self.path
        self.close()
        if gateway.core is not None:
            connect_ms = path.handshake() * 1000 + path.tls * board.setup.profile.tls_ms
        else:  # A running machine refuses after one round trip. One without power never answers.
            connect_ms = 2000 * path.delay_s if gateway.powered else timeout_ms
        await board.sleep_ms(min(connect_ms, timeout_ms))
        if connect_ms >= timeout_ms:
            raise OSError(errno.ETIMEDOUT, "the connection was not made in time")
        if gateway.core is None:
            raise OSError(errno.EIO, "the connection was refused")
        tcp = TcpConnection(path, Tap(self), self._on_break)
        probability = board.faults.broken_uplink if self._stays_connected else board.faults.broken_link
        if probability and board.fault_random.random() < probability:
            tcp.break_within(CONNECTED_BREAKS_WITHIN_BYTES if self._stays_connected else BREAKS_WITHIN_BYTES)
        gateway.accept(tcp.server, board.name)
        self._endpoint, self._unread = tcp.client, b""
        self._endpoint.on_data, self._endpoint.on_peer_close = self._on_data, self._wake_reader
        if self._stays_connected:  # The radio is in power-save mode between writes.
            board.meter.switch(AWAKE, self._scheduler.now)

    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None:
        board, path = self.board, self.path
        board.check_power()
        if self._endpoint is None or self._endpoint.closed:
            raise OSError(errno.EIO, "the connection was closed")
        self._endpoint.write(bytes(data))
        transmit_s, self._metered_bytes = (
            (path.bytes_up - self._metered_bytes) * path.seconds_per_byte,
            path.bytes_up,
        )
        board.meter.transmit_s += transmit_s
        if self._stays_connected:
            board.meter.radio_s += transmit_s + 2 * path.delay_s

    async def readinto(self, buffer: memoryview, timeout_ms: int) -> int:
        assert self._endpoint is not None
        if not self._unread and not self._endpoint.closed:
            self._reader = self._scheduler.running
            try:
                await self.board.sleep_ms(timeout_ms or 1)  # With 0, a polling loop would stop virtual time.
            finally:
                self._reader = None
        if not self._unread and self._endpoint.closed:
            raise OSError(errno.EIO, "the connection was closed")
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def close(self) -> None:
        if self._endpoint is not None:
            self._endpoint.close()
            self._endpoint = None

    def abort(self) -> None:
        if self._endpoint is not None:
            self._endpoint.close_silently()
            self._endpoint = None

    def packet(self, up: bool, packet: Packet) -> None:
        super().packet(up, packet)
        if up and isinstance(packet, Publish):
            self.reports.sent(packet.message.topic.rpartition("/")[2], packet.message)

    def accepted(self, up: bool, message: Message) -> None:
        if up:
            kind = message.topic.rpartition("/")[2]
            self.reports.accepted(kind, message.payload, self._scheduler.now)
            if kind in SEQUENCED_TYPES:
                self.board.device_ledger.acknowledged(message.payload)

    def _on_data(self, data: bytes) -> None:
        self._unread += data
        self.last_received_at = self._scheduler.now
        self._wake_reader()

    def _wake_reader(self) -> None:
        if self._reader is not None:
            self._reader.wake()

    def _on_break(self, how: str) -> None:
        self.board.ledger.faults[how] += 1
        self.board.log(how)
