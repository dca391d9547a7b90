"""A reference client for QoS 1 and 2, written from section 4.3 of the standard. It never loses its session state."""

from host_tests.support.gateway.rig import publish_packet
from wakepost_gateway.mqtt.packets import CONNACK, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, Ack


class Peer:
    """Pass each packet from the broker to `handle`, and send what collects in `outbox`. The session must already
    exist.
    """

    def __init__(self):
        self.outbox = []
        self.arrived = []  # Payloads, as the application would see them.
        self.accepted, self.refused = set(), set()
        self.unfinished = {}  # By identifier, the PUBLISH or PUBREL that awaits an answer.
        self._unreleased = set()
        self._connected = False

    @property
    def finished(self):
        return not self.unfinished

    def forget_connection(self):
        self._connected = False
        self.outbox.clear()

    def publish(self, topic, payload, qos):
        """Takes the lowest free identifier, since reuse is where a broker's stale state shows."""
        packet_id = next(n for n in range(1, 65_536) if n not in self.unfinished)
        packet = self.unfinished[packet_id] = publish_packet(topic, payload, qos, packet_id)
        if self._connected:
            self.outbox.append(packet)

    def handle(self, packet):
        if packet.kind == CONNACK:
            assert (packet.reason, packet.session_present) == (0, True)
            self._connected = True
            self.outbox += self.unfinished.values()
        elif packet.kind == PUBLISH:
            if packet.qos == 1 or packet.packet_id not in self._unreleased:
                self.arrived.append(packet.message.payload)
            if packet.qos == 2:
                self._unreleased.add(packet.packet_id)
            self.outbox.append(Ack(PUBACK if packet.qos == 1 else PUBREC, packet.packet_id))
        elif packet.kind == PUBREL:
            self._unreleased.discard(packet.packet_id)
            self.outbox.append(Ack(PUBCOMP, packet.packet_id))
        elif packet.kind == PUBCOMP:
            assert self.unfinished.pop(packet.packet_id).kind == PUBREL
        elif packet.kind in (PUBACK, PUBREC):
            self._acknowledged(packet, self.unfinished.pop(packet.packet_id).message.payload)

    def _acknowledged(self, ack, payload):
        (self.accepted if ack.reason < 0x80 else self.refused).add(payload)
        if ack.kind == PUBREC and ack.reason < 0x80:
            self.unfinished[ack.packet_id] = Ack(PUBREL, ack.packet_id)
            self.outbox.append(self.unfinished[ack.packet_id])
