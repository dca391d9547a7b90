"""Trials of scale: memory, start-up time, and bursts of work. Each yields labelled measurements."""

import select
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Disconnect, Message, Packet, Publish, Subscribe, Subscription
from wakepost_tools.bench.broker import brokers
from wakepost_tools.bench.broker.connection import TIMEOUT_S, Connection
from wakepost_tools.bench.broker.load import connect_packet
from wakepost_tools.bench.broker.throughput import Starter, measure
from wakepost_tools.bench.broker.workloads import SITE, Workload, device_name, topic_of
from wakepost_tools.bench.servers import Server
from wakepost_tools.programs import find_program

IDLE_S = 5
CONNECT_BATCH = 100  # Connections opened at once. Mosquitto's listen queue holds no more.
SLOW_SYNC_US = 100_000

Measurements = Iterator[tuple[str, float]]
Trial = Callable[[Starter, Path], Measurements]


def idle(start: Starter, folder: Path) -> Measurements:
    with start(folder, Workload()) as broker:
        time.sleep(1)
        disk_bytes, wake_ups = broker.disk_bytes(), broker.wake_ups()
        time.sleep(IDLE_S)
        yield "memory, MB", broker.memory_mb()
        yield "bytes written a second", (broker.disk_bytes() - disk_bytes) / IDLE_S
        yield "wake-ups a second", (broker.wake_ups() - wake_ups) / IDLE_S


def connections(count: int, start: Starter, folder: Path) -> Measurements:
    with start(folder, Workload()) as broker, ExitStack() as stack:
        for first in range(0, count, CONNECT_BATCH):
            numbers = range(first, first + CONNECT_BATCH)
            for connection in _connect_all(broker, numbers, _connect_and_subscribe, packets.SUBACK):
                stack.enter_context(connection.socket)
        yield "memory, MB", broker.memory_mb()


def sleepers(count: int, start: Starter, folder: Path) -> Measurements:
    """Memory for `count` persistent sessions with no connection, and the time to restart with them."""
    with start(folder, Workload()) as broker:
        for first in range(0, count, CONNECT_BATCH):
            numbers = range(first, first + CONNECT_BATCH)
            _disconnect_all(_connect_all(broker, numbers, _connect_and_subscribe, packets.SUBACK))
        yield "memory, MB", broker.memory_mb()
    if start is brokers.wakepost:  # Mosquitto runs with no persistence, so it has nothing to load.
        started = time.monotonic()
        with start(folder, Workload()):
            yield "restart, s", time.monotonic() - started


def stampede(count: int, start: Starter, folder: Path) -> Measurements:
    """Every device connects and publishes before any of them waits for its acknowledgement."""
    with start(folder, Workload()) as broker:
        started = time.monotonic()
        _disconnect_all(_connect_all(broker, range(count), _connect_and_publish, packets.PUBACK))
        yield "until all are acknowledged, s", time.monotonic() - started


def retained(count: int, start: Starter, folder: Path) -> Measurements:
    """One client subscribes to `count` retained messages, while another measures its ping time."""
    with start(folder, Workload()) as broker, ThreadPoolExecutor(1) as thread:
        reader, pinger = _connect_all(broker, range(2), _connect_and_subscribe, packets.SUBACK)
        with closing(reader.socket), closing(pinger.socket):
            messages = (Publish(Message(topic_of(number), b"x" * 64), 0, True) for number in range(count))
            last = Publish(Message("stocked", b"x"), 1, True, 2)  # Its PUBACK shows that all are stored.
            pinger.send(b"".join(map(encode, [*messages, last])))
            _expect(pinger, packets.PUBACK, 1)
            started, slowest = time.monotonic(), 0.0
            reader.send(encode(Subscribe(2, [Subscription(f"{SITE}/+/telemetry")])))
            reading = thread.submit(_expect, reader, packets.PUBLISH, count)
            while not reading.done():
                slowest = max(slowest, _ping(pinger))
            reading.result()
            yield "until all have come, s", time.monotonic() - started
            yield "another client's longest wait, ms", slowest * 1000


def slow_disk(start: Starter, folder: Path) -> Measurements:
    """Durable throughput while strace delays each sync by as much as an SD card can."""
    if start is brokers.wakepost:
        strace = [
            find_program("strace", "Install it to slow the disk."),
            "-DDf",
            "--seccomp-bpf",
            "-o/dev/null",
        ]
        wrapper = [*strace, "--trace=fsync,fdatasync", f"--inject=fsync,fdatasync:delay_exit={SLOW_SYNC_US}"]
        workload = Workload(publishers=1000, window=1, durable=True)
        with brokers.wakepost(folder, workload, wrapper) as broker:
            yield "durable deliveries a second", measure(broker, workload, 5).delivered_per_s


def _connect_and_subscribe(number: int) -> bytes:
    name = device_name(number)
    subscriptions = [Subscription(f"{SITE}/{name}/command", 2), Subscription(f"{SITE}/{name}/config", 1)]
    return connect_packet(name, durable=True) + encode(Subscribe(1, subscriptions))


def _connect_and_publish(number: int) -> bytes:
    return _connect_and_subscribe(number) + encode(Publish(Message(topic_of(number), b"x" * 64), 1, False, 2))


def _connect_all(
    broker: Server, numbers: range, first_packets: Callable[[int], bytes], response_type: int
) -> list[Connection]:
    """Opens a connection for each number and sends its first packets. Then waits for a response on each."""
    opened = []
    for number in numbers:
        opened.append(Connection(broker.port))
        opened[-1].send(first_packets(number))
    for connection in opened:
        _expect(connection, response_type, 1)
    return opened


def _disconnect_all(opened: list[Connection]) -> None:
    """Waits for the broker to close first, so that our ports are not left in TIME_WAIT."""
    for connection in opened:
        connection.send(encode(Disconnect()))
    for connection in opened:
        with connection.socket:
            connection.read()


def _expect(connection: Connection, kind: int, count: int) -> None:
    poll = select.poll()
    poll.register(connection.socket, select.POLLIN)
    while count > 0:
        if not poll.poll(TIMEOUT_S * 1000) or not connection.read():
            raise UserError(f"{count} packets of type {kind} never came")
        count -= sum(
            len(batch.data) // batch.size for batch in connection.batches() if batch.data[0] >> 4 == kind
        )


def _ping(connection: Connection) -> float:
    started = time.monotonic()
    connection.send(encode(Packet(packets.PINGREQ)))
    _expect(connection, packets.PINGRESP, 1)
    return time.monotonic() - started
