"""A whole site, wired together in virtual time, and what each event does to it."""

from collections.abc import Callable, Iterable
from functools import partial

from wakepost_gateway.bridge.status import BridgeStatus
from wakepost_gateway.config.units import format_duration
from wakepost_gateway.store.accounts import Accounts, Device, digest
from wakepost_tools.sim.device.board import Board, Wake
from wakepost_tools.sim.observe.ledger import NUMBERED, UPLINK, Ledger
from wakepost_tools.sim.observe.trace import Sink, Trace
from wakepost_tools.sim.scenario import events
from wakepost_tools.sim.scenario.faults import any_scale, dice, draw_orders
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.virtual.cloud import Cloud
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.scheduler import Scheduler, Task
from wakepost_tools.sim.virtual.server import Disk, Server
from wakepost_tools.sim.virtual.uplink import Uplink

SECRET_BYTES = 11  # In hexadecimal, as long as a real one.
FINDS_TIME_S = (5, 600)  # After a boot, if the uplink is there.


class Site:
    def __init__(self, plan: Plan, wake: Wake) -> None:
        self.plan = plan
        scenario = plan.scenario
        self.scheduler = scheduler = Scheduler()
        self.ledger = Ledger(scheduler, scenario.duration, _exactly_once(plan))
        self._random = random = dice(scenario.seed, "site")
        self._trace: Trace | None = None
        self._down = 0  # How many faults now keep the gateway from running.

        accounts = Accounts()
        fragile = any(isinstance(event, events.GatewayPowerCut) for event in plan.written + plan.drawn)
        self.gateway = Server(scheduler, plan.config, accounts, Disk(fragile), dice(scenario.seed, "gateway"))
        self.gateway.machine.knows_time = plan.config.clock != "untrusted"
        self.links: dict[str, VirtualLink] = {}
        self.cloud = Cloud(plan, scheduler, self.ledger, self.links, dice(scenario.seed, "cloud"))
        self.uplink = Uplink(
            plan, scheduler, self.gateway, self.cloud.server, self.ledger, dice(scenario.seed, UPLINK)
        )

        self._tasks = []
        for design in plan.designs.values():
            for name in design.group.names():
                secret = random.randbytes(SECRET_BYTES).hex()
                accounts.devices[name] = Device(digest(secret.encode()))
                board = Board(plan, design, design.settings(name, secret=secret), self.ledger)
                board.link = self.links[name] = VirtualLink(board, scheduler, self.gateway)
                self._tasks.append(Task(scheduler, board.run(wake, random.random() * design.group.interval)))

        self._start_gateway()
        for drawn, listed in (False, plan.written), (True, plan.drawn):
            for event in listed:
                if event.at < scenario.duration:
                    scheduler.at(event.at, self._ambush if drawn else self._strike, event)
        for group in scenario.groups:
            self._tasks.append(Task(scheduler, self._send(draw_orders(scenario, group))))

    def follow(self, subject: str, sink: Sink) -> None:
        self._trace = self.cloud.trace = self.uplink.trace = Trace(self.scheduler, subject, sink)
        if subject != UPLINK:
            self.links[subject].board.trace = self._trace

    def bridge_status(self) -> BridgeStatus | None:
        """None while the gateway is down."""
        core = self.gateway.core
        if core is None or core.bridge is None:
            return None
        core.begin_turn()
        return core.bridge.status()

    def close(self) -> None:
        for task in self._tasks:
            task.close()
        self.gateway.disk.database.close()

    async def _send(self, orders: Iterable[events.AnyEvent]) -> None:
        for order in orders:
            await self.scheduler.sleep(order.at - self.scheduler.now)
            self._strike(order)

    def _ambush(self, event: events.AnyEvent) -> None:
        if isinstance(event, events.DeviceEvent):
            self._strike(event)
        else:
            at_cloud = isinstance(event, events.Outage | events.SessionLoss)
            (self.cloud.server if at_cloud else self.gateway).ambush(partial(self._strike, event))

    def _strike(self, event: events.AnyEvent) -> None:
        if not self.scheduler.stormy:
            return
        match event:
            case events.Command():
                for name in self.plan.names_in(event):
                    self.cloud.command(name, event)
            case events.Configure():
                for name in self.plan.names_in(event):
                    self.cloud.configure(name, event)
            case events.HeatWave():
                pass  # Like a power cut or a failure, it is in each board's own diary.
            case events.PowerCut() | events.Failure():
                self.ledger.faults[events.kind_of(event).replace("-", " ")] += 1
            case events.SessionLoss():
                self._announce(event, "with the retained messages" * event.retained)
                self.cloud.forget(event.retained)
            case _:
                self._announce(event, f"for {format_duration(event.duration)}")
                ends_at = min(self.scheduler.now + event.duration, self.ledger.ends_at)
                self.scheduler.at(ends_at, self._mend, event, self._break(event))

    def _break(self, event: events.Spell) -> Callable[[], object]:
        """Returns what mends it."""
        gateway = self.gateway
        match event:
            case events.Outage():
                self.uplink.outages.append(event.silent)
                self.uplink.cut(event.silent)
                return partial(self.uplink.outages.remove, event.silent)
            case events.DiskFull():
                gateway.disk.full += 1
                return self._empty_disk
            case events.ClockStep():
                gateway.machine.clock_error_s = -event.by if event.backwards else event.by
                return partial(setattr, gateway.machine, "clock_error_s", 0.0)
        self._down += 1
        gateway.stop(power_cut=isinstance(event, events.GatewayPowerCut))
        return self._restart_gateway

    def _mend(self, event: events.Spell, mend: Callable[[], object]) -> None:
        self._tell(f"{events.kind_of(event)} ends")
        mend()

    def _empty_disk(self) -> None:
        self.gateway.disk.full -= 1

    def _restart_gateway(self) -> None:
        self._down -= 1
        if self._down:
            return
        if not self.gateway.powered and self.plan.config.clock == "auto":
            self.gateway.machine.knows_time = False
            self.scheduler.at(self.scheduler.now + any_scale(self._random, *FINDS_TIME_S), self._find_time)
        self._start_gateway()

    def _find_time(self) -> None:
        if self.uplink.outages:
            self.scheduler.at(self.scheduler.now + FINDS_TIME_S[1], self._find_time)
        else:
            self.gateway.machine.knows_time = True
            self._tell("the gateway finds the time")

    def _start_gateway(self) -> None:
        core = self.gateway.start()
        assert core.bridge is not None
        core.services.events.listeners.append(lambda event: self._report(event.client, event.text))
        self.gateway.turn(core.bridge.reconnector.start, self.uplink.dial)

    def _report(self, client: str, text: str) -> None:
        if self._trace and (client == self._trace.subject or client not in self.links):
            self._trace.event("gateway", text)

    def _announce(self, event: events.Event, detail: str) -> None:
        self.ledger.faults[events.kind_of(event).replace("-", " ")] += 1
        self._tell(f"{events.kind_of(event)} {detail}")

    def _tell(self, text: str) -> None:
        if self._trace:
            self._trace.event("site", text)


def _exactly_once(plan: Plan) -> frozenset[str]:
    """The types that go at QoS 2 on every hop. A retained one is sent again whenever the cloud may lack it."""
    assert plan.config.bridge is not None
    hops = (
        plan.scenario.cloud.maximum_qos,
        plan.config.bridge.limits.maximum_qos,
        plan.config.limits.maximum_qos,
    )
    rows = [plan.types[kind] for kind in NUMBERED if not plan.types[kind].retain]
    return frozenset(row.name for row in rows if min(*hops, row.qos) == 2 and row.uplink_qos in (None, 2))
