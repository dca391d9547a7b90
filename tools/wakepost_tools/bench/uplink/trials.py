"""The uplink benchmark's trials. Each prints its rows, and fails unless everything that it sent arrived."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import mkdtemp

import click

from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.packs import Entry, Pack
from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_tools.bench import servers
from wakepost_tools.bench.client import Client, Reading
from wakepost_tools.bench.servers import scratch_in
from wakepost_tools.bench.timing import wait_for
from wakepost_tools.bench.uplink.readings import INTERVAL_S, generate, site_of
from wakepost_tools.bench.uplink.testbed import (
    Setup,
    Testbed,
    edge_starter,
    issue_certificates,
    running_testbed,
    running_unpack,
)

ROW = "{:<52} {:>10} {:>10}"
SLOW_BYTES_PER_S = 8000
ALARM_BACKLOG = 5000
ALARM_AFTER_S = 1.0
STATES = 200
UNPACKED = 200_000
SPOOLED = 1_000_000

# Steady traffic runs this many times faster than life, with the gateway's timers and budget to match. Readings are
# then still further apart than TCP delays an acknowledgement, so the segments are the same.
SPEED = 83.5
STEADY_DEVICES = 50
WARM_UP_READINGS, STEADY_READINGS = 100, 200

MOSQUITTO = Setup(mosquitto=True)
PACKED = Setup(pack_messages=BridgeSettings(urls=["mqtt://localhost"]).pack_messages)


class Trials:
    """Each public method is the trial of that name on the command line."""

    def __init__(self, scratch: Path, readings: Sequence[Reading]) -> None:
        self._scratch = scratch
        self._site = site_of(readings[0][0])
        self._readings = [(f"{topic.rpartition('/')[0]}/telemetry", payload) for topic, payload in readings]

    def steady(self) -> None:
        devices = list(dict.fromkeys(topic for topic, _ in self._readings))[:STEADY_DEVICES]
        readings = [reading for reading in self._readings if reading[0] in devices]
        keep_alive = "keep_alive = 4\n"  # The default with these packs, 334 s, sped up.
        setups = [
            MOSQUITTO,
            Setup(),
            Setup(bridge=f"{keep_alive}budget = {25_000_000 * SPEED:.0f}"),
            replace(PACKED, bridge=f"{keep_alive}pack_age = {300 / SPEED}"),
        ]

        def cost(setup: Setup) -> float:
            with running_testbed(self._scratch, self._site, setup) as testbed:
                testbed.relay.open()
                wait_for(lambda: testbed.relay.connected_at)
                endless = cycle(readings)
                before = _send_steadily(testbed, list(islice(endless, WARM_UP_READINGS)))
                after = _send_steadily(testbed, list(islice(endless, STEADY_READINGS)))
                return (after - before) / STEADY_READINGS

        with ThreadPoolExecutor(
            len(setups)
        ) as pool:  # None waits for another, since a budget saves up meanwhile.
            theirs, plain, paced, packed = pool.map(cost, setups)
        _row("Bytes a reading, 50 devices every 15 minutes", plain, theirs, digits=1)
        _row('  budget = "25 MB"', paced, digits=1)
        _row("    MB in 30 days", paced * STEADY_DEVICES * 30 * 86_400 / INTERVAL_S / 1e6, digits=1)
        _row('  packed, pack_age = "5m"', packed, digits=1)

    def size(self) -> None:
        def cost(setup: Setup) -> float:
            with running_testbed(self._scratch, self._site, setup) as testbed:
                testbed.device.publish(self._readings)
                testbed.relay.open()
                testbed.consumer.collect(self._readings)
                return testbed.relay.settled_bytes() / len(self._readings)

        _row("Bytes a reading, draining a backlog, packed", cost(PACKED))
        _row("  in packs of 200", cost(Setup(pack_messages=200)))
        for aliases in 500, 8, 0:
            _row(f"  not packed, {aliases} aliases", cost(Setup(aliases=aliases)), cost(Setup(True, aliases)))

    def alarm(self) -> None:
        def delay(setup: Setup) -> float:
            alarm = f"{self._site}/boiler/alarm", b'{"seq":1,"field":"temperature","level":"high","value":99}'
            with running_testbed(self._scratch, self._site, setup) as testbed:
                testbed.device.publish(list(islice(cycle(self._readings), ALARM_BACKLOG)))
                testbed.relay.open(SLOW_BYTES_PER_S)
                wait_for(lambda: testbed.relay.connected_at)
                time.sleep(ALARM_AFTER_S)
                raised_at = time.monotonic()
                testbed.device.publish([alarm], qos=2)
                testbed.consumer.collect([alarm])
                return time.monotonic() - raised_at

        _row(f"Seconds for an alarm behind {ALARM_BACKLOG:,} at 64 kbit/s", delay(Setup()), delay(MOSQUITTO))
        _row("  packed", delay(PACKED))

    def reconnect(self) -> None:
        def cost(setup: Setup) -> int:
            state = b'{"firmware":"0.1.0","interval_s":900}'
            states = [(f"{self._site}/device-{number}/state", state) for number in range(STATES)]
            with running_testbed(self._scratch, self._site, setup) as testbed:
                testbed.device.publish(states, retain=True)
                testbed.relay.open()
                testbed.consumer.collect(states)
                testbed.relay.settled_bytes()
                testbed.relay.cut()
                testbed.relay.open()
                wait_for(lambda: testbed.relay.connected_at)
                return testbed.relay.settled_bytes()

        with ThreadPoolExecutor() as pool:  # It times nothing, so both can wait out their back-off at once.
            ours, theirs = pool.map(cost, [Setup(), MOSQUITTO])
        _row(f"Bytes for a reconnect with {STATES} unchanged states", ours, theirs, digits=0)

    def drain(self) -> None:
        def speeds(setup: Setup, readings: list[Reading]) -> list[float]:
            """Readings a second, then the microseconds of CPU for each in the bridge and in `unpack`."""
            with running_testbed(self._scratch, self._site, setup) as testbed:
                testbed.device.publish(readings)
                workers = [each for each in (testbed.edge, testbed.unpack) if each]
                before = [each.cpu_s() for each in workers]
                testbed.relay.open()
                testbed.consumer.collect(readings)
                rate = len(readings) / (time.monotonic() - (testbed.relay.connected_at or 0))
                spent = [each.cpu_s() - earlier for each, earlier in zip(workers, before, strict=True)]
                return [rate, *[1e6 * seconds / len(readings) for seconds in spent]]

        for times in 1, 10:
            readings = self._readings * times
            ours, theirs, packed = [speeds(setup, readings) for setup in (Setup(), MOSQUITTO, PACKED)]
            _row(f"Readings a second, draining {len(readings):,}", ours[0], theirs[0], digits=0)
            _row("  CPU us each", ours[1], theirs[1], digits=1)
            _row("  packed and unpacked", packed[0], digits=0)
            _row("  CPU us each, to pack", packed[1], digits=1)
            _row("  CPU us each, to unpack", packed[2], digits=1)

    def unpack(self) -> None:
        def speed(per_pack: int, in_flight: int) -> tuple[float, float]:
            """Readings a second, and the microseconds of CPU for each. The last one tells that all are done."""
            last = f"{self._site}/last/telemetry", b""
            entries = [Entry(*each) for each in [*islice(cycle(self._readings), UNPACKED - 1), last]]
            payloads = [
                packs.encode(Pack(start.to_bytes(8), entries[start : start + per_pack]))
                for start in range(0, UNPACKED, per_pack)
            ]
            port = servers.free_port()
            settings = (
                f'site = "cloud"\n[limits]\nreceive_maximum = {in_flight}\n'
                f'[[listeners]]\nurl = "mqtt://127.0.0.1:{port}"\nanonymous = true\n'
            )
            with (
                servers.gateway(Path(mkdtemp(dir=self._scratch)), port, settings),
                running_unpack(self._scratch, self._site, port) as worker,
                closing(Client(port)) as sender,
                closing(Client(port)) as consumer,
            ):
                consumer.subscribe(last[0])
                cpu_before, started_at = worker.cpu_s(), time.monotonic()
                sender.publish([(f"{self._site}/packs", payload) for payload in payloads])
                consumer.receive()
                seconds, cpu_s = time.monotonic() - started_at, worker.cpu_s() - cpu_before
                return UNPACKED / seconds, 1e6 * cpu_s / UNPACKED

        for per_pack, in_flight in (4000, 4096), (200, 4096), (4000, 100):
            rate, cpu_us = speed(per_pack, in_flight)
            _row(f"Unpacked a second: packs of {per_pack}, {in_flight} in flight", rate, digits=0)
            _row("  CPU us each", cpu_us, digits=1)

    def spool(self) -> None:
        def restart(setup: Setup, count: int) -> tuple[float, float]:
            port = servers.free_port()
            start = edge_starter(self._scratch, self._site, setup, port, servers.free_port())
            with start(), closing(Client(port)) as device:
                for sent in range(0, count, len(self._readings)):
                    device.publish(self._readings[: count - sent])
            began_at = time.monotonic()
            with start() as edge, closing(Client(port)):
                return time.monotonic() - began_at, edge.memory_mb()

        for count in SPOOLED // 10, SPOOLED:
            ours, theirs = restart(Setup(), count), restart(MOSQUITTO, count)
            _row(f"Seconds to start with {count:,} spooled", ours[0], theirs[0])
            _row("  MB of memory", ours[1], theirs[1], digits=0)


def run(names: Sequence[str], readings: Sequence[Reading] | None, folder: Path) -> None:
    with scratch_in(folder) as scratch:
        issue_certificates(scratch)
        trials = Trials(scratch, readings or generate(8000))
        click.secho(ROW.format("", "Wakepost", "Mosquitto"), bold=True)
        for name in names:
            trial: Callable[[], None] = getattr(trials, name)
            trial()


def _send_steadily(testbed: Testbed, readings: list[Reading]) -> int:
    """Returns the link's bytes so far, once all the readings have arrived."""
    started_at = time.monotonic()
    for number, reading in enumerate(readings):
        time.sleep(max(0, started_at + number * INTERVAL_S / STEADY_DEVICES / SPEED - time.monotonic()))
        testbed.device.publish([reading])
    testbed.consumer.collect(readings)
    return testbed.relay.billed_bytes


def _row(name: str, ours: float | None, theirs: float | None = None, digits: int = 2) -> None:
    figures = ["" if figure is None else f"{figure:,.{digits}f}" for figure in (ours, theirs)]
    click.echo(ROW.format(name, *figures).rstrip())
