"""A gateway and a cloud in virtual time, joined by a link that a test can slow, cut or tamper with.

The cloud is our own broker. `tamper` makes it behave like others.
"""

from functools import partial
from random import Random
from types import SimpleNamespace

from host_tests.support.gateway.rig import EPOCH, SITE, Machine, Rig, publish_packet
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.aliases import IncomingAliases
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import NEVER, Ack, Publish
from wakepost_tools.sim.virtual.network import endpoint_pair, ignore
from wakepost_tools.sim.virtual.scheduler import Scheduler
from wakepost_tools.sim.virtual.unpack import VirtualUnpack

URLS = 'urls = ["mqtt://127.0.0.1:1"]'
PACKED = "[types.telemetry]\npack = true"
SLOW = 8000  # Bytes a second: 64 kbit/s.


def topic(kind, device="d1"):
    return f"{SITE}/{device}/{kind}"


def reading(number, device="d1"):
    return topic("telemetry", device), b'{"seq":%d,"temperature":%d.5}' % (number, number * 7919 % 997)


def backlog(count, devices=200):
    return [reading(number, f"d{number % devices}") for number in range(count)]


def unpacked(world):
    return [(each.topic, each.payload) for each in world.received if each.topic.endswith("/telemetry")]


class World:
    """A gateway, a cloud and the network between them.

    `bridge` is TOML for the gateway's `[bridge]` table, and may go on to further tables. `limits` is TOML for the
    cloud's `[limits]`. Pass `cloud` to use the cloud of another world.
    """

    def __init__(self, bridge="", limits="", reachable=True, urls=URLS, cloud=None):
        self.reachable = reachable
        self.drops_packets = False
        self.delay_s = 0.01
        self.exchange_bytes = 0  # What the carrier bills for each write, beyond its MQTT packets.
        self.bytes_per_second = NEVER
        self.tamper = lambda connection, packet, upward: True  # Returns whether to pass the packet on.
        self.connections = []  # Every `UplinkConnection` so far.
        self.received = []  # By a subscriber in the cloud.
        self.scheduler = cloud.machine.scheduler if cloud else Scheduler(EPOCH)
        self.cloud = cloud
        self.unpack = None  # The real one, which runs once a type is packed.
        self._unpack_endpoints = []
        if cloud is None:
            self.new_cloud(limits)
        self.gateway = Rig(f"[bridge]\n{urls}\n{bridge}", machine=Machine(self.scheduler))
        self._start_bridge()

    @property
    def now(self):
        return self.scheduler.now

    @property
    def bridge(self):
        self.gateway.core.begin_turn()
        return self.gateway.core.bridge

    @property
    def status(self):
        return self.bridge.status()

    @property
    def refused(self):
        store = self.bridge.refused
        return list(filter(None, map(store.describe, store.numbers)))

    @property
    def connection(self):
        return self.connections[-1]

    @property
    def bytes(self):
        return sum(connection.bytes for connection in self.connections)

    def of_type(self, name):
        return next(each for each in self.status.types if each.name == name)

    def payloads(self, kind):
        return [message.payload for message in self.received if message.topic.endswith(f"/{kind}")]

    def sent(self, kind=packets.PUBLISH):
        """What the bridge has sent, apart from its own status."""
        return [
            each
            for connection in self.connections
            for each in connection.sent
            if each.kind == kind and not is_status(each)
        ]

    def new_cloud(self, limits=""):
        """Replaces the cloud with one that has no sessions and no retained messages."""
        self.cut()
        for endpoint in self._unpack_endpoints:
            endpoint.close()
        self.cloud = Rig(f"[limits]\n{limits}", machine=Machine(self.scheduler))
        self.cloud.config.site = "elsewhere"  # So that it gives our topics no special treatment.
        self.cloud.start()
        self.cloud.broker.watch("#", self.received.append)

    def start_unpack(self, *sites, group=None):
        random = Random(len(self._unpack_endpoints))
        return VirtualUnpack(self.scheduler, random, self._accept_unpack, sites, group)

    def restart(self, bridge=None, down_s=0.0):
        """Cuts the gateway's power, and starts it again, perhaps with other settings."""
        self.cut()
        if bridge is not None:
            self.gateway.config = Rig(f"[bridge]\n{URLS}\n{bridge}").config
        self.gateway.cut_power(down_s)
        self._start_bridge()

    def cut(self):
        for connection in self.connections:
            connection.cut()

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
        """Publishes any number of messages at the gateway, all of which it must accept."""
        for start in range(0, len(messages), 1000):
            assert set(self.publish(messages[start : start + 1000])) == {0}

    def refuse(self, reason, is_refused):
        """From now on the cloud answers with `reason` each message for which `is_refused` is true."""

        def tamper(connection, packet, upward):
            if not (upward and is_message(packet) and is_refused(packet.message)):
                return True
            connection.answer(Ack(packets.PUBLISH + packet.qos, packet.packet_id, reason, "says the test"))
            return False

        self.tamper = tamper

    def lose(self, kind, upward, times=1):
        """Cuts the link just before the next packet of that kind and direction arrives, `times` times."""
        left = iter(range(times))

        def tamper(connection, packet, is_upward):
            if (packet.kind, is_upward) != (kind, upward) or is_status(packet) or next(left, None) is None:
                return True
            connection.cut(gracefully=True)
            return False

        self.tamper = tamper

    def run(self, seconds, until=lambda: False):
        """Lets that much time pass, or less if `until` becomes true."""
        end = self.now + seconds
        while True:
            self.gateway.settle()
            self.cloud.settle()
            if until() or self.now >= end:
                return
            self.scheduler.run(
                min(end, self.scheduler.next_at, self.gateway.next_turn_at, self.cloud.next_turn_at)
            )

    def until(self, condition, within_s=600):
        """Runs until the condition holds, and returns the seconds that it took."""
        start = self.now
        self.run(within_s, condition)
        assert condition(), self.status
        return self.now - start

    def drain(self, within_s=600):
        """Makes the cloud reachable, runs until the spool is empty, and returns the seconds that it took."""
        self.reachable = True
        seconds = self.until(
            lambda: (status := self.status).state == "connected" and not status.waiting, within_s
        )
        self.run(20 * self.delay_s)
        return seconds

    def transmit(self, size, up, starts_write):
        """The simulator's `PathModel`, with no headers, jitter or loss. Only the upward rate is limited."""
        return size / self.bytes_per_second if up else 0.0, self.delay_s

    def _accept_unpack(self, endpoint):
        def turn(action, *arguments):
            self.cloud.core.begin_turn()
            return action(*arguments)

        connection = turn(self.cloud.broker.new_connection, endpoint, "unpack", True)
        endpoint.on_data, endpoint.on_peer_close = (
            partial(turn, connection.receive),
            partial(turn, connection.lost),
        )
        self._unpack_endpoints.append(endpoint)

    def _start_bridge(self):
        if self.unpack is None and any(each.pack for each in self.gateway.config.types.values()):
            self.unpack = self.start_unpack(SITE, "far")
        self.bridge.reconnector.start(lambda client: UplinkConnection(self, client))


class UplinkConnection:
    """One connection of the bridge, on the simulator's network. It is the transport of `client`.

    At its far end a proxy decodes the packets of both directions, and passes on those that `world.tamper` allows.
    """

    def __init__(self, world, client):
        self.world, self.client = world, client
        self.opened_at = world.now
        self.sent = []  # The packets that the bridge has written.
        self.bytes = 0  # Of MQTT packets, in both directions.
        self._write_count = 0
        self.alive = world.reachable
        self._gateway_core = world.gateway.core
        self._cloud_core = self._broker_side = None
        self._written, self._arrived, self._from_cloud = PacketReader(), PacketReader(), Decoder(packets.V5)
        self._near, self._far = endpoint_pair(world)
        self._near.on_data, self._far.on_data = self._reach_bridge, self._reach_cloud
        self._near.on_peer_close, self._far.on_peer_close = self._tell_bridge_closed, self.cut
        self._close_cause = "the connection was closed" if self.alive else "connection refused"
        if self.alive:
            world.scheduler.at(world.now + world.delay_s, self._open)
        else:
            self._far.close()
        world.connections.append(self)

    @property
    def billed_bytes(self):
        """Each write is taken to be one exchange with the cloud, which costs its headers."""
        return self.bytes + self._write_count * self.world.exchange_bytes

    def write(self, data):
        self.bytes += len(data)
        self._write_count += 1
        for packet, encoded in self._written.read(data):
            self.sent.append(packet)
            self._near.write(encoded)  # One at a time, so that each arrives as soon as the rate allows.

    def close(self):
        self._near.close()

    def answer(self, packet):
        """Sends the bridge a packet, as if from the cloud."""
        data = encode(packet, self._written.version)
        self.bytes += len(data)
        self._far.write(data)

    def cut(self, gracefully=False):
        """Closes the connection and loses the data in flight. If graceful, what the cloud has sent still arrives."""
        if self.alive:
            self.alive = False
            if not gracefully:
                self._near.on_data = ignore
            self._far.close()
            if self._broker_side is not None:
                self._cloud_core.begin_turn()
                self._broker_side.lost()

    def _open(self):
        if self.alive:
            self._cloud_core = self.world.cloud.core
            self._cloud_core.begin_turn()
            transport = SimpleNamespace(write=self._leave_cloud, close=lambda: self.cut(gracefully=True))
            self._broker_side = self._cloud_core.broker.new_connection(transport, "127.0.0.1", True)
            self._gateway_core.begin_turn()
            self.client.connected()

    def _reach_cloud(self, data):
        world = self.world
        for packet, _ in self._arrived.read(data):
            if self.alive and not world.drops_packets and world.tamper(self, packet, True):
                if packet.kind == packets.PUBLISH:  # The packet that set its alias may have been dropped.
                    assert packet.alias <= world.cloud.config.limits.topic_alias_maximum
                    packet = unaliased(packet)
                self._cloud_core.begin_turn()
                self._broker_side.receive(encode(packet, self._arrived.version))

    def _leave_cloud(self, data):
        self._from_cloud.version = self._written.version
        self._from_cloud.feed(data)
        for packet in iter(self._from_cloud.next, None):
            if self.alive and self.world.tamper(self, packet, False):
                self.answer(packet)

    def _reach_bridge(self, data):
        if not self.world.drops_packets:
            self._gateway_core.begin_turn()
            self.client.receive(data)

    def _tell_bridge_closed(self):
        self._gateway_core.begin_turn()
        self.client.lost(self._close_cause)


class PacketReader:
    """Decodes what a client sends, and resolves its topic aliases."""

    def __init__(self):
        self._decoder, self._aliases = Decoder(), IncomingAliases(65_535)

    @property
    def version(self):
        return self._decoder.version

    def read(self, data):
        """Yields each complete packet, with its bytes."""
        self._decoder.feed(data)
        for packet in iter(self._decoder.next, None):
            encoded = encode(packet, self.version)
            if packet.kind == packets.PUBLISH and packet.alias:
                self._aliases.resolve(packet)
            yield packet, encoded


def unaliased(publish):
    whole = Publish(publish.message, publish.qos, publish.retain, publish.packet_id)
    whole.duplicate, whole.expiry_s = publish.duplicate, publish.expiry_s
    return whole


def is_status(packet):
    return packet.kind == packets.PUBLISH and packet.message.topic == f"{SITE}/status"


def is_message(packet):
    return packet.kind == packets.PUBLISH and not is_status(packet)
