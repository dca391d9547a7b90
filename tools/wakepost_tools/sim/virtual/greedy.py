"""An extra device that publishes in a loop, and the check that it gets only its share of the gateway's bridge."""

from bisect import bisect_left
from collections.abc import Callable
from random import Random

from wakepost_gateway.core import Core
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_tools.sim.observe.ledger import UPLINK, Ledger
from wakepost_tools.sim.scenario.events import GreedyDevice
from wakepost_tools.sim.scenario.plan import Plan, is_reliable
from wakepost_tools.sim.virtual.cloud import Cloud
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.scheduler import Scheduler
from wakepost_tools.sim.virtual.server import Server

NAME = "greedy"  # The name of a group's device always ends in a number.
MIN_TICK_S = 1.0
TURN_BYTES = 16_000  # As `docs/reference/bridge.md` states.
TYPICAL_BYTES = 300  # Of another device's message. For each that goes up, the loop may send as many bytes.
ID_BYTES = 8  # Each payload starts with this many random bytes, by which its arrival is recognised.


class GreedyPublisher:
    """Runs one `GreedyDevice` event. It hands its messages straight to the broker, so no radio slows it down."""

    def __init__(
        self,
        event: GreedyDevice,
        plan: Plan,
        scheduler: Scheduler,
        ledger: Ledger,
        gateway: Server,
        cloud: Cloud,
        links: dict[str, VirtualLink],
        random: Random,
    ) -> None:
        assert plan.config.bridge is not None
        self._event = event
        self._scheduler = scheduler
        self._ledger = ledger
        self._gateway = gateway
        self._cloud = cloud
        self._links = links
        self._random = random
        self._topic = f"{plan.config.site}/{NAME}/{event.type}"
        self._spool_size = plan.config.bridge.spool_size
        message_type = plan.types[event.type]
        # Under other settings messages may vanish, or share a pack, so they cannot be counted from outside.
        self._checking = is_reliable(message_type)
        self._checking &= not (message_type.expiry or message_type.latest_only or message_type.pack)
        # What a fair gateway may put ahead of another device: two turns, and what is in flight or being retried.
        in_flight = plan.scenario.cloud.receive_maximum
        self._max_ahead = 2 * (TURN_BYTES / event.size + in_flight + 1)
        self._core: Core | None = None
        self._waiting: set[bytes] = set()  # What this run of the gateway has accepted and not delivered.
        self._arrivals: list[float] = []
        self._other_arrivals: list[float] = []
        self._due = 0.0
        self._running = False

    def start(self) -> Callable[[], None]:
        """Returns the function that ends the loop."""
        self._running = True
        self._cloud.listeners.append(self._on_arrival)
        self._tick()
        return self._stop

    def _stop(self) -> None:
        """The operator removes the device, and purges what it left."""
        self._running = False
        self._cloud.listeners.remove(self._on_arrival)
        if (core := self._gateway.core) is not None and core.bridge is not None:
            self._gateway.turn(core.bridge.purge, NAME)

    def _tick(self) -> None:
        if not self._running:
            return
        tick_s = max(MIN_TICK_S, 1 / self._event.rate)
        if (core := self._gateway.core) is not None:
            self._due += tick_s * self._event.rate
            self._gateway.turn(self._publish, core)
        self._scheduler.at(self._scheduler.now + tick_s, self._tick)

    def _publish(self, core: Core) -> None:
        if core is not self._core:  # A crash may have lost the latest, which were not yet committed.
            self._core, self._waiting = core, set()
        count, self._due = divmod(self._due + 1e-9, 1)
        for _ in range(int(count)):
            payload = self._random.randbytes(int(self._event.size))
            try:
                core.broker.publish(Message(self._topic, payload, 1))
            except Refusal:
                named = any(problem.device == NAME for problem in core.services.problems.current())
                if self._waiting_bytes() > self._spool_size / 4 and not named:
                    self._fail("it holds much of the spool and is refused, and no problem names it")
                return
            self._waiting.add(payload[:ID_BYTES])
        if self._waiting_bytes() > self._spool_size / 2:
            self._fail("it holds more than half of the spool")

    def _waiting_bytes(self) -> float:
        """At least this much of the spool is the device's, leaving out what is in flight."""
        return (len(self._waiting) - self._max_ahead) * self._event.size

    def _on_arrival(self, device: str, kind: str, payload: bytes) -> None:
        now = self._scheduler.now
        if device == NAME and payload[:ID_BYTES] in self._waiting:
            self._waiting.remove(payload[:ID_BYTES])
            self._arrivals.append(now)
        elif device in self._links and kind == self._event.type:
            self._other_arrivals.append(now)
            latest, accepted_at = self._links[device].reports.last_accepted(kind)
            ahead = len(self._arrivals) - bisect_left(self._arrivals, accepted_at)
            others = len(self._other_arrivals) - bisect_left(self._other_arrivals, accepted_at)
            if payload == latest and ahead > self._max_ahead + others * max(
                1, TYPICAL_BYTES / self._event.size
            ):
                self._fail(f"{ahead} of its messages went up while one {kind} from {device} waited")

    def _fail(self, text: str) -> None:
        if self._checking:
            self._checking = False
            self._ledger.violation("share", UPLINK, f"a device is in a loop, and {text}")
