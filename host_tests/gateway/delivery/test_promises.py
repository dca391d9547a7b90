"""The QoS machine, end to end: two correct clients, and a disconnect, crash or disk fault at every step."""

from random import Random

import pytest

from host_tests.support.gateway.peer import Peer
from host_tests.support.gateway.rig import SITE, Rig
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import V5, V311, Connect
from wakepost_gateway.mqtt.properties import Properties

COMMAND = f"{SITE}/receiver/command"
ROUTES = {"plain": ("t", "t"), "shared": ("t", "$share/group/t"), "command": (COMMAND, COMMAND)}
RECEIVE_MAXIMUM = 2


class Party:
    """A peer on the rig, which reads or writes one packet a step."""

    def __init__(self, rig, name, version):
        self.rig, self.name, self.version = rig, name, version
        self.peer = Peer()
        self.client = rig.connect(name, version, expiry_s=10**6)

    def reconnect(self):
        self.peer.forget_connection()
        self.client = self.rig.open(self.version)
        terms = Properties([(props.SESSION_EXPIRY, 10**6), (props.RECEIVE_MAXIMUM, RECEIVE_MAXIMUM)])
        self.client.send(Connect(self.name, clean_start=False, properties=terms))

    def step(self):
        if self.client.inbox:
            self.peer.handle(self.client.inbox.pop(0))
        elif self.client.closed:
            self.reconnect()
        elif self.peer.outbox:
            self.client.send(self.peer.outbox.pop(0))
        else:
            return False
        return True


class World:
    def __init__(self, route, version):
        self.rig = Rig()
        self.sender, self.receiver = (Party(self.rig, name, version) for name in ("sender", "receiver"))
        self.topic, topic_filter = ROUTES[route]
        self.receiver.client.subscribe(topic_filter, 2)
        self.posted = {}
        self.take_over()

    def post(self, qos):
        payload = b"%04d" % len(self.posted)
        self.posted[payload] = qos
        self.sender.peer.publish(self.topic, payload, qos)

    def step(self):
        return self.receiver.step() or self.sender.step()

    def take_over(self):
        self.sender.reconnect()
        self.receiver.reconnect()

    def drop_sender(self):
        self.sender.client.inbox.clear()
        self.sender.client.drop()

    def drop_receiver(self):
        self.receiver.client.inbox.clear()
        self.receiver.client.drop()

    def crash(self):
        self.rig.crash()
        self.take_over()

    def cut_power(self):
        self.rig.cut_power()
        self.take_over()

    def crash_before_hearing_of_a_commit(self):
        self.rig.disk = "stalled"
        self.step()
        if batch := self.rig.core.services.journal.sealed:
            self.rig.commit(batch)
        self.rig.disk = "ok"
        self.crash()

    def crash_during_a_commit(self):
        self.rig.disk = "stalled"
        for _ in range(3):
            self.step()
        self.rig.disk = "ok"
        self.crash()

    def fill_disk(self):
        self.rig.disk = "full"
        for _ in range(3):
            self.step()
        self.heal()

    def heal(self):
        self.rig.disk = "ok"
        self.rig.wait(1.1)

    def check(self):
        self.heal()
        while self.step():
            pass
        sender, arrived = self.sender.peer, self.receiver.peer.arrived
        assert sender.finished and sender.accepted | sender.refused == set(self.posted)
        assert sender.accepted <= set(arrived)
        once = [payload for payload in arrived if self.posted[payload] == 2]
        assert once == sorted(each for each in sender.accepted if self.posted[each] == 2)
        return [payload for payload in dict.fromkeys(arrived) if self.posted[payload] == 1]


FAULTS = [
    World.take_over,
    World.drop_sender,
    World.drop_receiver,
    World.crash,
    World.cut_power,
    World.crash_before_hearing_of_a_commit,
    World.crash_during_a_commit,
    World.fill_disk,
]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
@pytest.mark.parametrize(("route", "version"), [("plain", V311), *[(route, V5) for route in ROUTES]])
def test_a_fault_at_any_one_step_loses_nothing_and_repeats_no_qos_2(route, version, fault):
    for steps in range(100):
        world = World(route, version)
        for qos in (2, 1, 2):
            world.post(qos)
        unfinished = all(world.step() for _ in range(steps))
        fault(world)
        world.check()
        if not unfinished:
            break
    assert 20 < steps < 99


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 5000), marks=pytest.mark.soak)])
@pytest.mark.parametrize("route", ROUTES)
def test_any_run_of_faults_loses_nothing_repeats_no_qos_2_and_keeps_the_order(route, seeds):
    for seed in seeds:
        print("seed", seed)
        random = Random(seed)
        world = World(route, random.choice([V5, V311]))
        for _ in range(200):
            roll = random.random()
            if roll < 0.08:
                world.post(random.choice([1, 2]))
            elif roll < 0.13:
                random.choice(FAULTS)(world)
            elif roll < 0.16:
                world.rig.disk = random.choice(["ok", "ok", "stalled", "full"])
                world.rig.wait(0.5)
            else:
                random.choice([world.sender, world.receiver]).step()
        at_least_once = world.check()
        assert route == "shared" or at_least_once == sorted(at_least_once)
