"""The link from the gateway's bridge to the cloud."""

from random import Random

from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.mqtt.packets import Message, Packet
from wakepost_tools.sim.observe.ledger import UPLINK, Ledger
from wakepost_tools.sim.observe.tap import Tap
from wakepost_tools.sim.observe.trace import Trace
from wakepost_tools.sim.scenario.faults import LEVELS
from wakepost_tools.sim.scenario.links import link_profile
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.virtual.network import End, Line, Wire
from wakepost_tools.sim.virtual.scheduler import Scheduler
from wakepost_tools.sim.virtual.server import Server

BREAKS_WITHIN_BYTES = 100_000


class Uplink:
    """It is also the `Observer` of its tap."""

    def __init__(
        self, plan: Plan, scheduler: Scheduler, gateway: Server, cloud: Server, ledger: Ledger, random: Random
    ) -> None:
        assert plan.config.bridge is not None
        tls = plan.config.bridge.addresses[0].tls
        self.line = Line(scheduler, link_profile(plan.scenario.uplink), tls, random)
        self._scheduler = scheduler
        self._gateway = gateway
        self._cloud = cloud
        self._ledger = ledger
        self._odds = LEVELS[plan.scenario.faults].broken_uplink
        self._provable = plan.config.bridge.status
        self._wires: list[Wire] = []
        self.outages: list[bool] = []  # Whether each is silent.
        self.connections = 0
        self.trace: Trace | None = None

    def dial(self, connection: ClientConnection) -> End:
        scheduler, wire = self._scheduler, Wire(self.line, Tap(self), self._broken)
        self._gateway.attach(
            wire.client, connection.receive, lambda: connection.lost("the connection was closed")
        )
        if not self.outages:
            scheduler.at(scheduler.now + self.line.shake_hands(), self._connect, wire, connection)
        elif not any(self.outages):
            wire.reset()
        return wire.client

    def cut(self, silent: bool) -> None:
        for wire in self._wires:
            if not silent:
                wire.reset()
            wire.silence()
        self._wires.clear()

    def packet(self, up: bool, packet: Packet) -> None:
        if self.trace:
            self.trace.packet(UPLINK, up, packet)

    def accepted(self, up: bool, message: Message) -> None:
        pass  # What counts is what the cloud delivers.

    def fresh_session(self) -> None:
        self._ledger.uplink_session_began_at = self._scheduler.now

    def breach(self, text: str) -> None:
        self._ledger.violation("protocol", UPLINK, text)

    def _connect(self, wire: Wire, connection: ClientConnection) -> None:
        if self.outages or wire.client.closed:
            return
        if self.line.random.random() < self._odds:
            wire.doom(BREAKS_WITHIN_BYTES)
        self.connections += 1
        if (
            not self._provable
        ):  # With no status of its own, the bridge may have to take a kept session for lost.
            self.fresh_session()
        self._wires = [each for each in self._wires if not each.server.closed] + [wire]
        self._cloud.accept(wire.server, "the gateway")
        self._gateway.turn(connection.connected)

    def _broken(self, how: str) -> None:
        self._ledger.faults[f"up{how}"] += 1
        if self.trace:
            self.trace.event(UPLINK, how)
