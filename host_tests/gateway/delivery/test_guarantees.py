"""The guarantees of QoS 1 and 2 between two correct clients, with a disconnect, crash or disk fault at every step."""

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


class SteppedClient:
    """A correct MQTT client that reads or writes one packet at each `step`."""

    def __init__(self, rig, name, version):
        self.rig, self.name, self.version = rig, name, version
        self.peer = Peer()
        self.client = rig.connect(name, version, expiry_s=10**6)

    def reconnect(self):
        self.peer.forget_connection()
        self.client = self.rig.open(self.version)
        limits = Properties([(props.SESSION_EXPIRY, 10**6), (props.RECEIVE_MAXIMUM, RECEIVE_MAXIMUM)])
        self.client.send(Connect(self.name, clean_start=False, properties=limits))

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


class Scenario:
    """A gateway between a sender and a receiver, and the faults that can be injected."""

    def __init__(self, route, version):
        self.rig = Rig()
        self.sender, self.receiver = (
            SteppedClient(self.rig, name, version) for name in ("sender", "receiver")
        )
        self.topic, topic_filter = ROUTES[route]
        self.receiver.client.subscribe(topic_filter, 2)
        self.published = {}
        self.take_over()

    def publish(self, qos):
        payload = b"%04d" % len(self.published)
        self.published[payload] = qos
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

    def crash_before_a_commit_is_confirmed(self):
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
        self.restore_disk()

    def restore_disk(self):
        self.rig.disk = "ok"
        self.rig.wait(1.1)

    def check(self):
        """Finishes all exchanges and checks the guarantees. Returns the QoS 1 payloads in order of arrival."""
        self.restore_disk()
        while self.step():
            pass
        sender, arrived = self.sender.peer, self.receiver.peer.arrived
        assert sender.finished and sender.accepted | sender.refused == set(self.published)
        assert sender.accepted <= set(arrived)
        exactly_once = [payload for payload in arrived if self.published[payload] == 2]
        assert exactly_once == sorted(each for each in sender.accepted if self.published[each] == 2)
        return [payload for payload in dict.fromkeys(arrived) if self.published[payload] == 1]


FAULTS = [
    Scenario.take_over,
    Scenario.drop_sender,
    Scenario.drop_receiver,
    Scenario.crash,
    Scenario.cut_power,
    Scenario.crash_before_a_commit_is_confirmed,
    Scenario.crash_during_a_commit,
    Scenario.fill_disk,
]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
@pytest.mark.parametrize(("route", "version"), [("plain", V311), *[(route, V5) for route in ROUTES]])
def test_a_fault_at_any_one_step_loses_nothing_and_repeats_no_qos_2(route, version, fault):
    for steps in range(100):
        scenario = Scenario(route, version)
        for qos in (2, 1, 2):
            scenario.publish(qos)
        unfinished = all(scenario.step() for _ in range(steps))
        fault(scenario)
        scenario.check()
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
        scenario = Scenario(route, random.choice([V5, V311]))
        for _ in range(200):
            roll = random.random()
            if roll < 0.08:
                scenario.publish(random.choice([1, 2]))
            elif roll < 0.13:
                random.choice(FAULTS)(scenario)
            elif roll < 0.16:
                scenario.rig.disk = random.choice(["ok", "ok", "stalled", "full"])
                scenario.rig.wait(0.5)
            else:
                random.choice([scenario.sender, scenario.receiver]).step()
        at_least_once = scenario.check()
        assert route == "shared" or at_least_once == sorted(at_least_once)
