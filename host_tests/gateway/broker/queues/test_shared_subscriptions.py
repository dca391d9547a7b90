"""Shared subscriptions (section 4.8.2)."""

import pytest

from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import Ack, Unsubscribe

SHARE = "$share/workers/jobs/#"
ONE_AT_A_TIME = [(props.RECEIVE_MAXIMUM, 1)]


def publish_jobs(rig, count, qos=1):
    jobs = [b"%d" % number for number in range(count)]
    for job in jobs:
        rig.publish("jobs/new", job, qos)
    return jobs


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_members_take_turns(rig, version, qos):
    members = [rig.subscriber(SHARE, version=version) for _ in range(3)]
    jobs = publish_jobs(rig, 9, qos)
    assert [member.payloads() for member in members] == [jobs[0::3], jobs[1::3], jobs[2::3]]


def test_each_group_and_each_plain_subscription_gets_its_own_copy(rig):
    client = rig.subscriber(SHARE)
    client.subscribe("$share/auditors/jobs/#")
    client.subscribe("$share/workers/jobs/+")
    client.subscribe("jobs/#")
    assert publish_jobs(rig, 1) * 4 == client.payloads()


def test_each_member_has_its_own_qos_and_identifier(rig):
    low, high = rig.connect("low"), rig.connect("high")
    low.subscribe(SHARE, 0)
    high.subscribe(SHARE, 2, identifier=7)
    publish_jobs(rig, 2, qos=2)
    assert [(each.qos, each.subscription_ids) for each in low.receive() + high.receive()] == [
        (0, b""),
        (2, b"\x0b\x07"),
    ]


def test_no_retained_message_is_sent_on_joining(rig):
    rig.publish("jobs/new", retain=True)
    assert rig.subscriber(SHARE).payloads() == []


def test_a_member_that_is_offline_or_busy_is_skipped(rig):
    rig.subscriber(SHARE, expiry_s=60).disconnect()
    busy, ready = rig.subscriber(SHARE, properties=ONE_AT_A_TIME), rig.subscriber(SHARE)
    jobs = publish_jobs(rig, 5)
    assert (ready.payloads(), busy.payloads()) == (jobs[1:], jobs[:1])


def test_with_every_member_away_messages_wait_on_disk_for_the_first_to_return(rig):
    for name in "ab":
        rig.subscriber(SHARE, 2, name, expiry_s=60).disconnect()
    jobs = publish_jobs(rig, 5, qos=2)
    rig.cut_power()
    assert rig.connect("b", expiry_s=60).payloads() == jobs
    assert rig.connect("a", expiry_s=60).payloads() == []


@pytest.mark.parametrize("expiry_s", [0, 60])
@pytest.mark.parametrize("other_expiry_s", [0, 60])
def test_a_disconnected_members_unacknowledged_messages_go_to_the_others(rig, expiry_s, other_expiry_s):
    leaving, other = (
        rig.subscriber(SHARE, 1, "a", expiry_s=expiry_s),
        rig.subscriber(SHARE, expiry_s=other_expiry_s),
    )
    jobs = publish_jobs(rig, 6)
    leaving.drop()
    assert sorted(other.payloads()) == jobs
    assert rig.connect("a", expiry_s=60).payloads() == []


@pytest.mark.parametrize("expiry_s", [0, 60])
def test_a_members_unacknowledged_messages_go_to_the_others_after_a_power_cut(rig, expiry_s):
    rig.subscriber(SHARE, 1, "other", expiry_s=60).disconnect()
    rig.subscriber(SHARE, 1, expiry_s=expiry_s)
    jobs = publish_jobs(rig, 3)
    rig.cut_power()
    assert rig.connect("other", expiry_s=60).payloads() == jobs


def test_a_backlog_stays_with_the_group_when_its_only_connected_member_unsubscribes(rig):
    rig.subscriber(SHARE, 1, "other", expiry_s=60).disconnect()
    slow = rig.subscriber(SHARE, properties=ONE_AT_A_TIME)
    jobs = publish_jobs(rig, 4)
    slow.send(Unsubscribe(1, [SHARE]))
    assert slow.payloads() + rig.connect("other", expiry_s=60).payloads() == jobs


def test_a_qos_2_exchange_stays_with_its_member(rig):
    first, other = rig.subscriber(SHARE, 2, "first", expiry_s=60), rig.subscriber(SHARE)
    jobs = publish_jobs(rig, 1, qos=2)
    first.drop()
    assert other.payloads() == []
    assert rig.connect("first", expiry_s=60).payloads() == jobs


def test_a_qos_2_exchange_ends_with_its_members_session(rig):
    first, other = rig.subscriber(SHARE), rig.subscriber(SHARE)
    publish_jobs(rig, 1, qos=2)
    first.drop()
    assert other.payloads() == []


def test_a_power_cut_does_not_give_a_qos_2_message_to_a_second_member(rig):
    rig.subscriber(SHARE, 2, "durable", expiry_s=60).disconnect()
    jobs = publish_jobs(rig, 1, qos=2)
    assert rig.subscriber(SHARE).payloads() == jobs
    rig.cut_power()
    assert rig.connect("durable", expiry_s=60).payloads() == []


def test_a_message_that_a_member_refuses_goes_to_nobody_else(rig):
    first, other = rig.subscriber(SHARE), rig.subscriber(SHARE)
    publish_jobs(rig, 1)
    first.send(Ack(packets.PUBACK, first.take()[0].packet_id, 0x80))
    first.drop()
    assert other.payloads() == []


def test_a_message_can_expire_while_it_waits_for_the_group(rig):
    rig.subscriber(SHARE, 1, "a", expiry_s=60).disconnect()
    rig.publish("jobs/new", expiry_s=5)
    rig.wait(6)
    assert rig.connect("a", expiry_s=60).payloads() == []


def test_a_group_ends_with_its_last_member(rig):
    rig.subscriber(SHARE, expiry_s=60).disconnect()
    publish_jobs(rig, 3)
    rig.wait(61)
    assert rig.publish("jobs/new").reason == 0x10
    assert rig.subscriber(SHARE, expiry_s=60).payloads() == []


def test_a_backlog_in_memory_goes_to_disk_when_a_durable_session_joins(rig):
    rig.subscriber(SHARE, properties=ONE_AT_A_TIME)
    jobs = publish_jobs(rig, 4)
    rig.subscriber(SHARE, 1, "durable", expiry_s=60, properties=ONE_AT_A_TIME)
    rig.cut_power()
    assert sorted(rig.connect("durable", expiry_s=60).payloads()) == jobs[1:]


def test_a_group_whose_members_were_all_lost_in_a_crash_leaves_no_backlog(rig):
    rig.subscriber(SHARE, properties=ONE_AT_A_TIME)
    rig.subscriber(SHARE, expiry_s=60).send(Unsubscribe(1, [SHARE]))
    publish_jobs(rig, 4)
    rig.crash()
    rig.wait(1)
    assert list(rig.database.scan("segment/")) == []
    assert rig.subscriber(SHARE, expiry_s=60).payloads() == []
