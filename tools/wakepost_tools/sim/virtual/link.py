"""A simulated board's link to the simulated gateway."""

import errno
import math
from typing import Final

from wakepost_gateway.mqtt.packets import Message
from wakepost_tools.sim.device.board import REPORTING_CODE_SHARE, Board
from wakepost_tools.sim.device.link import SimulatedLink
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES
from wakepost_tools.sim.observe.reports import DeviceReports
from wakepost_tools.sim.observe.tap import Tap
from wakepost_tools.sim.virtual.network import Endpoint, NetworkPath, TcpConnection
from wakepost_tools.sim.virtual.scheduler import Scheduler, Task
from wakepost_tools.sim.virtual.server import Server

# A connection that is drawn to break does so within this many bytes: in sleep mode, and in connected mode.
BREAKS_WITHIN_BYTES: Final = 1000
CONNECTED_BREAKS_WITHIN_BYTES: Final = 20_000
# What a modem draws by itself after a wake. The 4 s are the middle of a SIM7000's 1.8 to 6.9 s; the rest are guesses.
POWER_DOWN_S: Final = 4
BEFORE_PSM_S: Final = 12  # Until the network releases it, and then its active time.
IDLE_MODEM_MA: Final = 20


class VirtualLink(SimulatedLink):
    def __init__(self, board: Board, scheduler: Scheduler, gateway: Server) -> None:
        super().__init__(board)
        self._scheduler = scheduler
        self._gateway = gateway
        self._stays_connected = board.settings.mode == "connected"
        self.path = NetworkPath(
            scheduler,
            board.setup.link,
            board.settings.tls,
            board.fault_random,
            psk=board.setup.group.tls is True,
        )
        link, currents = board.setup.link, board.setup.profile.currents
        self._join_s, self._dhcp_s, self._leave_s = float(link.join), float(link.dhcp), float(link.leave)
        self._address_reuse_s = float(board.setup.group.address_reuse_s)
        self._tls_ms = float(board.setup.tls_ms)
        self._transmit_extra_ma = float(currents.transmit_ma - currents.radio_ma)
        self._endpoint: Endpoint | None = None
        self._unread = b""
        self._reader: Task | None = None
        self._metered_bytes = 0
        self.last_received_at = -1.0  # From the gateway.
        self.reports = DeviceReports()
        # What the firmware's link remembers in RTC memory: the access point or the registration, and the lease.
        self._network_known = False
        self._leased_at = -math.inf
        self._joined_at = 0.0
        self._awaits_connack = False
        self.joins = 0

    async def join(self, timeout_ms: int) -> None:
        board, now = self.board, self._scheduler.now
        await super().join(timeout_ms)
        board.meter.move_time("sleep", "import", board.import_ms / 1000 * REPORTING_CODE_SHARE)
        self.joins += 1
        self._joined_at = now
        join_s = self._join_s
        if not self._network_known:
            join_s += board.setup.link.search * (0.7 + 0.6 * board.fault_random.random())
        if not (self._network_known and now - self._leased_at < self._address_reuse_s):
            join_s += self._dhcp_s
            self._leased_at = now
        self._network_known = False
        if join_s * 1000 > timeout_ms or board.draw_fault(board.faults.failed_join, "failed join"):
            await board.sleep_ms(timeout_ms)
            raise OSError(errno.ETIMEDOUT, "no network")
        await board.sleep_ms(join_s * 1000)
        self._network_known = True

    async def leave(self) -> None:
        board = self.board
        link, answered = board.setup.link, self.last_received_at > self._joined_at
        board.meter.switch("leave", self._scheduler.now)
        # After DISCONNECT the firmware waits a round trip for the broker to close.
        await board.sleep_ms((self._leave_s + answered * 2 * self.path.delay_s) * 1000)
        if not answered:
            self._leased_at = -math.inf
        if link.cellular:
            self._network_known = answered and board.setup.group.uses_psm(link)
            board.meter.add_charge(
                "leave", BEFORE_PSM_S if self._network_known else POWER_DOWN_S, IDLE_MODEM_MA
            )
        await super().leave()

    async def open(self, timeout_ms: int) -> None:
        board, gateway, path = self.board, self._gateway, self.path
        self.close()
        board.meter.switch("connect", self._scheduler.now)
        if gateway.core is not None:
            connect_ms = path.handshake() * 1000 + self._tls_ms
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
        self._awaits_connack = True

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
        phase = "connect" if self._awaits_connack else "exchange"
        board.meter.add_charge(phase, transmit_s, self._transmit_extra_ma)
        if self._stays_connected and not self._awaits_connack:
            board.meter.move_time("idle", "exchange", transmit_s + 2 * path.delay_s)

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
        self._network_known = False
        if self._endpoint is not None:
            self._endpoint.close_silently()
            self._endpoint = None

    def published(self, up: bool, message: Message) -> None:
        if up:
            self.reports.sent(message.topic.rpartition("/")[2], message)

    def accepted(self, up: bool, message: Message) -> None:
        if up:
            kind = message.topic.rpartition("/")[2]
            self.reports.accepted(kind, message.payload, self._scheduler.now)
            if kind in SEQUENCED_TYPES:
                self.board.device_ledger.acknowledged(message.payload)

    def _on_data(self, data: bytes) -> None:
        self._unread += data
        if self._awaits_connack and self._endpoint is not None:
            self._awaits_connack = False
            self.board.meter.switch("idle" if self._stays_connected else "exchange", self._scheduler.now)
        self.last_received_at = self._scheduler.now
        self._wake_reader()

    def _wake_reader(self) -> None:
        if self._reader is not None:
            self._reader.wake()

    def _on_break(self, how: str) -> None:
        self.board.ledger.faults[how] += 1
        self.board.log(how)
