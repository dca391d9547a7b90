"""A device in a loop gets its share of the spool, the budget and the uplink, and no more."""

import random

import pytest

from host_tests.support.gateway.cloud import PACKED, SLOW, World, backlog, reading, topic
from host_tests.support.gateway.rig import SITE, will_of
from wakepost_gateway.mqtt import reasons

DAY_S = 86_400


def loop(kind, count, size=100):
    noise = random.Random(1)
    return [(topic(kind, "greedy"), b"%06d" % number + noise.randbytes(size)) for number in range(count)]


def arrived(world, device=None):
    """The topics and payloads that have reached the cloud, in packs or not."""
    own = f"{SITE}/packs", f"{SITE}/dictionary", f"{SITE}/receipts"
    messages = [(each.topic, each.payload) for each in world.received if each.topic not in own]
    return [each for each in messages if device is None or f"/{device}/" in each[0]]


def named(world):
    return [problem.device for problem in world.gateway.problems.current() if problem.device]


@pytest.mark.parametrize(("kind", "size"), [("telemetry", 100), ("alarm", 100), ("telemetry", 60_000)])
def test_a_device_that_fills_its_share_of_the_spool_is_refused_alone_and_named(kind, size):
    world = World('spool_size = "300 kB"', reachable=False)
    flood = loop(kind, 300_000 // size, size)
    codes = world.publish(flood)
    assert codes[0] == 0 and codes[-1] == reasons.QUOTA_EXCEEDED
    assert world.status.spool_bytes < 155_000 and not world.status.refusing
    world.restart()
    assert world.publish(flood[-1:]) == [reasons.QUOTA_EXCEEDED]
    world.fill([*backlog(500, devices=5), (topic("alarm"), b"fire")])
    assert named(world) == ["greedy"]
    world.drain()
    world.run(61)
    assert arrived(world, "greedy") == flood[: codes.count(0)]
    assert named(world) == []


def test_a_device_is_named_again_although_its_last_problem_was_dismissed_before_a_restart():
    world = World('spool_size = "300 kB"', reachable=False)
    world.publish(loop("telemetry", 3000))
    assert world.gateway.problems.dismiss("spool-share/greedy")
    world.fill([reading(1)])  # Its commit stores the dismissal too.
    world.restart()
    world.drain()
    world.run(61)
    assert world.publish(loop("telemetry", 3000))[-1] == reasons.QUOTA_EXCEEDED
    assert named(world) == ["greedy"]


def test_a_device_that_loops_on_telemetry_can_still_raise_an_alarm():
    world = World('spool_size = "300 kB"', reachable=False)
    world.publish(loop("telemetry", 3000))
    assert world.publish(loop("alarm", 1)) == [0]


@pytest.mark.parametrize("kind", ["status", "alarm"])
def test_a_device_over_its_share_still_has_its_state_and_its_will_sent(kind):
    world = World('spool_size = "300 kB"', reachable=False)
    world.publish(loop("telemetry", 3000))
    world.publish(backlog(1500))
    world.publish([(topic("state", "greedy"), b"state")])
    world.gateway.connect("greedy", will=will_of(topic(kind, "greedy"))).drop()
    world.drain()
    assert (world.payloads("state"), b"gone" in world.payloads(kind)) == ([b"state"], True)


def test_messages_that_the_cloud_refuses_count_against_their_devices_share():
    world = World('spool_size = "300 kB"')
    world.refuse(reasons.NOT_AUTHORIZED, lambda message: "greedy" in message.topic)
    for _ in range(30):
        codes = world.publish(loop("telemetry", 10, 1000))
        world.drain()
    assert (codes[-1], world.publish([reading(1)])) == (reasons.QUOTA_EXCEEDED, [0])
    world.bridge.purge("greedy")
    assert (world.status.refused, named(world)) == (0, [])


@pytest.mark.parametrize(
    ("kind", "settings", "within_s"), [("alarm", "", 1), ("telemetry", "", 4), ("telemetry", PACKED, 4)]
)
def test_a_flood_does_not_keep_another_device_waiting(kind, settings, within_s):
    world = World(f'pack_age = "1s"\n{settings}')
    world.bytes_per_second = SLOW
    world.fill(loop(kind, 3000))
    world.run(1)
    world.publish([(topic(kind), b"mine")])
    assert world.until(lambda: arrived(world, "d1")) < within_s


@pytest.mark.parametrize("settings", ["", PACKED])
def test_backlogs_take_turns_by_bytes_and_each_stays_in_order_across_restarts(settings):
    world = World(settings, reachable=False)
    flood, mine = loop("telemetry", 200, 5000), [reading(number) for number in range(1500)]
    world.fill(flood + mine)
    world.restart()
    world.reachable, world.bytes_per_second = True, 10 * SLOW
    world.until(lambda: world.of_type("telemetry").delivered > 1500)
    assert len(arrived(world, "greedy")) < 120
    world.restart()
    world.drain()
    assert list(dict.fromkeys(arrived(world, "greedy"))) == flood
    assert list(dict.fromkeys(arrived(world, "d1"))) == mine
    assert world.status.spool_bytes == 0


def test_a_type_with_a_filter_of_its_own_tells_devices_apart_at_its_first_wildcard():
    world = World('spool_size = "100 kB"\n[types.plugs]\ntopic = "tele/#"', reachable=False)
    codes = world.publish([(f"tele/plug1/{number}", bytes(100)) for number in range(1000)])
    assert (codes[-1], named(world)) == (reasons.QUOTA_EXCEEDED, ["plug1"])
    assert world.publish([("tele/plug2/SENSOR", bytes(100))]) == [0]


def test_messages_expire_in_a_devices_own_queue_too():
    world = World('[types.telemetry]\nexpiry = "1m"', reachable=False)
    world.fill(loop("telemetry", 1000))
    world.run(62)
    assert (world.status.spool_bytes, world.of_type("telemetry").expired) == (0, 1000)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("telemetry", ""), ("telemetry", PACKED), ("alarm", ""), ("state", ""), ("diagnostics", "")],
)
def test_a_device_in_a_loop_spends_only_its_share_of_the_budget(kind, settings):
    world = World(f'budget = "1 MB"\nbudget_day = 15\nkeep_alive = "10m"\n{settings}')  # It is the 15th.
    world.fill(backlog(20, devices=20))
    world.drain()
    for message in loop(kind, 150, 8000):
        world.publish([message])
        world.run(0.1)
    world.run(700)
    world.restart()
    world.fill([reading(1, "quiet"), (topic("alarm", "quiet"), b"fire")])
    world.run(600)  # The reading waits for the next keep-alive at the longest.
    assert len(arrived(world, "quiet")) == 2
    # What may be borrowed, up to a tenth and the last pack.
    assert 20_000 < world.status.month_bytes < 200_000
    # Pacing holds the others back before their share does.
    assert named(world) == ["greedy"] * (kind == "alarm")


def test_a_device_over_its_share_of_the_budget_gets_what_the_others_leave_and_its_alarms_go():
    world = World('budget = "200 kB"\nbudget_day = 15\nkeep_alive = "18h"')
    world.fill(backlog(20, devices=20) + loop("telemetry", 60, 1000))
    world.run(60)
    world.publish([(topic("alarm", "greedy"), b"fire")])
    world.run(1)
    assert world.payloads("alarm") == [b"fire"] and world.status.waiting > 30
    world.run(14 * DAY_S)
    assert world.status.waiting == 0


@pytest.mark.parametrize("restart", [False, True])
def test_a_purge_deletes_one_devices_messages_and_keeps_the_order_of_the_others(restart):
    world = World(reachable=False)
    others = [(name, payload.ljust(1000)) for name, payload in backlog(1500)]
    world.fill(others[:700] + loop("telemetry", 1000) + loop("alarm", 100) + others[700:1400])
    world.bridge.purge("greedy")
    world.fill(others[1400:])
    if restart:
        world.restart()
    world.run(1)
    assert world.status.waiting == len(others)
    world.drain()
    assert sorted(arrived(world), key=lambda each: each[0])[:-1] == sorted(others, key=lambda each: each[0])
    assert world.status.spool_bytes == 0
