"""The firmware on CPython, on a board that a test controls, against the gateway's real core in virtual time."""

import errno
import json
import math
import types
from random import Random

from host_tests.support.gateway.rig import SITE, Rig
from wakepost_gateway.config.types import BUILT_IN
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.properties import CORRELATION_DATA, RESPONSE_TOPIC, USER_PROPERTY
from wakepost_node.cycle import wake
from wakepost_node.settings import Settings
from wakepost_tools.sim.device.board import RTC_BYTES, YEAR_2000_MS
from wakepost_tools.sim.device.flash import Flash
from wakepost_tools.sim.device.power import PowerSupply


def settings(**values):
    """The contents of a `wakepost.json`."""
    kinds = {row.name: {"qos": row.qos, "retain": row.retain} for row in BUILT_IN}
    kinds.update(values.pop("types", {}))
    return {
        "version": 1,
        "site": SITE,
        "name": "d1",
        "host": "127.0.0.1",
        "tls": False,
        "types": kinds,
        **values,
    }


@types.coroutine
def _yield_to_test():
    yield


class LimitedFlash(Flash):
    """The simulator's flash with a capacity. The power can also fail between creating a file and filling it."""

    def __init__(self, check_power):
        # With no swap file, since it keeps all in memory.
        super().__init__(None, check_power, self._store_file)
        self.writes, self.capacity = 0, 10**9

    def _store_file(self, name, content):
        self.files.setdefault(name, b"")
        self._check_power()
        if sum(map(len, self.files.values())) - len(self.files[name]) + len(content) > self.capacity:
            raise OSError(errno.ENOSPC)
        self.files[name] = content
        self.writes += 1


class RecordedConnection:
    """One connection. `up` and `down` list its packets."""

    def __init__(self, link):
        self.up, self.down, self.writes, self.round_trips = [], [], 0, 0
        self.unread, self.closed, self.wrote_since_read = b"", False, False
        self._link, self._from_broker, self._from_device = link, Decoder(packets.V5), Decoder()
        link.rig.core.begin_turn()
        self.broker_side = link.rig.broker.new_connection(self, "127.0.0.1", True, "")

    def write(self, data):
        self._from_broker.feed(data)
        for packet in filter(None, map(self._link.to_device, iter(self._from_broker.next, None))):
            if self._link.hides_user_properties and isinstance(packet, packets.Connack):
                packet.properties = packet.properties.without(USER_PROPERTY)
            self.down.append(packet)
            self.unread += packet if isinstance(packet, bytes) else encode(packet)

    def close(self):
        self.closed = True

    def send(self, data):
        self.writes += 1
        self.wrote_since_read = True
        self._from_device.feed(data)
        sent = list(iter(self._from_device.next, None))
        self.up += sent
        if (passed := list(filter(None, map(self._link.to_broker, sent)))) and not self.closed:
            self._link.rig.core.begin_turn()
            self.broker_side.receive(b"".join(map(encode, passed)))
            self._link.rig.settle()

    def sent(self, kind):
        return [packet for packet in self.up if packet.kind == kind]


class Link:
    """`to_broker` and `to_device` see each packet, and return it, another, or None to lose it."""

    hint = b""
    uses_psk = False
    hides_user_properties = False  # Those of CONNACK, so that the gateway looks like any other broker.

    def __init__(self, node):
        self._node, self.rig = node, node.rig
        self.connections, self.joins, self.ntp_requests = [], [], 0
        self.heal()

    def heal(self):
        self.down = False
        self.to_broker = self.to_device = lambda packet: packet

    def lose(self, kind):
        self.to_broker = self.to_device = lambda packet: None if packet.kind == kind else packet

    async def join(self, timeout_ms):
        self.joins.append(self.rig.machine.uptime)
        if self.down:
            raise OSError("no access point")

    async def open(self, timeout_ms):
        self.connections.append(RecordedConnection(self))

    async def write(self, data, timeout_ms):
        self._node.check_power()
        self.connections[-1].send(bytes(data))

    async def readinto(self, buffer, timeout_ms):
        self._node.check_power()
        connection, machine = self.connections[-1], self.rig.machine
        connection.round_trips += connection.wrote_since_read
        connection.wrote_since_read = False
        deadline = machine.uptime + timeout_ms / 1000
        while not connection.unread:
            if connection.closed:
                raise OSError("closed")
            if machine.uptime >= deadline:
                return 0
            await _yield_to_test()
            self.rig.wait(min(1, deadline - machine.uptime) + 1e-6)
        count = min(len(buffer), len(connection.unread))
        buffer[:count], connection.unread = connection.unread[:count], connection.unread[count:]
        return count

    def close(self):
        if self.connections and not self.connections[-1].closed:
            self.connections[-1].closed = True
            self.rig.core.begin_turn()
            self.connections[-1].broker_side.lost()
            self.rig.settle()

    async def leave(self):
        pass

    async def network_time_ms(self, timeout_ms):
        self.ntp_requests += 1
        return int(self.rig.machine.unix * 1000)

    def signal_dbm(self):
        return -67


class Pins:
    def __init__(self):
        self.outputs, self.level, self.changes, self.battery_v = {}, 1, 0, 3.9

    def write(self, pin, level):
        self.outputs[pin] = level

    def watch(self, pin, pull):
        changes, self.changes = self.changes, 0
        return self.level, changes

    def read_uv(self, pin):
        return int(self.battery_v / 2 * 1e6)


class Node:
    """A firmware `Board` with one thermometer, and a subscriber that receives all that the device publishes.

    It uses the simulator's clock, flash and power supply. Its link has no delay, so that a test can count round
    trips.
    """

    on_trial = False

    def __init__(self, rig=None, seed=0, **values):
        self.rig = rig or Rig()
        self.settings = Settings(settings(**{"sensors": [{"driver": "thermometer"}], **values}))
        self.link, self.flash, self.pins = Link(self), LimitedFlash(self.check_power), Pins()
        self.temperature, self.drift = 21.0, 0.0
        self.modules = {"thermometer": types.SimpleNamespace(UNITS={"temperature": "°C"}, read=self._read)}
        self.events, self.messages = [], []
        self._supply = PowerSupply([])
        self.random = Random(seed).randrange
        self.power_cut()
        self.subscribe_to_all()

    # What a test does.

    def subscribe_to_all(self):
        self.subscriber = self.rig.connect(f"listener of {self.settings.name}")
        self.subscriber.subscribe("#", qos=2)

    def reset(self):
        self._wake, self._wake_at = None, self.rig.machine.uptime
        self.cut_power_after(math.inf)
        self.link.close()

    def power_cut(self):
        self.reset()
        self.memory, self._offset_s = b"", YEAR_2000_MS / 1000 - self.rig.machine.unix

    def wake(self, count=1):
        """Sleeps until the next wake, and runs it to its end. Returns the seconds of sleep that the firmware asks
        for.
        """
        for _ in range(count):
            self._sleep_until(self._wake_at)
            while not self._advance():
                pass
        return self._wake_at - self.rig.machine.uptime

    def run(self, seconds):
        end = self.rig.machine.uptime + seconds
        while (self.rig.machine.uptime if self._wake else self._wake_at) < end:
            self._sleep_until(self._wake_at)
            self._advance()
        self._sleep_until(end)

    def received(self, kind):
        """As `published`, but each `seq` is the board's own count, which starts at 1."""
        payloads = self.published(kind)
        for payload in payloads:
            if "seq" in payload:
                starts = [(after + offset, offset) for after, offset in self.logged("offset")]
                payload["seq"] -= max(each for each in starts if each[0] < payload["seq"])[1]
        return payloads

    def published(self, kind):
        """Every payload so far on one of the device's topics, or on a whole topic."""
        self.messages += self.subscriber.receive()
        topics = (kind, self.settings.prefix.decode() + kind)
        return [json.loads(each.message.payload) for each in self.messages if each.message.topic in topics]

    def logged(self, event):
        return [detail for name, detail in self.events if name == event]

    def send_to_device(self, kind, payload, correlation=None, response_topic=None):
        properties = [(CORRELATION_DATA, correlation), (RESPONSE_TOPIC, response_topic)]
        self.rig.connect("operator").publish(
            self.settings.prefix.decode() + kind,
            payload if isinstance(payload, bytes) else json.dumps(payload).encode(),
            qos=2,
            retain=kind == "config",
            properties=[each for each in properties if each[1]],
        )

    def cut_power_after(self, steps):
        """The firmware gets `PowerLost` after that many writes to flash or RTC memory, or uses of the network."""
        self._supply.steps_until_cut = steps + 1

    def check_power(self):
        self._supply.step(self.rig.machine.uptime)

    def _sleep_until(self, uptime):
        seconds = max(uptime - self.rig.machine.uptime, 0)
        self._offset_s += seconds * self.drift
        self.rig.wait(seconds)
        self.messages += self.subscriber.receive()

    def _advance(self):
        self._wake = self._wake or wake(self)
        try:
            self._wake.send(None)
        except StopIteration as stop:
            self._wake, self._wake_at = None, self.rig.machine.uptime + stop.value / 1000 / (1 + self.drift)
        return not self._wake

    async def _read(self, board, options):
        return {"temperature": self.temperature}

    # What the firmware sees.

    def build(self):
        return None

    def ticks_ms(self):
        return int(self.rig.machine.uptime * 1000)

    def startup_ticks(self):
        return 0, 0, 0

    def time_ms(self):
        return round((self.rig.machine.unix + self._offset_s) * 1000)

    def set_time_ms(self, unix_ms):
        self._offset_s = unix_ms / 1000 - self.rig.machine.unix

    def read_memory(self):
        return self.memory

    def write_memory(self, data):
        self.check_power()
        assert len(data) <= RTC_BYTES
        self.memory = data

    def unload_overlays(self):
        pass

    def load(self, name):
        return self.modules[name]

    def note(self, event, detail):
        self.events.append((event, detail))


def started(**values):
    """A `Node` that has had its first wake."""
    node = Node(**values)
    node.wake()
    return node


def offline_for(node, seconds):
    node.link.down = True
    node.run(seconds)
    node.link.heal()
