"""Decodes both directions of a connection as a protocol analyser would, and checks that each end follows MQTT."""

from abc import ABC, abstractmethod

from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.packets import Ack, Connack, Connect, Message, Packet, Publish
from wakepost_gateway.mqtt.properties import RECEIVE_MAXIMUM
from wakepost_gateway.mqtt.reasons import ProtocolError

UNLIMITED = 65_535


class Observer(ABC):
    """Receives what a `Tap` sees. `up` is true for the direction from client to server."""

    @abstractmethod
    def packet(self, up: bool, packet: Packet) -> None:
        """Called for each packet, when it is written."""

    @abstractmethod
    def accepted(self, up: bool, message: Message) -> None:
        """The receiver of a message has acknowledged it."""

    @abstractmethod
    def session_started(self) -> None:
        """CONNACK said that no session was present."""

    @abstractmethod
    def protocol_error(self, text: str) -> None: ...


class Flow:
    """The state of one direction of a connection."""

    def __init__(self, version: int) -> None:
        self.decoder = Decoder(version)
        self.aliases: dict[int, str] = {}
        self.in_flight: dict[int, Message] = {}
        self.receive_maximum = UNLIMITED  # Set by the other end.


class Tap:
    """Pass all that the client writes to `up`, and all that the server writes to `down`."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._up, self._down = Flow(0), Flow(packets.V5)

    def up(self, data: bytes) -> None:
        self._read(True, self._up, self._down, data)

    def down(self, data: bytes) -> None:
        self._read(False, self._down, self._up, data)

    def _read(self, up: bool, flow: Flow, other: Flow, data: bytes) -> None:
        decoder, observer = flow.decoder, self._observer
        decoder.feed(data)
        try:
            while (packet := decoder.next()) is not None:
                if isinstance(packet, Publish):
                    self._published(flow, packet)
                elif isinstance(packet, Ack):
                    self._acknowledged(not up, other, packet)
                elif isinstance(packet, Connect):
                    other.decoder.version = decoder.version
                    other.receive_maximum = packet.properties.number(RECEIVE_MAXIMUM, UNLIMITED)
                elif isinstance(packet, Connack) and packet.reason == reasons.SUCCESS:
                    other.receive_maximum = packet.properties.number(RECEIVE_MAXIMUM, UNLIMITED)
                    self._check_receive_maximum(other)  # The client may have published before CONNACK.
                    if not packet.session_present:
                        observer.session_started()
                observer.packet(up, packet)
        except ProtocolError as error:
            flow.decoder = Decoder(decoder.version)
            observer.protocol_error(f"a packet broke the protocol: {error.detail}")

    def _published(self, flow: Flow, publish: Publish) -> None:
        if publish.alias and publish.topic:
            flow.aliases[publish.alias] = publish.topic
        elif publish.alias in flow.aliases:
            publish.message.topic = flow.aliases[publish.alias]
        elif publish.alias:
            self._observer.protocol_error(f"topic alias {publish.alias} was used before it was set")
        if publish.qos:
            flow.in_flight[publish.packet_id] = publish.message
            self._check_receive_maximum(flow)

    def _acknowledged(self, up: bool, flow: Flow, ack: Ack) -> None:
        """`up` and `flow` give the direction of the PUBLISH, not of the acknowledgement."""
        if ack.kind == packets.PUBREL or (message := flow.in_flight.get(ack.packet_id)) is None:
            return
        refused = ack.reason >= reasons.FAILURE
        if ack.kind != packets.PUBREC or refused:  # Section 4.9.
            del flow.in_flight[ack.packet_id]
        if ack.kind != packets.PUBCOMP and not refused:
            self._observer.accepted(up, message)

    def _check_receive_maximum(self, flow: Flow) -> None:
        if len(flow.in_flight) > flow.receive_maximum:  # [MQTT-3.3.4-7], [MQTT-3.3.4-9]
            self._observer.protocol_error(
                f"{len(flow.in_flight)} messages were in flight, over a Receive Maximum of {flow.receive_maximum}"
            )
