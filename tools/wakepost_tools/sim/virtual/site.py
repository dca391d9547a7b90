"""Builds a simulated site of devices, gateway, uplink and cloud, and applies the scenario's events to it."""

from collections.abc import Callable, Iterable
from functools import partial

from wakepost_gateway.bridge.status import BridgeStatus
from wakepost_gateway.config.units import format_duration
from wakepost_gateway.fleet.updates.queues import MAX_QUEUED
from wakepost_gateway.store.accounts import Accounts, Device, digest
from wakepost_tools.sim.device.board import Board, Wake
from wakepost_tools.sim.device.updates import make_update
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES, UPLINK, Ledger
from wakepost_tools.sim.observe.trace import Trace, TraceSink
from wakepost_tools.sim.scenario import events
from wakepost_tools.sim.scenario.faults import draw_operator_events, log_uniform, seeded_random
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.swap import Swap
from wakepost_tools.sim.virtual.cloud import Cloud
from wakepost_tools.sim.virtual.disk import Disk, damage_card
from wakepost_tools.sim.virtual.greedy import GreedyPublisher
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.scheduler import Scheduler, Task
from wakepost_tools.sim.virtual.server import Server
from wakepost_tools.sim.virtual.uplink import Uplink

SECRET_BYTES = 11  # In hexadecimal, as long as a real one.
CLOCK_SYNC_S = (5, 600)  # How long after a boot NTP sets the clock, if the uplink is up.
UPDATE_RETRY_S = 60
MAX_LOST_COMMITS = 16  # The most unsynced commits that a power cut rolls back.


class Site:
    def __init__(self, plan: Plan, wake: Wake) -> None:
        self.plan = plan
        scenario = plan.scenario
        self.scheduler = scheduler = Scheduler()
        swap = Swap()
        self.ledger = Ledger(scheduler, swap, scenario.duration, _exactly_once(plan))
        self._random = random = seeded_random(scenario.seed, "site")
        self._trace: Trace | None = None
        self._gateway_faults = 0  # How many faults now keep the gateway from running.
        self.card_damages = 0
        self.destroyed_by_card: set[tuple[str, int]] = set()  # The device and `seq` of each message.

        accounts = Accounts()
        loses_power = any(
            isinstance(event, events.GatewayPowerCut) for event in plan.scripted_events + plan.random_events
        )
        self.gateway = Server(
            scheduler,
            plan.config,
            accounts,
            Disk(MAX_LOST_COMMITS if loses_power else 0),
            seeded_random(scenario.seed, "gateway"),
        )
        self.gateway.machine.clock_trusted = plan.config.clock != "untrusted"
        self.links: dict[str, VirtualLink] = {}
        self.cloud = Cloud(plan, scheduler, self.ledger, self.links, seeded_random(scenario.seed, "cloud"))
        self.uplink = Uplink(
            plan,
            scheduler,
            self.gateway,
            self.cloud.server,
            self.ledger,
            seeded_random(scenario.seed, UPLINK),
        )

        self._tasks = []
        for setup in plan.setups.values():
            for name in setup.group.names():
                secret = random.randbytes(SECRET_BYTES).hex()
                accounts.devices[name] = Device(digest(secret.encode()))
                board = Board(plan, setup, setup.settings(name, secret=secret), self.ledger, swap)
                link = self.links[name] = VirtualLink(board, scheduler, self.gateway)
                start_at = random.random() * setup.group.interval
                self._tasks.append(
                    Task(scheduler, board.run(wake, start_at, setup.profile.boot_ms, link.abort))
                )

        self._start_gateway()
        for is_random, listed in (False, plan.scripted_events), (True, plan.random_events):
            for event in listed:
                if event.at < scenario.duration:
                    scheduler.at(event.at, self._apply_when_busy if is_random else self._apply, event)
        for group in scenario.groups:
            self._tasks.append(Task(scheduler, self._run_operator(draw_operator_events(scenario, group))))

    def start_trace(self, subject: str, sink: TraceSink) -> None:
        self._trace = self.cloud.trace = self.uplink.trace = Trace(self.scheduler, subject, sink)
        if subject != UPLINK:
            self.links[subject].board.trace = self._trace

    def bridge_status(self) -> BridgeStatus | None:
        """Returns None while the gateway is down."""
        core = self.gateway.core
        if core is None or core.bridge is None:
            return None
        core.begin_turn()
        return core.bridge.status()

    def close(self) -> None:
        for task in self._tasks:
            task.close()
        self.gateway.disk.database.close()

    async def _run_operator(self, operator_events: Iterable[events.AnyEvent]) -> None:
        for event in operator_events:
            await self.scheduler.sleep(event.at - self.scheduler.now)
            self._apply(event)

    def _apply_when_busy(self, event: events.AnyEvent) -> None:
        """Applies a random event. A fault of the gateway or the cloud waits until that server is at work."""
        if isinstance(event, events.DeviceEvent):
            self._apply(event)
        else:
            at_cloud = isinstance(event, events.Outage | events.SessionLoss | events.UnpackCrash)
            (self.cloud.server if at_cloud else self.gateway).inject_when_busy(partial(self._apply, event))

    def _apply(self, event: events.AnyEvent) -> None:
        if not self.scheduler.faults_enabled:
            return
        match event:
            case events.Command():
                for name in self.plan.names_in(event):
                    self.cloud.send_command(name, event)
            case events.Configure():
                for name in self.plan.names_in(event):
                    self.cloud.send_config(name, event)
            case events.Update():
                self._record_fault(event, event.change)
                self._send_update(event, self.plan.names_in(event))
            case events.HeatWave():
                pass  # Each board applies this itself, as it does power cuts and failures.
            case events.PowerCut() | events.Failure() | events.Replacement() | events.FlashDamage():
                self._count_fault(event)
            case events.UnpackCrash() if self.cloud.unpack is None:
                pass
            case events.SessionLoss():
                self._record_fault(event, "with the retained messages" * event.retained)
                self.cloud.lose_session(event.retained)
            case _:
                self._record_fault(event, f"for {format_duration(event.duration)}")
                ends_at = min(self.scheduler.now + event.duration, self.ledger.ends_at)
                self.scheduler.at(ends_at, self._end_fault, event, self._begin_fault(event))

    def _send_update(self, event: events.Update, names: list[str]) -> None:
        """Tries again later for the devices that the gateway cannot take an update for yet."""
        later = names if self.gateway.core is None else []
        if self.gateway.core is not None:
            self.gateway.turn(self._offer_update, event, names, later)
        if later and self.scheduler.now + UPDATE_RETRY_S < self.ledger.ends_at:
            self.scheduler.at(self.scheduler.now + UPDATE_RETRY_S, self._send_update, event, later)

    def _offer_update(self, event: events.Update, names: list[str], later: list[str]) -> None:
        assert self.gateway.core is not None
        updates, built = self.gateway.core.fleet.updates, dict[bytes, tuple[bytes, bytes]]()
        for name in names:
            if (description := updates.description(name)) is None or len(updates.queued(name)) == MAX_QUEUED:
                later.append(name)
                continue
            if description not in built:
                random = seeded_random(self.plan.scenario.seed, f"update at {event.at}")
                built[description] = make_update(description, event.change, random)
            package, after = built[description]
            updates.offer(name, updates.add(package), after)

    def _begin_fault(self, event: events.TemporaryFault) -> Callable[[], object]:
        """Starts a fault, and returns the function that ends it."""
        gateway = self.gateway
        match event:
            case events.Outage():
                self.uplink.outages.append(event.silent)
                self.uplink.cut(event.silent)
                return partial(self.uplink.outages.remove, event.silent)
            case events.UnpackCrash() if self.cloud.unpack is not None:
                self.cloud.unpack.kill(event.lose_state)
                return self.cloud.unpack.restart
            case events.DiskFull():
                gateway.disk.full_faults += 1
                return self._free_disk
            case events.GreedyDevice():
                random = seeded_random(self.plan.scenario.seed, f"greedy at {event.at}")
                return GreedyPublisher(
                    event, self.plan, self.scheduler, self.ledger, gateway, self.cloud, self.links, random
                ).start()
            case events.ClockStep():
                gateway.machine.clock_error_s = -event.by if event.backwards else event.by
                return partial(setattr, gateway.machine, "clock_error_s", 0.0)
        self._gateway_faults += 1
        gateway.stop(power_cut=isinstance(event, events.GatewayPowerCut))
        if isinstance(event, events.CardDamage):
            random = seeded_random(self.plan.scenario.seed, f"card at {event.at}")
            if (destroyed := damage_card(gateway.disk, random)) is not None:
                self.card_damages += 1
                self.destroyed_by_card |= destroyed
        return self._restart_gateway

    def _end_fault(self, event: events.TemporaryFault, undo: Callable[[], object]) -> None:
        self._log(f"{events.kind_of(event)} ends")
        undo()

    def _free_disk(self) -> None:
        self.gateway.disk.full_faults -= 1

    def _restart_gateway(self) -> None:
        self._gateway_faults -= 1
        if self._gateway_faults:
            return
        if not self.gateway.powered and self.plan.config.clock == "auto":
            self.gateway.machine.clock_trusted = False
            self.scheduler.at(self.scheduler.now + log_uniform(self._random, *CLOCK_SYNC_S), self._sync_clock)
        self._start_gateway()

    def _sync_clock(self) -> None:
        if self.uplink.outages:
            self.scheduler.at(self.scheduler.now + CLOCK_SYNC_S[1], self._sync_clock)
        else:
            self.gateway.machine.clock_trusted = True
            self._log("the gateway's clock is set")

    def _start_gateway(self) -> None:
        core = self.gateway.start()
        assert core.bridge is not None
        core.services.events.listeners.append(
            lambda event: self._trace_gateway_event(event.client, event.text)
        )
        self.gateway.turn(core.bridge.reconnector.start, self.uplink.open)

    def _trace_gateway_event(self, client: str, text: str) -> None:
        if self._trace and (client == self._trace.subject or client not in self.links):
            self._trace.event("gateway", text)

    def _count_fault(self, event: events.Event) -> None:
        self.ledger.faults[events.kind_of(event).replace("-", " ")] += 1

    def _record_fault(self, event: events.Event, detail: str) -> None:
        self._count_fault(event)
        self._log(f"{events.kind_of(event)} {detail}")

    def _log(self, text: str) -> None:
        if self._trace:
            self._trace.event("site", text)


def _exactly_once(plan: Plan) -> frozenset[str]:
    """The types that use QoS 2 on every hop. Retained and packed types are left out: the bridge resends them if the
    cloud may lack them.
    """
    assert plan.config.bridge is not None
    hops = (
        plan.scenario.cloud.maximum_qos,
        plan.config.bridge.limits.maximum_qos,
        plan.config.limits.maximum_qos,
    )
    types = [
        plan.types[kind] for kind in SEQUENCED_TYPES if not (plan.types[kind].retain or plan.types[kind].pack)
    ]
    return frozenset(
        message_type.name
        for message_type in types
        if min(*hops, message_type.qos) == 2 and message_type.uplink_qos in (None, 2)
    )
