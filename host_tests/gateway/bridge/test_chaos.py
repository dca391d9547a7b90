"""Random faults of every kind, from a seed. Afterwards every message must have arrived, and the spool be empty."""

from collections import Counter
from random import Random

import pytest

from host_tests.support.gateway.cloud import SLOW, World, topic
from wakepost_gateway.core import LAZY_COMMIT_S
from wakepost_gateway.mqtt import reasons

SETTINGS = ["", 'pack_age = "2s"\n[types.telemetry]\npack = true', 'profile = "aws"']
CLOUDS = ["", "receive_maximum = 2", "topic_alias_maximum = 2", "maximum_packet_size = 400"]


@pytest.mark.parametrize(
    "seed", [*range(20), *[pytest.param(n, marks=pytest.mark.soak) for n in range(20, 500)]]
)
def test_nothing_is_lost_and_the_spool_ends_empty(seed):
    random = Random(seed)
    cloud_loses_session = seed % 2
    settings = SETTINGS if cloud_loses_session else SETTINGS[:2]
    world, sent, states = World(random.choice(settings), random.choice(CLOUDS)), [], {}
    world.bytes_per_second = SLOW

    def publish():
        kind = random.choice(["telemetry", "telemetry", "count", "alarm", "state"])
        for _ in range(random.choice([1, 3, 40])):
            name = topic(kind, f"d{random.randrange(6)}")
            if kind == "state":
                states[name] = b"%d" % random.randrange(2)
                world.fill([(name, states[name])])
            else:
                sent.append((name, b"%d" % len(sent)))
                world.fill(sent[-1:])

    def refuse():
        reason, share = random.choice([reasons.QUOTA_EXCEEDED, reasons.NOT_AUTHORIZED]), random.random()
        world.refuse(reason, lambda message: random.random() < share)

    def restart_unpack():
        if world.unpack is not None:
            world.unpack.kill(lose_state=random.random() < 0.5)
            world.scheduler.at(world.now + random.choice([0.1, 10]), world.unpack.restart)

    faults = [
        world.cut,
        restart_unpack,
        lambda: world.restart(random.choice(settings)),
        lambda: world.lose(random.randint(1, 9), random.random() < 0.5, random.randint(1, 2)),
        lambda: world.new_cloud(random.choice([*CLOUDS, "maximum_qos = 1"])) if cloud_loses_session else None,
        lambda: setattr(world, "reachable", random.random() < 0.7),
        refuse if cloud_loses_session else world.cut,
    ]
    for _ in range(60):
        random.choice([publish, random.choice(faults)])()
        world.run(random.choice([0.005, 0.03, 0.2, 3]))
    world.tamper = lambda *_: True
    world.drain()
    world.bridge.refused.retry(None)
    world.drain()

    counts = Counter((each.topic, each.payload) for each in world.received)
    assert all(counts[message] for message in sent)
    assert cloud_loses_session or all(
        counts[message] == 1 for message in sent if "/telemetry" not in message[0]
    )
    assert {name: world.cloud.broker.retained.get(name).payload for name in states} == states
    assert world.status.spool_bytes == 0
    world.run(LAZY_COMMIT_S)  # The scan sees only what is committed.
    assert not [
        key
        for prefix in ("page/", "segment/", "bridge/unconfirmed/")
        for key, _ in world.gateway.database.scan(prefix)
    ]
