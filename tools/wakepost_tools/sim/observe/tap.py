"""Decodes both directions of a connection as a protocol analyser would, and checks that each end follows MQTT."""

from abc import ABC, abstractmethod
from typing import Final, cast

from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.packets import Ack, Connack, Connect, Message, Packet, Publish
from wakepost_gateway.mqtt.properties import RECEIVE_MAXIMUM
from wakepost_gateway.mqtt.reasons import ProtocolError

UNLIMITED: Final = 65_535


class Observer(ABC):
    """Receives what a `Tap` sees. `up` is true for the direction from client to server."""

    @abstractmethod
    def packet(self, up: bool, packet: Packet) -> None:
        """Called for each packet, when it is written."""

    @abstractmethod
    def published(self, up: bool, message: Message) -> None:
        """Called for each PUBLISH. Its message has the topic in full, and the packet's QoS."""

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
                kind = packet.kind
                if kind == packets.PUBLISH:
                    self._published(up, flow, cast(Publish, packet))
                elif kind in (packets.PUBACK, packets.PUBREC, packets.PUBCOMP):
                    self._acknowledged(not up, other, kind, cast(Ack, packet))
                elif kind == packets.CONNECT:
                    other.decoder.version = decoder.version
                    other.receive_maximum = cast(Connect, packet).properties.number(
                        RECEIVE_MAXIMUM, UNLIMITED
                    )
                elif kind == packets.CONNACK:
                    self._connack(other, cast(Connack, packet))
                observer.packet(up, packet)
        except ProtocolError as error:
            flow.decoder = Decoder(decoder.version)
            observer.protocol_error(f"a packet broke the protocol: {error.detail}")

    def _connack(self, client: Flow, connack: Connack) -> None:
        if connack.reason == reasons.SUCCESS:
            client.receive_maximum = connack.properties.number(RECEIVE_MAXIMUM, UNLIMITED)
            self._check_receive_maximum(client)  # It may have published before CONNACK.
            if not connack.session_present:
                self._observer.session_started()

    def _published(self, up: bool, flow: Flow, publish: Publish) -> None:
        message, alias = publish.message, publish.alias
        if alias and publish.topic:
            flow.aliases[alias] = publish.topic
        elif alias in flow.aliases:
            message.topic = flow.aliases[alias]
        elif alias:
            self._observer.protocol_error(f"topic alias {alias} was used before it was set")
        if publish.qos:
            flow.in_flight[publish.packet_id] = message
            self._check_receive_maximum(flow)
        self._observer.published(up, message)

    def _acknowledged(self, up: bool, flow: Flow, kind: int, ack: Ack) -> None:
        """`up` and `flow` give the direction of the PUBLISH, not of the acknowledgement."""
        packet_id, refused = ack.packet_id, ack.reason >= reasons.FAILURE
        if (message := flow.in_flight.get(packet_id)) is None:
            return
        if kind != packets.PUBREC or refused:  # Section 4.9.
            del flow.in_flight[packet_id]
        if kind != packets.PUBCOMP and not refused:
            self._observer.accepted(up, message)

    def _check_receive_maximum(self, flow: Flow) -> None:
        if len(flow.in_flight) > flow.receive_maximum:  # [MQTT-3.3.4-7], [MQTT-3.3.4-9]
            self._observer.protocol_error(
                f"{len(flow.in_flight)} messages were in flight, over a Receive Maximum of {flow.receive_maximum}"
            )
