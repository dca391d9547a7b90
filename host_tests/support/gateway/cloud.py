"""A gateway and a cloud in virtual time, joined by a link that a test can slow, cut or tamper with.

The cloud is our own broker. `tamper` makes it behave like others.
"""

from collections import deque

from host_tests.support.gateway.rig import SITE, Rig, publish_packet
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.aliases import IncomingAliases
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import NEVER, Ack, Publish

URLS = 'urls = ["mqtt://127.0.0.1:1"]'
SLOW = 8000  # Bytes a second: 64 kbit/s.


def topic(kind, device="d1"):
    return f"{SITE}/{device}/{kind}"


def reading(number, device="d1"):
    return topic("telemetry", device), b'{"seq":%d,"temperature":%d.5}' % (number, number * 7919 % 997)


def backlog(count, devices=200):
    return [reading(number, f"d{number % devices}") for number in range(count)]


class World:
    """`bridge` holds keys of `[bridge]`, and may go on to further tables. `limits` holds the cloud's."""

    def __init__(self, bridge="", limits="", reachable=True, urls=URLS):
        self.reachable = reachable
        self.drops_packets = False
        self.delay_s = 0.01
        self.bytes_per_second = NEVER
        self.tamper = lambda line, packet, upward: True  # Whether the packet goes on.
        self.lines = []
        self.received = []  # By a subscriber in the cloud.
        self.now = 0.0
        self.new_cloud(limits)
        self.gateway = Rig(f"[bridge]\n{urls}\n{bridge}")
        self._start_bridge()

    @property
    def bridge(self):
        self.gateway.core.begin_turn()
        return self.gateway.core.bridge

    @property
    def status(self):
        return self.bridge.status()

    @property
    def line(self):
        return self.lines[-1]

    @property
    def bytes(self):
        return sum(line.bytes for line in self.lines)

    def of_type(self, name):
        return next(each for each in self.status.types if each.name == name)

    def payloads(self, kind):
        return [message.payload for message in self.received if message.topic.endswith(f"/{kind}")]

    def sent(self, kind=packets.PUBLISH):
        """What the bridge has sent, apart from its own status."""
        return [
            each for line in self.lines for each in line.sent if each.kind == kind and not is_status(each)
        ]

    def new_cloud(self, limits=""):
        """One that has forgotten everything."""
        self.cut()
        self.cloud = Rig(f"[limits]\n{limits}")
        self.cloud.config.site = "elsewhere"  # So that it gives our topics no special treatment.
        self.cloud.start()
        self.cloud.broker.watch("#", self.received.append)
        self.unpacker = self.cloud.connect("unpack")  # A watcher does not count as a subscriber.
        for topic_filter in f"{SITE}/packs", "far/packs":
            self.unpacker.subscribe(topic_filter, 0)

    def restart(self, bridge=None, down_s=0.0):
        """Cuts the gateway's power, and starts it again, perhaps with other settings."""
        self.cut()
        if bridge is not None:
            self.gateway.config = Rig(f"[bridge]\n{URLS}\n{bridge}").config
        self.gateway.cut_power(down_s)
        self._start_bridge()

    def cut(self):
        for line in self.lines:
            line.cut()

    def outage(self):
        self.reachable = False
        self.cut()
        self.run(0.1)

    def publish(self, messages, qos=1, **options):
        """Publishes pairs of topic and payload at the gateway, in one write, and returns the reason codes."""
        client = self.gateway.connect("devices")
        client.send(*[publish_packet(*each, qos, client.next_id(), **options) for each in messages])
        client.disconnect()
        return [ack.reason for ack in client.inbox if ack.kind in (packets.PUBACK, packets.PUBREC)]

    def fill(self, messages):
        for start in range(0, len(messages), 1000):
            assert set(self.publish(messages[start : start + 1000])) == {0}

    def refuse(self, reason, chosen):
        """From now on the cloud answers the messages for which `chosen` is true with that code."""

        def tamper(line, packet, upward):
            if not (upward and is_message(packet) and chosen(packet.message)):
                return True
            line.answer(Ack(packets.PUBLISH + packet.qos, packet.packet_id, reason, "says the test"))
            return False

        self.tamper = tamper

    def lose(self, kind, upward, times=1):
        """The link is cut just as the next packets of that kind and way are about to arrive."""
        left = iter(range(times))

        def tamper(line, packet, way):
            if (packet.kind, way) != (kind, upward) or is_status(packet) or next(left, None) is None:
                return True
            line.cut(gracefully=True)
            return False

        self.tamper = tamper

    def run(self, seconds, until=lambda: False):
        end = self.now + seconds
        while True:
            for line in self.lines[-3:]:
                line.deliver()
            self.gateway.settle()
            self.cloud.settle()
            if until() or self.now >= end:
                return
            rigs = self.gateway, self.cloud
            steps = [rig.core.deadline - rig.machine.uptime for rig in rigs]
            step = max(
                0.0, min(end - self.now, *steps, *[line.next_at - self.now for line in self.lines[-3:]])
            )
            self.now += step
            for rig in rigs:
                rig.machine.pass_time(step)

    def until(self, condition, within_s=600):
        """Returns the seconds that it took."""
        start = self.now
        self.run(within_s, condition)
        assert condition(), self.status
        return self.now - start

    def drain(self, within_s=600):
        self.reachable = True
        seconds = self.until(
            lambda: (status := self.status).state == "connected" and not status.waiting, within_s
        )
        self.run(20 * self.delay_s)
        return seconds

    def _start_bridge(self):
        self.bridge.reconnector.start(lambda call: Line(self, call))


class Line:
    """One connection. To the bridge it is the transport."""

    def __init__(self, world, call):
        self.world, self.client = world, call
        self.opened_at = world.now
        self.sent = []  # By the bridge.
        self.bytes = 0
        self.alive = world.reachable
        self._gateway = world.gateway.core
        self._up, self._down = deque(), deque()
        self._free_at = 0.0
        self._from_bridge, self.from_cloud = Decoder(), Decoder(packets.V5)
        self._aliases = IncomingAliases(65_535)
        self._connection = None
        self._arrive(self._down, self._open if self.alive else lambda: call.lost("connection refused"))
        world.lines.append(self)

    @property
    def next_at(self):
        return min([way[0][0] for way in (self._up, self._down) if way], default=NEVER)

    def write(self, data):
        self._from_bridge.feed(data)
        for packet in iter(self._from_bridge.next, None):
            self.from_cloud.version = self._from_bridge.version
            encoded = encode(packet, self._from_bridge.version)
            self.bytes += len(encoded)
            if packet.kind == packets.PUBLISH and packet.alias:
                self._aliases.resolve(packet)
            self.sent.append(packet)
            self._free_at = max(self._free_at, self.world.now) + len(encoded) / self.world.bytes_per_second
            self._arrive(self._up, lambda packet=packet: self._reach_cloud(packet), self._free_at)

    def close(self):
        self._arrive(self._up, self.cut, self._free_at)

    def answer(self, packet):
        """Sends the bridge a packet, as if from the cloud."""
        data = encode(packet, self._from_bridge.version)
        self.bytes += len(data)
        self._arrive(self._down, lambda: self.world.drops_packets or self.client.receive(data))

    def cut(self, gracefully=False):
        """What is on its way is lost, unless the cut is gentle."""
        if self.alive:
            self.alive = False
            self._up.clear()
            if not gracefully:
                self._down.clear()
            self._arrive(self._down, lambda: self.client.lost("the connection was closed"))
            if self._connection is not None:
                self._cloud.begin_turn()
                self._connection.lost()

    def deliver(self):
        for way in self._up, self._down:
            while way and way[0][0] <= self.world.now + 1e-9:
                self._gateway.begin_turn()
                way.popleft()[1]()

    def _arrive(self, way, action, leaves_at=0.0):
        way.append((max(self.world.now, leaves_at) + self.world.delay_s, action))

    def _open(self):
        self._cloud = self.world.cloud.core
        self._cloud.begin_turn()
        self._connection = self._cloud.broker.new_connection(CloudEnd(self), "127.0.0.1", True)
        self.client.connected()

    def _reach_cloud(self, packet):
        if self.alive and not self.world.drops_packets and self.world.tamper(self, packet, True):
            if packet.kind == packets.PUBLISH:  # One that was held back may have set its alias.
                assert packet.alias <= self.world.cloud.config.limits.topic_alias_maximum
                packet = unaliased(packet)
            self._cloud.begin_turn()
            self._connection.receive(encode(packet, self._from_bridge.version))


class CloudEnd:
    def __init__(self, line):
        self._line = line

    def write(self, data):
        line = self._line
        line.from_cloud.feed(data)
        for packet in iter(line.from_cloud.next, None):
            if line.alive and line.world.tamper(line, packet, False):
                line.answer(packet)

    def close(self):
        self._line.cut(gracefully=True)


def unaliased(publish):
    whole = Publish(publish.message, publish.qos, publish.retain, publish.packet_id)
    whole.duplicate, whole.expiry_s = publish.duplicate, publish.expiry_s
    return whole


def is_status(packet):
    return packet.kind == packets.PUBLISH and packet.message.topic == f"{SITE}/status"


def is_message(packet):
    return packet.kind == packets.PUBLISH and not is_status(packet)
