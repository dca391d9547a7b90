"""The spool's size limit, refused messages, and byte counts."""

import tracemalloc

import pytest

from host_tests.support.gateway.cloud import World, backlog, reading, topic
from host_tests.support.gateway.rig import will_of
from wakepost_gateway.mqtt import packets, reasons


def test_a_full_spool_refuses_the_lowest_priority_first_and_keeps_room_for_wills():
    world = World('spool_size = "20 kB"', reachable=False)
    accepted = {}
    for kind, refusing in [("telemetry", 1), ("count", 2), ("alarm", 3)]:
        codes = world.publish([(topic(kind, f"{number:03}"), b"%20d" % number) for number in range(300)])
        accepted[kind] = codes.count(0)
        assert accepted[kind] and codes[accepted[kind] :] == [reasons.QUOTA_EXCEEDED] * (300 - accepted[kind])
        assert world.status.refusing == ["first", "normal", "last"][-refusing:]
    world.gateway.connect("d1", will=will_of(topic("status"))).drop()
    assert world.status.spool_bytes <= 20_000
    assert len(world.gateway.logged("alert")) == 3
    world.restart()
    world.drain()
    assert {kind: len(world.payloads(kind)) for kind in accepted} == accepted
    assert b"gone" in world.payloads("status")
    assert (world.publish([reading(1)]), world.status.refusing) == ([0], [])


def test_a_long_backlog_takes_no_more_memory_to_open_than_a_short_one():
    def memory_after_restart(count):
        world = World(reachable=False)
        world.fill(backlog(count))
        world.gateway.database.fold()
        tracemalloc.start()
        world.gateway.crash()
        assert world.status.waiting == count
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert memory_after_restart(30_000) < 1.2 * memory_after_restart(3000)


def test_the_backlog_has_a_size_and_an_age_for_each_type():
    world = World(reachable=False)
    world.publish([reading(1)])
    world.run(100)
    world.publish([reading(2), (topic("state"), b"s")])
    world.restart(down_s=20)
    telemetry, state = world.of_type("telemetry"), world.of_type("state")
    assert (telemetry.waiting, round(telemetry.oldest_s), state.waiting, round(state.oldest_s)) == (
        2,
        120,
        1,
        20,
    )
    assert telemetry.waiting_bytes + state.waiting_bytes == world.status.spool_bytes


@pytest.mark.parametrize("kind", ["telemetry", "alarm", "state"])
@pytest.mark.parametrize(
    "reason", [reasons.NOT_AUTHORIZED, reasons.PACKET_TOO_LARGE, reasons.UNSPECIFIED_ERROR]
)
def test_what_the_cloud_refuses_is_set_aside_and_can_be_retried_or_discarded(kind, reason):
    world = World()
    world.refuse(reason, lambda message: message.payload.startswith(b"bad"))
    world.publish(
        [(topic(kind, "d1"), b"bad 1"), (topic(kind, "d2"), b"bad \xff"), (topic(kind, "d3"), b"good")]
    )
    world.drain()
    world.gateway.publish("elsewhere", retain=True)  # Forces a synced commit.
    world.restart()
    first, second = world.refused
    assert (first.topic, first.reason, second.preview) == (topic(kind), reason, "bad \\xff")
    assert "says the test" in first.text
    assert [world.bridge.refused.describe(each) for each in (second.number, 99)] == [second, None]
    world.refuse(reason, lambda message: False)
    assert world.bridge.refused.discard([second.number, 99]).count == 1
    assert world.bridge.refused.retry([first.number, first.number]).count == 1
    world.drain()
    assert world.payloads(kind) == [b"good", b"bad 1"]
    assert (world.status.refused, world.status.spool_bytes) == (0, 0)


def test_thousands_of_refusals_are_logged_as_a_sum_and_retried_in_order():
    world = World()
    world.refuse(reasons.NOT_AUTHORIZED, lambda message: True)
    world.fill(messages := backlog(3000, devices=1))
    world.drain()
    world.run(10)
    assert len(world.gateway.logged("refusal")) == 2
    world.refuse(0, lambda message: False)
    removal = world.bridge.refused.retry(None)
    world.run(1)
    assert removal.is_done and removal.outcomes == {"queued": 3000}
    world.drain()
    assert world.payloads("telemetry") == [payload for _, payload in messages]


@pytest.mark.parametrize("reason", [reasons.NOT_AUTHORIZED, reasons.QUOTA_EXCEEDED])
def test_a_refused_state_never_overwrites_a_later_one(reason):
    world = World()
    world.drain()
    world.refuse(reason, lambda message: message.payload == b"old")
    for payload in b"old", b"new":
        world.publish([(topic("state"), payload)])
    world.run(0.5)
    world.refuse(0, lambda message: False)
    assert set(world.bridge.refused.retry(None).outcomes) <= {"superseded"}
    world.drain()
    assert world.payloads("state") == [b"new"]


def test_bytes_are_counted_by_type_across_restarts():
    world = World()
    world.fill([*backlog(100, devices=2), (topic("alarm"), b"fire")])
    world.drain()
    world.gateway.core.shut_down()
    world.run(1)
    world.gateway.crash()
    assert world.status.total_bytes == world.status.month_bytes == world.bytes
    assert world.of_type("alarm").total_bytes == pytest.approx(
        len(topic("alarm")) + len(b"fire") + 22, rel=0.2
    )
    assert 0 < world.bytes - sum(each.total_bytes for each in world.status.types) < 400
    assert world.status.saved_by_aliases == 98 * (len(topic("telemetry")) - 3) - 3 * 3


def test_an_idle_bridge_does_not_write_to_the_disk():
    world = World()
    world.drain()
    commits = len(world.gateway.commits)
    world.run(3600)
    assert len(world.sent(packets.PINGREQ)) > 10
    assert len(world.gateway.commits) == commits
