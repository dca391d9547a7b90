"""MQTT clients and a cloud broker on bare sockets, which show the tests every packet."""

import socket

from host_tests.formats.released import DATABASE_PASSWORD
from host_tests.support.gateway.raw_client import RawClient, connect_packet
from host_tests.support.gateway.rig import publish_packet
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Ack, Connack, Packet, Subscribe, Subscription

PROPERTIES = [(props.CONTENT_TYPE, "text/plain"), (props.USER_PROPERTY, ("unit", "°C"))]


def properties_of(publish):
    return props.decode_properties(publish.message.properties).items


class Client(RawClient):
    """Resumes the stored session of `client_id`, if there is one."""

    def __init__(self, gateway, client_id, username=None):
        super().__init__(gateway.login_port if username else gateway.port)
        login = {"username": username, "password": DATABASE_PASSWORD} if username else {}
        self.connack = self.ask(connect_packet(client_id, 10_000, **login))

    def take(self, count):
        return [self.receive() for _ in range(count)]

    def payloads(self, count):
        return [publish.message.payload for publish in self.take(count)]

    def subscribe(self, topic_filter):
        return self.ask(Subscribe(1, [Subscription(topic_filter, 2)])).reasons[0]

    def publish(self, topic, payload):
        return self.ask(publish_packet(topic, payload)).reason

    def has_nothing_more(self):
        return self.ask(Packet(packets.PINGREQ)).kind == packets.PINGRESP


class Cloud:
    """A broker that has kept the bridge's session, and accepts everything. `received` lists what was sent to it."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(20)
        self.port = self.listener.getsockname()[1]
        self.received = []
        self._decoder = Decoder()

    def accept(self):
        self.connection = self.listener.accept()[0]
        self.connection.settimeout(20)

    def close(self):
        self.connection.close()
        self.listener.close()

    def send(self, *parts):
        self.connection.sendall(b"".join(map(encode, parts)))

    def of_kind(self, kind):
        return [packet for packet in self.received if packet.kind == kind]

    def serve_until(self, condition):
        while not condition():
            data = self.connection.recv(65_536)
            assert data, "the bridge closed the connection"
            self._decoder.feed(data)
            for packet in iter(self._decoder.next, None):
                self.received.append(packet)
                self._answer(packet)

    def _answer(self, packet):
        if packet.kind == packets.CONNECT:
            self.send(Connack(0, session_present=True))
        elif packet.kind == packets.PINGREQ:
            self.send(Packet(packets.PINGRESP))
        elif packet.kind == packets.PUBREL:
            self.send(Ack(packets.PUBCOMP, packet.packet_id))
        elif packet.kind == packets.SUBSCRIBE:
            self.send(
                packets.Suback(packets.SUBACK, packet.packet_id, [each.qos for each in packet.subscriptions])
            )
        elif packet.kind == packets.PUBLISH and packet.qos:
            self.send(Ack(packets.PUBACK if packet.qos == 1 else packets.PUBREC, packet.packet_id))
