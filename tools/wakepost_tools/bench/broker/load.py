"""Publishers and subscribers, on one thread, pushing a broker as hard as it will go without losing anything."""

import select
import ssl
import struct
import time
from dataclasses import dataclass, field
from itertools import count

from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Connect, Disconnect, Message, Publish, Subscribe, Subscription
from wakepost_gateway.mqtt.properties import SESSION_EXPIRY, Properties
from wakepost_tools.bench.broker.connection import TIMEOUT_S, Run, Wire
from wakepost_tools.bench.broker.workloads import SITE, Workload, device_name, topic_of

SECRET = b"the same for every device"
STAMP = b"<-time->"
MAX_AHEAD = 5000  # Deliveries that may be owed at once: a queue that any broker should hold.
DRAIN_S = 5
PACKET_ID_AT = 2 + len(topic_of(0))


@dataclass
class Tally:
    sent: int = 0
    acknowledged: int = 0
    delivered: int = 0
    missing: int = 0
    seconds: float = 0.0
    latencies: list[tuple[float, int]] = field(
        default_factory=list
    )  # Of the first in a run, and the run's length.


def connect_packet(client_id: str, durable: bool, login: bool = False) -> bytes:
    properties = Properties([(SESSION_EXPIRY, 600)] if durable else [])
    name, secret = (client_id, SECRET) if login else (None, None)
    return encode(Connect(client_id, not durable, 120, properties, None, name, secret))


class Client:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.ready = False
        self.in_flight = 0
        self.ring = b""  # A publisher's packets, twice over, so that any stretch of them is one slice.
        self.at = 0


class Load:
    def __init__(self, workload: Workload, port: int, tls: ssl.SSLContext | None) -> None:
        self._work = workload
        self._address = port, tls, workload.scheme == "ws"
        self._poll = select.epoll()
        self._clients: dict[int, Client] = {}
        self._copies = 1 if workload.shared else workload.subscribers
        self._packet_bytes = len(self._packet(0, 1))
        self._wakes = [
            (connect_packet(device_name(number), workload.durable, workload.login), self._packet(number, 1))
            for number in range(workload.devices)
        ]
        self._woken = count()
        self._running = False
        self._tally = Tally()

    def connect(self) -> None:
        work = self._work
        wanted = ("$share/load/" if work.shared else "") + f"{SITE}/+/telemetry"
        filters = [[wanted]] * work.subscribers
        filters += [
            [f"{SITE}/idle-{n}/+" for n in range(at, at + 100)] for at in range(0, work.idle_filters, 100)
        ]
        for number, some in enumerate(filters):
            subscribe = Subscribe(1, [Subscription(each, work.qos, retain_handling=2) for each in some])
            self._open(connect_packet(f"subscriber-{number}", work.durable, work.login) + encode(subscribe))
        for number in range(0 if work.devices else work.publishers):
            topics = max(1, work.topics // work.publishers)
            ring = [
                self._packet(number * topics + n % topics, n + 1) for n in range(max(topics, 2 * work.window))
            ]
            self._open(connect_packet(device_name(number), work.durable)).ring = b"".join(ring) * 2
        deadline = time.monotonic() + TIMEOUT_S
        while not all(client.ready for client in self._clients.values()):
            if time.monotonic() > deadline:
                raise UserError("The broker did not accept all the load's clients in time.")
            self._pump(0.01)

    def run(self, seconds: float) -> Tally:
        work, tally, started = self._work, self._tally, time.monotonic()
        publishers = [client for client in self._clients.values() if client.ring]
        self._running = True
        for _ in range(work.publishers if work.devices else 0):
            self._wake()
        turn = 0
        while time.monotonic() < started + seconds:
            for _ in range(min(len(publishers), 128)):
                if self._may_publish():
                    turn += 1
                    self._publish(publishers[turn % len(publishers)], b"")
            self._pump(0.001 if work.qos or not self._may_publish() else 0)
        self._running = False
        while self._owed() and time.monotonic() < started + seconds + DRAIN_S:
            self._pump(0.001)
        tally.seconds, tally.missing = time.monotonic() - started, self._owed()
        return tally

    def close(self) -> None:
        self._poll.close()
        for client in self._clients.values():
            client.wire.socket.close()

    def _packet(self, number: int, packet_id: int) -> bytes:
        work = self._work
        message = Message(topic_of(number), STAMP.rjust(work.payload_bytes, b"x"))
        return encode(Publish(message, work.qos, work.retain, packet_id))

    def _owed(self) -> int:
        tally = self._tally
        unacknowledged = tally.sent - tally.acknowledged if self._work.qos else 0
        return abs(tally.sent * self._copies - tally.delivered) + unacknowledged

    def _may_publish(self) -> bool:
        owed = self._tally.sent * self._copies - self._tally.delivered
        return self._running and owed < min(MAX_AHEAD, 10_000_000 // self._packet_bytes)

    def _open(self, greeting: bytes) -> Client:
        wire = Wire(*self._address)
        client = self._clients[wire.socket.fileno()] = Client(wire)
        self._poll.register(wire.socket, select.EPOLLIN)
        wire.send(greeting)
        return client

    def _wake(self) -> None:
        connect, publish = self._wakes[next(self._woken) % len(self._wakes)]
        self._open(connect).ring = publish

    def _publish(self, client: Client, before: bytes) -> None:
        """Fills the client's window. A device that wakes has one packet, so its ring never turns."""
        room = self._work.window - client.in_flight
        if room and client.ready and (self._may_publish() or (self._wakes and self._running)):
            end = client.at + room * self._packet_bytes
            before += client.ring[client.at : end].replace(STAMP, struct.pack("d", time.monotonic()))
            client.at = end % (len(client.ring) // 2)
            client.in_flight += room if self._work.qos else 0
            self._tally.sent += room
        if before:
            client.wire.send(before)

    def _pump(self, timeout_s: float) -> None:
        for descriptor, _ in self._poll.poll(timeout_s, 256):
            client = self._clients[descriptor]
            if client.wire.read():
                answers = b"".join([self._answer(client, run) for run in client.wire.runs()])
                if client.ring and self._work.qos:
                    self._publish(client, answers)
                elif answers:
                    client.wire.send(answers)
            elif self._wakes and client.ring and not client.ready:
                self._clients.pop(descriptor).wire.socket.close()
                if self._running:
                    self._wake()
            else:
                raise UserError("The broker closed one of the load's connections.")

    def _answer(self, client: Client, run: Run) -> bytes | bytearray:
        kind, many = run.data[0] >> 4, len(run.data) // run.size
        if kind == packets.PUBLISH:
            self._tally.delivered += many
            (sent_at,) = struct.unpack_from("d", run.data, run.size - len(STAMP))
            self._tally.latencies.append((time.monotonic() - sent_at, many))
            qos = run.data[0] >> 1 & 3
            return run.answers((packets.PUBLISH + qos) << 4, PACKET_ID_AT) if qos else b""
        if kind == packets.PUBREL:
            return run.answers(packets.PUBCOMP << 4, 0)
        reason_at = {packets.CONNACK: 1, packets.DISCONNECT: 0, packets.SUBACK: 3}.get(kind, 2)
        if run.size > run.body_at + reason_at and (reason := max(run.column(reason_at))) >= 0x80:
            raise UserError(f"The broker refused the load, with reason code 0x{reason:02X}.")
        if kind == packets.PUBREC:
            return run.answers(packets.PUBREL << 4 | 2, 0)
        if kind in (packets.PUBACK, packets.PUBCOMP):
            self._tally.acknowledged += many
            client.in_flight -= many
            client.ready = not self._wakes
            return b"" if client.ready else encode(Disconnect())
        client.ready = kind == packets.SUBACK or bool(client.ring)
        return b""
