"""The fuzz targets. Each target takes any bytes, and raises only if the gateway is at fault."""

from random import Random

from host_tests.support.gateway.codec import contents
from host_tests.support.gateway.rig import SITE, Rig, publish_packet, will_of
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, V311, Ack, Subscribe, Subscription, Unsubscribe
from wakepost_gateway.mqtt.properties import Properties
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.store.records import PENDING_DELETES, REFCOUNT

VERSIONS = [0, V311, V5]  # The decoder's initial version. With 0, it learns the version from CONNECT.
LIMITS = (
    '[limits]\nmaximum_session_expiry = "100s"\nqueue_messages = 8\nsubscriptions = 4\nreceive_maximum = 6'
)
TOPICS = ["t", "t/long", f"{SITE}/a/command", f"{SITE}/a/status", f"{SITE}/b/config"]
FILTERS = [
    *TOPICS,
    "#",
    "t/+",
    "$share/g/t",
    "$share/g/#",
    f"$share/g/{SITE}/a/command",
    "$SYS/broker/uptime",
]
SESSION_KEY_PREFIXES = [
    "session/",
    "subscription/",
    "inbound/",
    "queue/",
    "page/",
    "segment/",
    REFCOUNT.prefix,
    PENDING_DELETES.prefix,
]


def decode(version, reads):
    """Returns the decoder's version, the packets, and whether it then met an error."""
    decoder, found = Decoder(version), []
    try:
        for data in reads:
            decoder.feed(data)
            while packet := decoder.next():
                found.append(packet)
    except ProtocolError:
        return decoder.version, found, True
    return decoder.version, found, False


def decoder(data):
    """The first byte picks the version, and where to split the stream that follows."""
    choice, stream = int.from_bytes(data[:1]), data[1:]
    initial_version, cut = VERSIONS[choice % 3], choice // 3
    version, found, failed = decode(initial_version, [stream])
    assert contents(decode(initial_version, [stream[:cut], stream[cut:]])[1:]) == contents([found, failed])
    # Whatever the decoder accepts can be encoded, and another round trip gives the same bytes.
    written = [encode(packet, version) for packet in found]
    assert [encode(packet, version) for packet in decode(initial_version, written)[1]] == written


def broker(data):
    """The bytes choose what three clients, the clock and the disk do, until they run out."""
    scenario = Scenario(data)
    while scenario.at < len(data):
        scenario.pick(ACTIONS)(scenario, scenario.pick("abc"))
    scenario.finish()


class Scenario:
    """A gateway and its clients. Each choice that an action makes consumes one byte of the fuzzer's input."""

    def __init__(self, data):
        self.data, self.at = data, 0
        self.rig = Rig(LIMITS)
        self.clients = {}

    def take(self, count):
        self.at += count
        return self.data[self.at - count : self.at]

    def pick(self, choices):
        return choices[int.from_bytes(self.take(1)) % len(choices)]

    def pick_bool(self):
        return self.pick([False, True])

    def client(self, name):
        if name not in self.clients or self.clients[name].closed:
            self.connect(name)
        return self.clients[name]

    def connect(self, name):
        limits = [(props.RECEIVE_MAXIMUM, 1), (props.MAXIMUM_PACKET_SIZE, 60), (props.TOPIC_ALIAS_MAXIMUM, 1)]
        will = will_of(self.pick(TOPICS), qos=self.pick([0, 1, 2]), delay_s=self.pick([0, 5]))
        self.clients[name] = self.rig.connect(
            name,
            self.pick([V5, V5, V311]),
            self.pick([50, 0, 3]),
            [limit for limit in limits if self.pick_bool()],
            clean_start=self.pick([False, False, True]),
            keep_alive_s=self.pick([0, 4]),
            will=self.pick([None, will]),
        )

    def publish(self, name):
        topic, payload, qos = self.pick(TOPICS), self.pick([b"x", b"", bytes(80)]), self.pick([1, 2, 0])
        properties = self.pick([[], [(props.RESPONSE_TOPIC, "t")]])
        packet = publish_packet(topic, payload, qos, self.pick([1, 2, 3]), self.pick_bool(), properties)
        packet.expiry_s = self.pick([packets.NO_EXPIRY, 0, 3])
        self.client(name).send(packet)

    def subscribe(self, name):
        options = (
            self.pick([2, 1, 0]),
            self.pick([False] * 3 + [True]),
            self.pick_bool(),
            self.pick([0, 1, 2]),
        )
        self.client(name).send(Subscribe(1, [Subscription(self.pick(FILTERS), *options)]))

    def unsubscribe(self, name):
        self.client(name).send(Unsubscribe(1, [self.pick(FILTERS)]))

    def acknowledge(self, name):
        kind = self.pick([packets.PUBACK, packets.PUBREC, packets.PUBREL, packets.PUBCOMP])
        self.client(name).send(Ack(kind, self.pick([1, 2, 3, 4]), self.pick([0, 0, 0x80])))

    def receive(self, name):
        self.client(name).receive()

    def send_raw_bytes(self, name):
        first, body = self.take(1), self.take(self.pick(range(40)))
        client = self.rig.open() if first == b"\x10" else self.client(name)
        client.send(first + bytes([len(body)]) + body)

    def disconnect(self, name):
        client = self.client(name)
        client.drop() if self.pick_bool() else client.disconnect(self.pick([0, 4]), self.pick([None, 0, 9]))

    def stall(self, name):
        client = self.client(name)
        client.stop_reading() if self.pick_bool() else client.resume_reading()

    def wait(self, _):
        self.rig.wait(self.pick([0.1, 2, 6, 60]))

    def change_disk(self, _):
        self.rig.disk = self.pick(["ok", "stalled", "full"])

    def restart(self, _):
        self.rig.machine.clock_trusted = self.pick_bool()
        self.pick([self.rig.crash, self.rig.cut_power])(self.pick([0, 4]))
        self.clients.clear()

    def finish(self):
        """No socket is left hanging, the disk can be loaded, and expired sessions leave nothing on it."""
        self.rig.disk = "ok"
        self.rig.wait(2)
        assert all(client.closed == client.connection.channel.closed for client in self.clients.values())
        self.rig.crash()
        self.rig.wait(102)
        assert [key for prefix in SESSION_KEY_PREFIXES for key, _ in self.rig.database.scan(prefix)] == []


ACTIONS = [
    *[Scenario.publish, Scenario.subscribe, Scenario.receive] * 3,
    Scenario.connect,
    Scenario.unsubscribe,
    Scenario.acknowledge,
    Scenario.send_raw_bytes,
    Scenario.disconnect,
    Scenario.stall,
    Scenario.wait,
    Scenario.change_disk,
    Scenario.restart,
]


def well_formed_streams():
    """Seed inputs for the decoder. Without them the fuzzer spends its time guessing the protocol's name."""
    text, pair = (props.CONTENT_TYPE, "c"), (props.USER_PROPERTY, ("k", "v"))
    message_properties = [
        text,
        pair,
        (props.PAYLOAD_FORMAT, 1),
        (props.RESPONSE_TOPIC, "r"),
        (props.CORRELATION_DATA, b"d"),
    ]
    limits = Properties([(props.SESSION_EXPIRY, 9), (props.RECEIVE_MAXIMUM, 9), pair])
    will = will_of("w", properties=message_properties, delay_s=9, expiry_s=9)
    for packet in [
        packets.Connect("c", True, 9, limits, will, "u", b"p"),
        packets.Connack(0, True, limits),
        publish_packet("t", properties=message_properties, alias=1, expiry_s=9),
        Ack(packets.PUBREC, 1, 0x80, "why"),
        Subscribe(1, [Subscription("t/#", 1, identifier=9)]),
        Unsubscribe(1, ["t"]),
        packets.Suback(packets.SUBACK, 1, [0], "why"),
        packets.Disconnect(4, Properties([pair])),
    ]:
        for version in (V311, V5):
            initial_version = 0 if packet.kind == packets.CONNECT else version
            yield bytes([VERSIONS.index(initial_version)]) + encode(packet, version)


# Each target, with its seed inputs.
TARGETS = {
    "decoder": (decoder, list(well_formed_streams())),
    "broker": (broker, [Random(seed).randbytes(300) for seed in range(100)]),
}
