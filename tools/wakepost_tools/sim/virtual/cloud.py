"""The cloud: a second instance of the broker, a consumer of all that reaches it, and an operator who sends."""

import json
from dataclasses import dataclass
from random import Random

from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.config.schema import Config, Limits
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Connect, Message, Subscribe, Subscription
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, RESPONSE_TOPIC, Properties, decode_properties
from wakepost_gateway.store.accounts import Accounts
from wakepost_tools.sim.observe.ledger import NUMBERED, Ledger
from wakepost_tools.sim.observe.trace import Trace
from wakepost_tools.sim.scenario.events import Command, Configure
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.scheduler import Scheduler
from wakepost_tools.sim.virtual.server import Disk, Server

ANSWERS = "operator/answers"
OFFLINE = b'{"online":false}'


@dataclass(slots=True)
class Sent:
    at: float
    expires_at: float
    answered: bool = False


class Nowhere:
    def write(self, data: bytes) -> None:
        pass

    def close(self) -> None:
        pass


class Cloud:
    def __init__(
        self, plan: Plan, scheduler: Scheduler, ledger: Ledger, links: dict[str, VirtualLink], random: Random
    ) -> None:
        assert plan.config.bridge is not None
        self._plan = plan
        self._scheduler = scheduler
        self._ledger = ledger
        self._links = links
        self._remap = Remap(plan.config.bridge.remap)
        self._prefix = f"{plan.config.site}/"
        settings = plan.scenario.cloud
        limits = Limits(
            maximum_qos=settings.maximum_qos,
            receive_maximum=settings.receive_maximum,
            topic_alias_maximum=settings.topic_alias_maximum,
        )
        # Under a site of its own, it treats the gateway's topics as any broker would.
        config = Config(site="the simulated cloud", clock="untrusted", limits=limits)
        self.server = Server(scheduler, config, Accounts(), Disk(fragile=False), random)
        self.server.machine.knows_time = False
        self.commands: dict[bytes, Sent] = {}  # By correlation data.
        self.configs: dict[str, Configure] = {}  # The last for each device.
        self.offline_notices = 0
        self.trace: Trace | None = None
        self._packs: set[bytes] = set()
        self._start()

    def retained(self, device: str, kind: str) -> bytes | None:
        message = self._core.broker.retained.get(self._topic(device, kind))
        return None if message is None else message.payload

    def command(self, device: str, event: Command) -> None:
        """Every other one asks for its answer on a topic of the operator's."""
        now, correlation = self._scheduler.now, b"c%d" % len(self.commands)
        expiry_s = event.expiry or self._plan.types["command"].expiry or 0
        properties = Properties([(CORRELATION_DATA, correlation)])
        if len(self.commands) % 2:
            properties.add(RESPONSE_TOPIC, ANSWERS)
        self.commands[correlation] = Sent(now, now + expiry_s)
        payload = _compact({"command": event.command} | event.arguments)
        self._core.begin_turn()
        expires_at = self._core.services.clock.now + expiry_s
        self._publish(
            device,
            Message(self._topic(device, "command"), payload, 2, False, properties.encode(), expires_at),
        )

    def configure(self, device: str, event: Configure) -> None:
        self.configs[device] = event
        self._publish(device, Message(self._topic(device, "config"), _compact(event.config), 1, True))

    def forget(self, retained: bool) -> None:
        """Loses the gateway's session, or everything. The operator then publishes each config again."""
        self._ledger.uplink_session_began_at = self._scheduler.now  # No CONNACK may ever get to say so.
        if not retained:
            sessions = self._core.broker.sessions
            for session in [each for each in sessions.by_client.values() if each.durable]:
                self.server.turn(sessions.revoke, session)
            return
        self.server.stop(power_cut=False)
        self.server.disk = Disk(fragile=False)
        self._start()
        for device, event in self.configs.items():
            self.configure(device, event)

    def _start(self) -> None:
        self._core = self.server.start()
        self._core.broker.watch("#", self._receive)
        # The broker tells a publisher when nobody subscribes, and a watcher does not count.
        subscriber = self._core.broker.new_connection(Nowhere(), "the consumer", True)
        self.server.turn(
            subscriber.receive, encode(Connect("consumer")) + encode(Subscribe(1, [Subscription("#")]))
        )

    def _topic(self, device: str, kind: str) -> str:
        return self._remap.up(f"{self._prefix}{device}/{kind}")

    def _publish(self, device: str, message: Message) -> None:
        message.qos = min(message.qos, self._plan.scenario.cloud.maximum_qos)
        if self.trace and self.trace.subject == device:
            self.trace.event("cloud", f"publishes {message.topic} {message.payload.decode()}")
        self.server.turn(self._core.broker.publish, message)

    def _receive(self, message: Message) -> None:
        if not message.topic.endswith("/packs"):
            self._consume(message.topic, message.payload, message.properties)
        elif (pack := packs.decode(message.payload)).id not in self._packs:  # As `wakepost unpack` does.
            self._packs.add(pack.id)
            for entry in pack.entries:
                self._consume(entry.topic, entry.payload, entry.properties)

    def _consume(self, topic: str, payload: bytes, properties: bytes) -> None:
        device, _, kind = (self._remap.down(topic) or "").removeprefix(self._prefix).partition("/")
        if kind == "reply" or topic == ANSWERS:
            self._answered(properties)
        if (link := self._links.get(device)) is None or kind in ("command", "config"):
            return
        if self.trace and self.trace.subject == device:
            self.trace.event("cloud", f"receives {kind} {payload.decode(errors='replace')[:60]}")
        if kind in NUMBERED:
            link.board.book.arrived(kind, payload)
        elif self._scheduler.now < self._ledger.ends_at:
            self.offline_notices += payload == OFFLINE
            accepted, at = link.last_accepted.get(kind, (None, 0.0))
            if payload == accepted and kind != "reply" and at > link.last_arrived.get(kind, -1):
                link.last_arrived[kind] = at
                self._ledger.latency[kind].add(self._scheduler.now - at)

    def _answered(self, properties: bytes) -> None:
        sent = self.commands.get(decode_properties(properties).binary(CORRELATION_DATA) or b"")
        if sent is not None and not sent.answered:
            sent.answered = True
            self._ledger.latency["reply"].add(self._scheduler.now - sent.at)


def _compact(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), default=str).encode()
