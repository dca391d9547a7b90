"""The link from the gateway's bridge to the cloud."""

from random import Random
from typing import Final

from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.mqtt.packets import Message, Packet
from wakepost_tools.sim.observe.ledger import UPLINK, Ledger
from wakepost_tools.sim.observe.tap import Observer, Tap
from wakepost_tools.sim.observe.trace import Trace
from wakepost_tools.sim.scenario.faults import FAULT_LEVELS
from wakepost_tools.sim.scenario.links import link_profile
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.virtual.network import Endpoint, TcpConnection, UplinkPath
from wakepost_tools.sim.virtual.scheduler import Scheduler
from wakepost_tools.sim.virtual.server import Server

BREAKS_WITHIN_BYTES: Final = 100_000  # A connection that is drawn to break does so within this many bytes.


class UplinkTransport:
    """The bridge's end of a connection. It has one at a time, so all new bytes on the path are this one's."""

    def __init__(self, endpoint: Endpoint, path: UplinkPath) -> None:
        self._endpoint, self._path, self._earlier_bytes = endpoint, path, path.billed_bytes

    @property
    def billed_bytes(self) -> int:
        return self._path.billed_bytes - self._earlier_bytes

    def write(self, data: bytes) -> None:
        self._endpoint.write(data)

    def close(self) -> None:
        self._endpoint.close()


class Uplink(Observer):
    """Opens the bridge's connections to the cloud, and observes their taps."""

    def __init__(
        self, plan: Plan, scheduler: Scheduler, gateway: Server, cloud: Server, ledger: Ledger, random: Random
    ) -> None:
        assert plan.config.bridge is not None
        tls = plan.config.bridge.addresses[0].tls
        self.path = UplinkPath(scheduler, link_profile(plan.scenario.uplink), tls, random)
        self._scheduler = scheduler
        self._gateway = gateway
        self._cloud = cloud
        self._ledger = ledger
        self._break_probability = FAULT_LEVELS[plan.scenario.faults].broken_uplink
        self._has_status_topic = plan.config.bridge.status
        self._tcp_connections: list[TcpConnection] = []
        self.outages: list[bool] = []  # For each outage under way, whether it is silent.
        self.connections = 0
        self.trace: Trace | None = None

    def open(self, connection: ClientConnection) -> UplinkTransport:
        """The bridge calls this for each attempt to connect. During a silent outage the attempt gets no answer."""
        scheduler, tcp = self._scheduler, TcpConnection(self.path, Tap(self), self._on_break)
        self._gateway.attach(
            tcp.client, connection.receive, lambda: connection.lost("the connection was closed")
        )
        transport = UplinkTransport(tcp.client, self.path)
        if not self.outages:
            scheduler.at(scheduler.now + self.path.handshake(), self._connect, tcp, connection)
            return transport
        self.path.fail_to_connect(silent := any(self.outages))
        if not silent:
            tcp.reset()
        return transport

    def cut(self, silent: bool) -> None:
        """Breaks the open connections: by dropping their packets if `silent`, and otherwise by a reset."""
        for tcp in self._tcp_connections:
            if not silent:
                tcp.reset()
            tcp.silence()
        self._tcp_connections.clear()

    def packet(self, up: bool, packet: Packet) -> None:
        self.path.cloud_packets += not up
        if self.trace:
            self.trace.packet(UPLINK, up, packet)

    def published(self, up: bool, message: Message) -> None:
        # At QoS 0, no response carries the TCP acknowledgement.
        if up and not message.qos:
            self.path.bytes_down += self.path.HEADER_BYTES

    def accepted(self, up: bool, message: Message) -> None:
        pass  # A message counts as arrived only when the cloud delivers it.

    def session_started(self) -> None:
        self._ledger.uplink_session_began_at = self._scheduler.now

    def protocol_error(self, text: str) -> None:
        self._ledger.violation("protocol", UPLINK, text)

    def _connect(self, tcp: TcpConnection, connection: ClientConnection) -> None:
        if self.outages or tcp.client.closed:
            return
        if self.path.random.random() < self._break_probability:
            tcp.break_within(BREAKS_WITHIN_BYTES)
        self.connections += 1
        # Without its status topic, the bridge cannot always tell that its session survived, and may send again.
        if not self._has_status_topic:
            self.session_started()
        self._tcp_connections = [each for each in self._tcp_connections if not each.server.closed] + [tcp]
        self._cloud.accept(tcp.server, "the gateway")
        self._gateway.turn(connection.connected)

    def _on_break(self, how: str) -> None:
        self._ledger.faults[f"up{how}"] += 1
        if self.trace:
            self.trace.event(UPLINK, how)
