"""The MQTT client with which the benchmarks send readings, and check that they arrive."""

import socket
from collections.abc import Sequence

from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Ack, Connect, Message, Packet, Publish, Subscribe, Subscription
from wakepost_tools.bench.timing import TIMEOUT_S

IN_FLIGHT = 2000

Reading = tuple[str, bytes]  # The topic and the payload.


class Client:
    """A minimal blocking MQTT client."""

    def __init__(self, port: int, client_id: str = "") -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        self._decoder = Decoder(packets.V5)
        self._exchange([Connect(client_id)])

    def close(self) -> None:
        self._socket.close()

    def subscribe(self, topic_filter: str) -> None:
        self._exchange([Subscribe(1, [Subscription(topic_filter)])])

    def publish(self, readings: Sequence[Reading], qos: int = 1, retain: bool = False) -> None:
        for start in range(0, len(readings), IN_FLIGHT):
            batch = enumerate(readings[start : start + IN_FLIGHT], 1)
            acks = self._exchange(
                [Publish(Message(*reading), qos, retain, number) for number, reading in batch]
            )
            if qos == 2:
                self._exchange([Ack(packets.PUBREL, number + 1) for number in range(len(acks))])

    def receive(self) -> Reading:
        packet = self._next()
        assert isinstance(packet, Publish)
        return packet.topic, packet.message.payload

    def collect(self, readings: Sequence[Reading]) -> None:
        """Waits until all these readings have come."""
        missing = set(readings)
        for _ in readings:
            missing.discard(self.receive())
        while missing:
            missing.discard(self.receive())

    def _exchange(self, requests: Sequence[Packet]) -> list[Packet]:
        self._socket.sendall(b"".join(map(encode, requests)))
        answers = [self._next() for _ in requests]
        if any(isinstance(answer, Ack) and answer.reason >= 0x80 for answer in answers):
            raise UserError("The run does not count: the broker refused a reading.")
        return answers

    def _next(self) -> Packet:
        while (packet := self._decoder.next()) is None:
            try:
                data = self._socket.recv(262_144)
            except OSError:
                data = b""
            if not data:
                raise UserError("The run does not count: something that was sent did not arrive.")
            self._decoder.feed(data)
        return packet
