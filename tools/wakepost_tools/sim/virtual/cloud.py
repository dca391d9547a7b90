"""The simulated cloud: a second instance of the broker, `unpack`, a consumer of all messages, and an operator."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Final

from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.config.schema import Config, Limits
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Connect, Message, Subscribe, Subscription
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, RESPONSE_TOPIC, Properties, decode_properties
from wakepost_gateway.store.accounts import Accounts
from wakepost_tools.sim.observe.ledger import SEQUENCED_TYPES, Ledger
from wakepost_tools.sim.observe.trace import Trace
from wakepost_tools.sim.scenario.events import Command, Configure
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.virtual.disk import Disk
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.scheduler import Scheduler
from wakepost_tools.sim.virtual.server import Server
from wakepost_tools.sim.virtual.unpack import VirtualUnpack

RESPONSE_TOPIC_NAME: Final = "operator/answers"
OFFLINE: Final = b'{"online":false}'


@dataclass(slots=True)
class SentCommand:
    device: str
    at: float
    expires_at: float
    answered: bool = False


class NullTransport:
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
        # With a different site, the broker applies no message types to the gateway's topics, like any other broker.
        config = Config(site="the simulated cloud", clock="untrusted", limits=limits)
        self.server = Server(scheduler, config, Accounts(), Disk(), random)
        self.server.machine.clock_trusted = False
        self.commands: dict[bytes, SentCommand] = {}  # By correlation data.
        self.configs: dict[str, Configure] = {}  # The last for each device.
        self.offline_notices = 0
        # Each gets the device, type and payload of every message.
        self.listeners: list[Callable[[str, str, bytes], None]] = []
        self._last_timed: dict[tuple[str, str], float] = {}  # By device and type, to time each message once.
        self.trace: Trace | None = None
        self._start()
        self.unpack: VirtualUnpack | None = None
        if any(each.pack for each in plan.types):
            accept = partial(self.server.accept, address="unpack")
            self.unpack = VirtualUnpack(scheduler, random, accept, [self._remap.up(plan.config.site)])

    def retained(self, device: str, kind: str) -> bytes | None:
        message = self._core.broker.retained.get(self._topic(device, kind))
        return None if message is None else message.payload

    def send_command(self, device: str, event: Command) -> None:
        """Publishes a command. Every second one has a Response Topic, so that both ways of answering are exercised."""
        now, correlation = self._scheduler.now, b"c%d" % len(self.commands)
        expiry_s = event.expiry or self._plan.types["command"].expiry or 0
        properties = Properties([(CORRELATION_DATA, correlation)])
        if len(self.commands) % 2:
            properties.add(RESPONSE_TOPIC, RESPONSE_TOPIC_NAME)
        self.commands[correlation] = SentCommand(device, now, now + expiry_s)
        payload = _compact_json({"command": event.command} | event.arguments)
        self._core.begin_turn()
        expires_at = self._core.services.clock.now + expiry_s
        self._publish(
            device,
            Message(self._topic(device, "command"), payload, 2, False, properties.encode(), expires_at),
        )

    def send_config(self, device: str, event: Configure) -> None:
        self.configs[device] = event
        self._publish(device, Message(self._topic(device, "config"), _compact_json(event.config), 1, True))

    def lose_session(self, retained: bool) -> None:
        """Drops the gateway's session. With `retained`, drops all state, and the operator publishes each config
        again.
        """
        self._ledger.uplink_session_began_at = self._scheduler.now  # The CONNACK that says so may be lost.
        if not retained:
            sessions = self._core.broker.sessions
            for session in [each for each in sessions.by_client.values() if each.durable]:
                self.server.turn(sessions.revoke, session)
            return
        self.server.stop(power_cut=False)
        self.server.disk = Disk()
        self._start()
        for device, event in self.configs.items():
            self.send_config(device, event)

    def _start(self) -> None:
        self._core = self.server.start()
        self._core.broker.watch("#", self._receive)
        # A watcher is not a subscriber. Without a real one, PUBACK would say "no matching subscribers".
        subscriber = self._core.broker.new_connection(NullTransport(), "the consumer", True)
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
        """Records the arrival of one message, which may have come out of a pack."""
        topic, payload = message.topic, message.payload
        device, _, kind = (self._remap.down(topic) or "").removeprefix(self._prefix).partition("/")
        for listener in self.listeners:
            listener(device, kind, payload)
        if kind == "reply" or topic == RESPONSE_TOPIC_NAME:
            self._answered(message.properties)
        if (link := self._links.get(device)) is None or kind in ("command", "config"):
            return
        if self.trace and self.trace.subject == device:
            self.trace.event("cloud", f"receives {kind} {payload.decode(errors='replace')[:60]}")
        if kind in SEQUENCED_TYPES:
            link.board.device_ledger.arrived(kind, payload)
        elif self._scheduler.now < self._ledger.ends_at:
            self.offline_notices += payload == OFFLINE
            accepted, at = link.reports.last_accepted(kind)
            if payload == accepted and kind != "reply" and at > self._last_timed.get((device, kind), -1):
                self._last_timed[device, kind] = at
                self._ledger.latency[kind].add(self._scheduler.now - at)

    def _answered(self, properties: bytes) -> None:
        sent = self.commands.get(decode_properties(properties).binary(CORRELATION_DATA) or b"")
        if sent is not None and not sent.answered:
            sent.answered = True
            self._ledger.latency["reply"].add(self._scheduler.now - sent.at)


def _compact_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), default=str).encode()
