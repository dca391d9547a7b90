"""The load generator: publishers and subscribers on one thread, which send as fast as the broker delivers."""

import select
import ssl
import time
from dataclasses import dataclass, field

from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Connect, Message, Publish, Subscribe, Subscription
from wakepost_gateway.mqtt.properties import SESSION_EXPIRY, Properties
from wakepost_tools.bench.broker.connection import TIMEOUT_S, Connection, PacketBatch
from wakepost_tools.bench.broker.wakes import WakingDevices
from wakepost_tools.bench.broker.workloads import SITE, Workload, device_name, topic_of

SECRET = b"the same for every device"
STAMP = b"<-microseconds->}"  # Ends each payload, and is replaced by the time of sending.
READING = b'{"humidity":48.2,"temperature":21.5,"sent":'
MAX_UNDELIVERED = 5000  # Publishing pauses at this many undelivered messages, which any broker can queue.
DRAIN_S = 5
PACKET_ID_AT = 2 + len(topic_of(0))  # In the body of a PUBLISH, after the topic.


@dataclass
class Counts:
    """What one run sent and received."""

    sent: int = 0
    acknowledged: int = 0
    delivered: int = 0
    missing: int = 0
    seconds: float = 0.0
    # For each batch received: the latency of its first message, and how many messages it has.
    latencies: list[tuple[float, int]] = field(default_factory=list)


def connect_packet(client_id: str, durable: bool, login: bool = False) -> bytes:
    properties = Properties([(SESSION_EXPIRY, 600)] if durable else [])
    name, secret = (client_id, SECRET) if login else (None, None)
    return encode(Connect(client_id, not durable, 120, properties, None, name, secret))


def _stamped(publishes: bytes) -> bytes:
    return publishes.replace(STAMP, b"%16d}" % (time.monotonic() * 1e6))


class Client:
    """The state of one publisher or subscriber."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.ready = False  # It is connected and, if it is a subscriber, subscribed.
        self.in_flight = 0
        self.ring = b""  # A publisher's encoded packets, twice over, so that a slice can wrap around.
        self.ring_offset = 0


class Load:
    """Runs one workload against one broker: `connect`, then `run`, then `close`."""

    def __init__(self, workload: Workload, port: int, tls: ssl.SSLContext | None) -> None:
        self._workload = workload
        self._address = port, tls, workload.scheme == "ws"
        self._poll = select.epoll()
        self._clients: dict[int, Client] = {}
        self._deliveries_per_message = 1 if workload.shared else workload.subscribers
        self._packet_bytes = len(self._packet(0, 1))
        wakes = [
            (connect_packet(device_name(number), workload.durable, workload.login), self._packet(number, 1))
            for number in range(workload.devices)
        ]
        self._devices = WakingDevices(port, self._poll, wakes, _stamped)
        self._running = False
        self._counts = Counts()

    def connect(self) -> None:
        workload = self._workload
        topic_filter = ("$share/load/" if workload.shared else "") + f"{SITE}/+/telemetry"
        filters = [[topic_filter]] * workload.subscribers
        filters += [
            [f"{SITE}/idle-{n}/+" for n in range(at, at + 100)] for at in range(0, workload.idle_filters, 100)
        ]
        for number, client_filters in enumerate(filters):
            subscribe = Subscribe(
                1, [Subscription(each, workload.qos, retain_handling=2) for each in client_filters]
            )
            self._open(
                connect_packet(f"subscriber-{number}", workload.durable, workload.login) + encode(subscribe)
            )
        for number in range(0 if workload.devices else workload.publishers):
            topics = max(1, workload.topics // workload.publishers)
            ring = [
                self._packet(number * topics + n % topics, n + 1)
                for n in range(max(topics, 2 * workload.window))
            ]
            self._open(connect_packet(device_name(number), workload.durable)).ring = b"".join(ring) * 2
        deadline = time.monotonic() + TIMEOUT_S
        while not all(client.ready for client in self._clients.values()):
            if time.monotonic() > deadline:
                raise UserError("The broker did not accept all the load's clients in time.")
            self._poll_once(0.01)

    def run(self, seconds: float) -> Counts:
        """Publishes for `seconds`, and then waits up to `DRAIN_S` for the remaining deliveries."""
        workload, counts, started = self._workload, self._counts, time.monotonic()
        publishers = [client for client in self._clients.values() if client.ring]
        self._running = True
        for _ in range(workload.publishers if workload.devices else 0):
            self._devices.wake()
        turn = 0
        while time.monotonic() < started + seconds:
            for _ in range(min(len(publishers), 128)):
                if self._may_publish():
                    turn += 1
                    self._publish(publishers[turn % len(publishers)], b"")
            self._poll_once(0.001 if workload.qos or not self._may_publish() else 0)
        self._running = self._devices.running = False
        counts.sent += self._devices.begun
        while self._outstanding() and time.monotonic() < started + seconds + DRAIN_S:
            self._poll_once(0.001)
        counts.seconds, counts.missing = time.monotonic() - started, self._outstanding()
        return counts

    def close(self) -> None:
        self._poll.close()
        self._devices.close()
        for client in self._clients.values():
            client.connection.socket.close()

    def _packet(self, number: int, packet_id: int) -> bytes:
        workload = self._workload
        payload = READING + STAMP if workload.readings else STAMP.rjust(workload.payload_bytes, b"x")
        message = Message(topic_of(number), payload)
        return encode(Publish(message, workload.qos, workload.retain, packet_id))

    def _outstanding(self) -> int:
        """How many deliveries and acknowledgements are missing. A duplicate delivery counts too."""
        counts = self._counts
        acknowledged = counts.acknowledged + self._devices.acknowledged
        unacknowledged = counts.sent - acknowledged if self._workload.qos else 0
        return abs(counts.sent * self._deliveries_per_message - counts.delivered) + unacknowledged

    def _may_publish(self) -> bool:
        undelivered = self._counts.sent * self._deliveries_per_message - self._counts.delivered
        return self._running and undelivered < min(MAX_UNDELIVERED, 10_000_000 // self._packet_bytes)

    def _open(self, first_packets: bytes) -> Client:
        connection = Connection(*self._address)
        client = self._clients[connection.socket.fileno()] = Client(connection)
        self._poll.register(connection.socket, select.EPOLLIN)
        connection.send(first_packets)
        return client

    def _publish(self, client: Client, prefix: bytes) -> None:
        """Sends `prefix`, and as many messages as fit the client's in-flight window."""
        room = self._workload.window - client.in_flight
        if room and client.ready and self._may_publish():
            end = client.ring_offset + room * self._packet_bytes
            prefix += _stamped(client.ring[client.ring_offset : end])
            client.ring_offset = end % (len(client.ring) // 2)
            client.in_flight += room if self._workload.qos else 0
            self._counts.sent += room
        if prefix:
            client.connection.send(prefix)

    def _poll_once(self, timeout_s: float) -> None:
        """Reads every readable socket, and sends the acknowledgements and messages that follow."""
        for descriptor, _ in self._poll.poll(timeout_s, 256):
            if (client := self._clients.get(descriptor)) is None:
                self._devices.on_readable(descriptor)
            elif client.connection.read():
                responses = b"".join(
                    [self._handle_batch(client, batch) for batch in client.connection.batches()]
                )
                if client.ring and self._workload.qos:
                    self._publish(client, responses)
                elif responses:
                    client.connection.send(responses)
            else:
                raise UserError("The broker closed one of the load's connections.")

    def _handle_batch(self, client: Client, batch: PacketBatch) -> bytes | bytearray:
        """Counts a batch of received packets, and returns the packets to send in response."""
        kind, packet_count = batch.data[0] >> 4, len(batch.data) // batch.size
        if kind == packets.PUBLISH:
            self._counts.delivered += packet_count
            sent_at = int(batch.data[batch.size - len(STAMP) : batch.size - 1]) / 1e6
            self._counts.latencies.append((time.monotonic() - sent_at, packet_count))
            qos = batch.data[0] >> 1 & 3  # PUBLISH + 1 is PUBACK, and PUBLISH + 2 is PUBREC.
            return batch.acknowledgements((packets.PUBLISH + qos) << 4, PACKET_ID_AT) if qos else b""
        if kind == packets.PUBREL:
            return batch.acknowledgements(packets.PUBCOMP << 4, 0)
        reason_at = {packets.CONNACK: 1, packets.DISCONNECT: 0, packets.SUBACK: 3}.get(kind, 2)
        if batch.size > batch.body_at + reason_at and (reason := max(batch.column(reason_at))) >= 0x80:
            raise UserError(f"The broker refused the load, with reason code 0x{reason:02X}.")
        if kind == packets.PUBREC:
            return batch.acknowledgements(packets.PUBREL << 4 | 2, 0)
        if kind in (packets.PUBACK, packets.PUBCOMP):
            self._counts.acknowledged += packet_count
            client.in_flight -= packet_count
            return b""
        client.ready = kind == packets.SUBACK or bool(client.ring)
        return b""
