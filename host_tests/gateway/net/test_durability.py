"""Every acknowledged message is on disk: tested with the real process on a real file system."""

import re
import resource
import select
import subprocess
import time
from contextlib import ExitStack
from itertools import count
from random import Random

import pytest

from host_tests.support.gateway.peer import Peer
from host_tests.support.gateway.raw_client import RawClient, connect_packet
from host_tests.support.gateway.rig import publish_packet
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually, gateway_server, program
from wakepost_gateway.mqtt.packets import Subscribe, Subscription

DAY_S = 86_400
WINDOW = 20
SENDERS = {"sender 0": 1, "sender 1": 1, "sender 2": 2, "sender 3": 2}  # With the QoS of each.
RECEIVERS = {"steady": "t", "sleepy": "t", "member 0": "$share/group/t", "member 1": "$share/group/t"}


class Load:
    """Publishers and subscribers that keep their session state, and resume it each time the gateway is killed."""

    def __init__(self, port):
        self.port = port
        self.serials = count()
        self.peers = {name: Peer() for name in SENDERS | RECEIVERS}
        for name in self.peers:
            with RawClient(port) as raw_client:
                raw_client.ask(connect_packet(name, DAY_S))
                if name in RECEIVERS:
                    raw_client.ask(Subscribe(1, [Subscription(RECEIVERS[name], 2)]))

    def connect(self, stack, names):
        self.raw_clients = {name: stack.enter_context(RawClient(self.port)) for name in names}
        for name, raw_client in self.raw_clients.items():
            self.peers[name].forget_connection()
            raw_client.send(connect_packet(name, DAY_S))

    def publish(self):
        for name, qos in SENDERS.items():
            while len(self.peers[name].unfinished) < WINDOW:
                self.peers[name].publish("t", b"%d %200d" % (qos, next(self.serials)), qos)

    def exchange(self):
        """Reads and answers what has arrived. Returns whether anything had."""
        ready, _, _ = select.select(
            [raw_client.socket for raw_client in self.raw_clients.values()], [], [], 0.01
        )
        for name, raw_client in self.raw_clients.items():
            peer = self.peers[name]
            for packet in raw_client.arrivals() if raw_client.socket in ready else []:
                peer.handle(packet)
            raw_client.send(*peer.outbox)
            peer.outbox.clear()
        return bool(ready)

    def arrivals(self):
        steady, sleepy, *members = (self.peers[name].arrived for name in RECEIVERS)
        return steady, sleepy, members[0] + members[1]

    def accepted(self):
        return set().union(*(self.peers[name].accepted for name in SENDERS))

    def catch_up(self):
        """Exchanges packets until none arrive. Returns whether all messages were acknowledged and delivered."""
        while self.exchange():
            pass
        finished = all(self.peers[name].finished for name in SENDERS)
        return finished and all(self.accepted() <= set(arrived) for arrived in self.arrivals())


@pytest.mark.parametrize(
    "rounds", [5, pytest.param(200, marks=[pytest.mark.soak, pytest.mark.timeout(1800)])]
)
def test_kill_9_under_load_loses_nothing_acknowledged_and_repeats_no_qos_2(start_gateway, rounds):
    gateway, random = start_gateway(), Random(rounds)
    load = Load(gateway.port)
    for _ in range(rounds):
        with ExitStack() as stack:
            load.connect(stack, [name for name in load.peers if name != "sleepy" or random.random() < 0.3])
            exchanges_left = random.randrange(300)
            while exchanges_left:
                load.publish()
                exchanges_left -= load.exchange()
            time.sleep(random.uniform(0, 0.003))  # Varies the step at which the gateway is killed.
            gateway.kill()
        if random.random() < 0.2:  # Sometimes kill it again during start-up.
            with subprocess.Popen(gateway.command, stderr=subprocess.DEVNULL) as starting:
                time.sleep(random.uniform(0, 0.5))
                starting.kill()
        gateway.start()

    with ExitStack() as stack:
        load.connect(stack, load.peers)
        eventually(load.catch_up, timeout_s=20 + rounds)
    print(f"{len(load.accepted())} messages were acknowledged")
    assert len(load.accepted()) > rounds * WINDOW
    for arrived in load.arrivals():
        at_qos_2 = [payload for payload in arrived if payload.startswith(b"2")]
        assert len(at_qos_2) == len(set(at_qos_2))
    assert "alert" not in gateway.log


def test_the_sync_comes_before_the_acknowledgement(tmp_path):
    """Each sync is slowed down, so that an acknowledgement which did not wait for it would overtake it."""
    gateway, trace = gateway_server(tmp_path), tmp_path / "trace"
    calls = [
        "-e",
        "trace=sendto,write,fsync,fdatasync",
        "-e",
        "inject=fsync,fdatasync:delay_enter=30000",
    ]
    gateway.command = [program("strace"), "-Dfy", "-s", "5000", "-o", trace, *calls, *gateway.command]
    with ExitStack() as stack:
        stack.callback(gateway.start().kill)
        raw_client = stack.enter_context(RawClient(gateway.port))
        raw_client.ask(connect_packet("away", DAY_S))
        raw_client.ask(Subscribe(1, [Subscription("queued", 2)]))
        raw_client = stack.enter_context(RawClient(gateway.port))
        raw_client.ask(connect_packet("sender"))
        for name, qos, topic in [(b"AA", 1, "queued"), (b"BB", 2, "queued"), (b"CC", 1, "retained")]:
            # The packet identifier is printable, so that the acknowledgement can be found in the trace.
            raw_client.ask(
                publish_packet(topic, b"payload " + name, qos, int.from_bytes(name), topic == "retained")
            )
        gateway.stop()

    text = trace.read_text()
    for name in ("AA", "BB", "CC"):
        written = re.search(rf"write\(\d+<[^>]*wakepost.db-commits-a>.*payload {name}", text)
        acknowledged = re.search(rf'sendto\(\d+<socket.*"[@P]\\[23]{name}', text)
        between = text[written.end() : acknowledged.start()]
        assert re.search(r"sync\(\d+<[^>]*wakepost.db-commits-a>", between)
        assert re.search(r"sync.*= 0", between)


def test_a_full_disk_acknowledges_nothing_falsely_and_service_resumes_when_it_has_room(start_gateway):
    gateway, accepted, payloads = start_gateway(), [], (b"%20000d" % number for number in count())

    def publish_one():
        with RawClient(gateway.port) as raw_client:
            raw_client.ask(connect_packet("sender"))
            ack = raw_client.ask(publish_packet("t", payload := next(payloads)))
        reason = None if ack is None else ack.reason
        accepted.extend([payload] if reason == 0 else [])
        return reason

    with Paho(gateway.url, "away", expiry_s=DAY_S) as away:
        away.subscribe("t")
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (500_000, hard))
    assert publish_one() == 0
    assert 0x97 in [publish_one() for _ in range(50)]
    # The gateway sees the limit coming if it measures the room in time, and otherwise meets it in a commit.
    assert "alert: The disk is full" in gateway.log or "alert: cannot write to the disk" in gateway.log

    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
    eventually(lambda: publish_one() == 0)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (500_000, hard))
    eventually(lambda: publish_one() != 0)
    gateway.kill()
    with Paho(gateway.start().url, "away", expiry_s=DAY_S) as away:
        away.wait_until(lambda: set(accepted) <= {message.payload for message in away.messages})
