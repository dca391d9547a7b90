"""Queued messages are stored on disk and not in memory, are stored once, and free their space when they go."""

import tracemalloc

import pytest

from host_tests.support.gateway.rig import Rig
from wakepost_gateway.store.database import Database

MB = 1_000_000


@pytest.fixture
def rig(tmp_path):
    rig = Rig(database=Database(tmp_path / "wakepost.db"))
    yield rig
    rig.database.close()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def fill(rig, topic, count, size, per_write=1000):
    sender = rig.connect("sender")
    for start in range(0, count, per_write):
        payloads = [(b"%d" % number).ljust(size) for number in range(start, start + per_write)]
        assert sender.flood(topic, payloads) == [0] * per_write
        rig.commits.clear()


def test_an_offline_session_queues_100_000_messages_in_flat_memory(rig):
    rig.subscriber("t", 1, "away", expiry_s=600).disconnect()
    fill(rig, "t", 60_000, 400)
    tracemalloc.start()
    fill(rig, "t", 40_000, 400)
    rig.crash()
    _, peak = tracemalloc.get_traced_memory()
    rig.database.fold()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * MB and held < 1 * MB  # The payloads that came meanwhile are 16 MB.
    received = rig.connect("away", expiry_s=600).payloads()
    assert list(map(int, received)) == [*range(60_000), *range(40_000)]


def test_a_message_is_written_once_however_many_wait_for_it(rig, tmp_path):
    for number in range(50):
        rig.subscriber("t", 1, f"away {number}", expiry_s=600).disconnect()
    fill(rig, "t", 100, 10_000, 10)
    assert size_of(tmp_path) < 3 * MB


@pytest.mark.parametrize("how", ["delivered", "clean start", "session expired", "messages expired"])
def test_disk_space_is_freed(rig, tmp_path, how):
    rig.subscriber("t", 1, "away", expiry_s=600).disconnect()
    sender = rig.connect("sender")
    for _ in range(60):
        sender.flood("t", [bytes(100_000)] * 10, expiry_s=300)
    assert size_of(tmp_path) > 60 * MB
    rig.wait({"session expired": 601, "messages expired": 301}.get(how, 0))
    rig.connect("away", expiry_s=600, clean_start=how == "clean start").receive()
    rig.wait(1)
    rig.database.close()
    assert size_of(tmp_path) < 20 * MB


def test_a_long_backlog_is_freed_even_if_crashes_and_a_new_session_come_between(rig):
    rig.subscriber("t", 1, "away", expiry_s=600).disconnect()
    fill(rig, "t", 2000, 10, 1)
    rig.subscriber("t", 1, "away", expiry_s=600, clean_start=True).disconnect()
    for payload in (b"1", b"2"):
        rig.publish("t", payload)
        rig.crash()
    rig.wait(10)
    assert len(list(rig.database.scan("segment/"))) == 2
    assert rig.connect("away", expiry_s=600).payloads() == [b"1", b"2"]


def test_one_offline_subscriber_does_not_keep_other_messages_on_disk(rig, tmp_path):
    rig.subscriber("rare", 1, "away", expiry_s=600).disconnect()
    reader, sender = rig.subscriber("busy", 1, expiry_s=600), rig.connect("sender")
    for _ in range(60):
        rig.disk = "stalled"
        for topic, size in [("busy", 1), ("rare", 1), ("busy", MB)]:
            sender.publish(topic, bytes(size))
        rig.disk = "ok"
        rig.settle()
        reader.receive()
        rig.commits.clear()
    assert size_of(tmp_path) < 30 * MB
    assert len(rig.connect("away", expiry_s=600).receive()) == 60


def test_clients_that_have_come_and_gone_leave_no_record(rig):
    for number in range(20):
        client = rig.subscriber(f"$share/group {number}/t", 2, expiry_s=10)
        client.subscribe("t", 2)
        client.publish("t", qos=2, retain=True, expiry_s=5)
        client.publish(f"acme/izmir/device {number}/command", expiry_s=5)
        client.drop()
    rig.wait(12)
    left = {key for initial in "abcdefghijklmnopqrstuvwxy" for key, _ in rig.database.scan(initial)}
    assert [key for key in left if "/" in key] == []
