"""What size costs: memory, start-up, and the jobs that happen once rather than at a rate."""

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
from wakepost_tools.bench.broker.brokers import BrokerProcess
from wakepost_tools.bench.broker.connection import TIMEOUT_S, Wire
from wakepost_tools.bench.broker.load import connect_packet
from wakepost_tools.bench.broker.throughput import Starter, measure
from wakepost_tools.bench.broker.workloads import SITE, Workload, device_name, topic_of
from wakepost_tools.programs import find_program

IDLE_S = 5
AT_ONCE = 100  # Connections. Mosquitto's listen queue holds no more.
SLOW_SYNC_US = 100_000

Findings = Iterator[tuple[str, float]]
Trial = Callable[[Starter, Path], Findings]


def idle(start: Starter, folder: Path) -> Findings:
    with start(folder, Workload()) as broker:
        time.sleep(1)
        disk_bytes, wake_ups = broker.disk_bytes(), broker.wake_ups()
        time.sleep(IDLE_S)
        yield "memory, MB", broker.memory_mb()
        yield "bytes written a second", (broker.disk_bytes() - disk_bytes) / IDLE_S
        yield "wake-ups a second", (broker.wake_ups() - wake_ups) / IDLE_S


def connections(count: int, start: Starter, folder: Path) -> Findings:
    with start(folder, Workload()) as broker, ExitStack() as wires:
        for first in range(0, count, AT_ONCE):
            for wire in _arrive(broker, range(first, first + AT_ONCE), _subscribing, packets.SUBACK):
                wires.enter_context(wire.socket)
        yield "memory, MB", broker.memory_mb()


def sleepers(count: int, start: Starter, folder: Path) -> Findings:
    with start(folder, Workload()) as broker:
        for first in range(0, count, AT_ONCE):
            _leave(_arrive(broker, range(first, first + AT_ONCE), _subscribing, packets.SUBACK))
        yield "memory, MB", broker.memory_mb()
    if start is brokers.wakepost:  # Mosquitto has kept nothing.
        started = time.monotonic()
        with start(folder, Workload()):
            yield "restart, s", time.monotonic() - started


def stampede(count: int, start: Starter, folder: Path) -> Findings:
    """Every device connects and publishes before any waits for its answer."""
    with start(folder, Workload()) as broker:
        started = time.monotonic()
        _leave(_arrive(broker, range(count), _reporting, packets.PUBACK))
        yield "until all are acknowledged, s", time.monotonic() - started


def retained(count: int, start: Starter, folder: Path) -> Findings:
    """One client subscribes to them all, while another pings."""
    with start(folder, Workload()) as broker, ThreadPoolExecutor(1) as thread:
        reader, pinger = _arrive(broker, range(2), _subscribing, packets.SUBACK)
        with closing(reader.socket), closing(pinger.socket):
            stock = (Publish(Message(topic_of(number), b"x" * 64), 0, True) for number in range(count))
            last = Publish(Message("stocked", b"x"), 1, True, 2)  # Its answer comes once all are on disk.
            pinger.send(b"".join(map(encode, [*stock, last])))
            _expect(pinger, packets.PUBACK, 1)
            started, slowest = time.monotonic(), 0.0
            reader.send(encode(Subscribe(2, [Subscription(f"{SITE}/+/telemetry")])))
            reading = thread.submit(_expect, reader, packets.PUBLISH, count)
            while not reading.done():
                slowest = max(slowest, _ping(pinger))
            reading.result()
            yield "until all have come, s", time.monotonic() - started
            yield "another client's longest wait, ms", slowest * 1000


def slow_disk(start: Starter, folder: Path) -> Findings:
    """strace makes each sync take as long as an SD card's can."""
    if start is brokers.wakepost:
        strace = [
            find_program("strace", "Install it to slow the disk."),
            "-DDf",
            "--seccomp-bpf",
            "-o/dev/null",
        ]
        slowly = [*strace, "--trace=fsync,fdatasync", f"--inject=fsync,fdatasync:delay_exit={SLOW_SYNC_US}"]
        workload = Workload(publishers=1000, window=1, durable=True)
        with brokers.wakepost(folder, workload, slowly) as broker:
            yield "durable deliveries a second", measure(broker, workload, 5).delivered_per_s


def _subscribing(number: int) -> bytes:
    name = device_name(number)
    wanted = [Subscription(f"{SITE}/{name}/command", 2), Subscription(f"{SITE}/{name}/config", 1)]
    return connect_packet(name, durable=True) + encode(Subscribe(1, wanted))


def _reporting(number: int) -> bytes:
    return _subscribing(number) + encode(Publish(Message(topic_of(number), b"x" * 64), 1, False, 2))


def _arrive(
    broker: BrokerProcess, numbers: range, greeting: Callable[[int], bytes], answer: int
) -> list[Wire]:
    wires = []
    for number in numbers:
        wires.append(Wire(broker.port))
        wires[-1].send(greeting(number))
    for wire in wires:
        _expect(wire, answer, 1)
    return wires


def _leave(wires: list[Wire]) -> None:
    """The broker closes first, so that no port of ours is left waiting to be reused."""
    for wire in wires:
        wire.send(encode(Disconnect()))
    for wire in wires:
        with wire.socket:
            wire.read()


def _expect(wire: Wire, kind: int, count: int) -> None:
    poll = select.poll()
    poll.register(wire.socket, select.POLLIN)
    while count > 0:
        if not poll.poll(TIMEOUT_S * 1000) or not wire.read():
            raise UserError(f"{count} packets of type {kind} never came")
        count -= sum(len(run.data) // run.size for run in wire.runs() if run.data[0] >> 4 == kind)


def _ping(wire: Wire) -> float:
    started = time.monotonic()
    wire.send(encode(Packet(packets.PINGREQ)))
    _expect(wire, packets.PINGRESP, 1)
    return time.monotonic() - started
