"""`wakepost bench fleet`: a fleet's secure wakes, end to end, on the gateway that `init` sets up and on Mosquitto.

Each broker also has periodic work, which a short run would miss: the gateway archives its history, and Mosquitto saves
its database. So the benchmark has that done once, and gives each wake its share of the cost.
"""

import csv
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from typing import NamedTuple

import click
from msgspec import json

from wakepost_gateway import COMPILED
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import State
from wakepost_gateway.history.archive import DAY_S, Archive
from wakepost_gateway.history.history import SAVE_EVERY_S
from wakepost_gateway.history.readings import Arrival
from wakepost_gateway.history.records import GATEWAY_CLOCK, DeviceRecord
from wakepost_gateway.mqtt.packets import Message, Packet, Publish, Subscribe, Subscription
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.api import Api
from wakepost_tools.bench import servers
from wakepost_tools.bench.broker import secure_wakes
from wakepost_tools.bench.broker.workloads import SITE, device_name, topic_of
from wakepost_tools.bench.client import Client
from wakepost_tools.bench.servers import Server, scratch_in
from wakepost_tools.bench.timing import wait_for
from wakepost_tools.bench.uplink import testbed
from wakepost_tools.provision.initial import CloudOptions

FLAT_OUT_ROUNDS = 10  # For 5,000 devices, they give the history as much as it archives at once.
WAKES_PER_ARCHIVING = 50_000
MOSQUITTO_SAVE_S = 1800  # Its default `autosave_interval`.
SAMPLE_S = 300  # Between the times in a device's readings, whatever the pace.
EARLIER_READINGS = 144  # Half a day's, since the cost of archiving a reading grows through the day.
SECTOR_BYTES = 512
QUIET_S = 0.3  # A broker that writes nothing for this long has finished.
SPARE_DEVICES = ["spare-1", "spare-2"]
STATE = State("0.1.0", mode="sleep", sample_s=SAMPLE_S, sensors={"humidity": "%", "temperature": "°C"})
ROW = "{:<52} {:>10} {:>10}"


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    disk_bytes: float

    def plus(self, other: "Cost", times: float) -> "Cost":
        return Cost(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))


class Fleet:
    """The devices, which wake in turn, and every reading that they have sent."""

    def __init__(self, devices: int) -> None:
        self.names = [device_name(number) for number in range(devices)]
        self.sent: list[tuple[int, bytes]] = []  # The number of the device, and the payload.
        self._random = Random(0)
        # Clocks drift, so devices do not keep the order in which their records were first stored.
        self._order = self._random.sample(range(devices), devices)
        self._first_time = (int(time.time()) // DAY_S - 1) * DAY_S
        self.live_from = self._first_time + EARLIER_READINGS * SAMPLE_S

    def reading(self, index: int) -> bytes:
        """A device's payload, by how many it has sent before."""
        return json.encode(
            {
                "seq": 31_536_000_000 + index,
                "time": self._first_time + index * SAMPLE_S,
                "humidity": round(self._random.gauss(50, 2), 1),
                "temperature": round(self._random.gauss(21, 0.5), 2),
            }
        )

    def next_wakes(self, count: int) -> list[tuple[str, bytes]]:
        requests = []
        for _ in range(count):
            turn, place = divmod(len(self.sent), len(self.names))
            number = self._order[place] if turn else place
            self.sent.append((number, reading := self.reading(EARLIER_READINGS + turn)))
            ahead = [] if turn else _first_packets(self.names[number])
            requests.append(secure_wakes.wake_request(number, reading, ahead))
        return requests


def _first_packets(name: str) -> list[Packet]:
    """What a board adds to its first wake."""
    subscriptions = [Subscription(f"{SITE}/{name}/command", 2), Subscription(f"{SITE}/{name}/config", 1)]
    status = Message(f"{SITE}/{name}/status", b'{"online":true}')
    state = Message(f"{SITE}/{name}/state", json.encode(STATE))
    return [Subscribe(2, subscriptions), Publish(status, 0, True), Publish(state, 0, True)]


class Gateway:
    name = "Wakepost"

    def __init__(self, stack: ExitStack, folder: Path, uplink_port: int, fleet: Fleet) -> None:
        port = servers.free_port()
        cloud = CloudOptions(
            [f"mqtts://127.0.0.1:{uplink_port}"], None, None, {"ca": folder / "../certs/ca.pem"}
        )
        settings = 'clock = "trusted"\n' + secure_wakes.set_up_gateway(folder, port, fleet.names, cloud)
        self._data = DataFolder(folder / "data")
        _write_earlier_readings(self._data.history, fleet)
        self.server = stack.enter_context(servers.gateway(folder, port, settings))
        self._api, self._spare_devices = Api.at(folder / "wakepost.toml"), iter(SPARE_DEVICES)

    def periods(self, wakes: int, seconds: float) -> float:
        """How often the periodic work is due in a run."""
        return max(wakes / WAKES_PER_ARCHIVING, seconds / SAVE_EVERY_S)

    def do_periodic_work(self) -> None:
        """A purge makes the gateway archive and save all its readings at once."""
        self._api.delete("device", name=next(self._spare_devices), purge="true")

    def checkpoint(self) -> None:
        with closing(schema.connect(self._data.database)) as database:
            database.execute("PRAGMA wal_checkpoint")

    def check_history(self, fleet: Fleet) -> None:
        export = b"".join(self._api.download("export", **{"from": fleet.live_from})).decode()
        rows = list(csv.reader(export.splitlines()))[1:]
        stored = [
            (name, int(seq), float(humidity), float(degrees)) for name, _, humidity, degrees, seq, _ in rows
        ]
        readings = [(fleet.names[number], json.decode(payload)) for number, payload in fleet.sent]
        if stored != sorted(
            (name, each["seq"], each["humidity"], each["temperature"]) for name, each in readings
        ):
            raise UserError("The run does not count: the history differs from the readings that were sent.")


def _write_earlier_readings(path: Path, fleet: Fleet) -> None:
    arrivals = [
        Arrival("telemetry", fleet.reading(index), time.time(), GATEWAY_CLOCK)
        for index in range(EARLIER_READINGS)
    ]
    archive = Archive(path)
    with closing(archive.database):
        for name in [*fleet.names, *SPARE_DEVICES]:
            archive.add(name, DeviceRecord(), arrivals, STATE)
        archive.save()


class Mosquitto:
    name = "Mosquitto"

    def __init__(self, stack: ExitStack, folder: Path, uplink_port: int, fleet: Fleet) -> None:
        port = servers.free_port()
        settings = secure_wakes.set_up_mosquitto(folder, port, fleet.names, "PSK")
        settings += testbed.mosquitto_bridge(SITE, uplink_port)
        self.server = stack.enter_context(servers.mosquitto(folder, port, settings))
        self._database = folder / "mosquitto.db"

    def periods(self, wakes: int, seconds: float) -> float:
        return seconds / MOSQUITTO_SAVE_S

    def do_periodic_work(self) -> None:
        self._database.unlink(missing_ok=True)
        self.server.process.send_signal(signal.SIGUSR1)
        wait_for(self._database.exists)

    def checkpoint(self) -> None:
        """It has no write-ahead log."""


def run(devices: int, interval_s: int, seconds: float, folder: Path) -> None:
    with scratch_in(folder) as scratch:
        testbed.issue_certificates(scratch)
        ours, peer = (
            _measure(kind, scratch, Fleet(devices), interval_s, seconds) for kind in (Gateway, Mosquitto)
        )
    click.echo(
        f"Wakepost is {'compiled' if COMPILED else 'interpreted'}. It syncs each reading before it acknowledges.\n"
        "Mosquitto keeps no history, and saves its database every 30 minutes.\n"
        "The disk's writes include those of any other program, so leave the machine idle.\n"
        "Every reading reached the cloud, and Wakepost's history.\n"
    )
    heading = f"{devices:,} devices, which each wake every {interval_s:,} s"
    click.secho(ROW.format(heading, Gateway.name, Mosquitto.name), bold=True)
    for label in ours:
        figures = [f"{each:,.{2 if each < 10 else 0}f}" for each in (ours[label], peer[label])]
        click.echo(ROW.format(label, *figures))


def _measure(
    kind: type[Gateway | Mosquitto], scratch: Path, fleet: Fleet, interval_s: int, seconds: float
) -> dict[str, float]:
    cloud_port, uplink_port, devices = servers.free_port(), servers.free_port(), len(fleet.names)
    pace = devices / interval_s
    fast_wakes, paced_wakes = FLAT_OUT_ROUNDS * devices, max(1, round(pace * seconds))
    with ExitStack() as stack:
        stack.enter_context(testbed.running_cloud(scratch, cloud_port, uplink_port, testbed.Setup.aliases))
        consumer = stack.enter_context(closing(Client(cloud_port)))
        consumer.subscribe(f"{SITE}/+/telemetry")
        edge = kind(stack, Path(mkdtemp(dir=scratch)), uplink_port, fleet)

        def wake(requests: list[tuple[str, bytes]], pause_s: float = 0) -> None:
            """Returns once the cloud has all the readings."""
            at_once = 1 if pause_s else secure_wakes.AT_ONCE
            secure_wakes.run_wakes(edge.server.port, "PSK", _paced(requests, pause_s), at_once)
            consumer.collect(
                [(topic_of(number), payload) for number, payload in fleet.sent[-len(requests) :]]
            )

        cost_of = partial(_cost_of, edge, scratch)
        cost_of(
            partial(wake, fleet.next_wakes(devices))
        )  # A first wake creates a session, and is not routine.
        cost_of(edge.do_periodic_work)
        burst = cost_of(partial(wake, fleet.next_wakes(fast_wakes)))
        periodic = cost_of(edge.do_periodic_work)
        paced = cost_of(partial(wake, fleet.next_wakes(paced_wakes), 1 / pace))
        memory_mb = edge.server.memory_mb()
        if isinstance(edge, Gateway):
            edge.check_history(fleet)

    # A run has already paid for each whole period that it has lasted.
    fast = burst.plus(periodic, min(1, edge.periods(fast_wakes, burst.seconds)))
    paced = paced.plus(periodic, edge.periods(paced_wakes, paced.seconds) % 1)
    return {
        "Flat out: wakes a second, in a burst": fast_wakes / burst.seconds,
        "Flat out: wakes a second, with the periodic work": fast_wakes / fast.seconds,
        "Flat out: CPU a wake, µs": 1e6 * fast.cpu_s / fast_wakes,
        "Flat out: disk writes a wake, B": fast.disk_bytes / fast_wakes,
        "Flat out: devices for which one core has the CPU": interval_s * fast_wakes / fast.cpu_s,
        "Real pace: wakes a second": pace,
        "Real pace: CPU a wake, µs": 1e6 * paced.cpu_s / paced_wakes,
        "Real pace: share of one core, %": 100 * paced.cpu_s / paced_wakes * pace,
        "Real pace: disk writes a wake, B": paced.disk_bytes / paced_wakes,
        "Real pace: disk writes a day, MB": paced.disk_bytes / paced_wakes * pace * DAY_S / 1e6,
        "Memory, MB": memory_mb,
    }


def _cost_of(edge: Gateway | Mosquitto, folder: Path, work: Callable[[], None]) -> Cost:
    """The CPU and the disk also pay for the writes that the work leaves for later, or the next phase would."""
    server = edge.server
    before = Cost(time.monotonic(), server.cpu_s(), _disk_bytes(server, folder))
    work()
    ended, written = time.monotonic(), -1
    while written != (written := server.disk_bytes()):
        time.sleep(QUIET_S)
    edge.checkpoint()
    os.sync()
    return Cost(ended, server.cpu_s(), _disk_bytes(server, folder)).plus(before, -1)


def _disk_bytes(server: Server, folder: Path) -> int:
    """What the folder's disk has been given to write. If it has no disk of its own, the server's count stands in.

    That count can be far too high: Linux adds a whole folio of its cache, of up to 2 MB, when one page in it changes.
    """
    device = folder.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(counters.read_text().split()[6]) * SECTOR_BYTES if counters.exists() else server.disk_bytes()


def _paced(requests: Sequence[tuple[str, bytes]], pause_s: float) -> Iterator[tuple[str, bytes]]:
    started = time.monotonic()
    for index, request in enumerate(requests, 1):
        if (early_s := started + index * pause_s - time.monotonic()) > 0:
            time.sleep(early_s)
        yield request
