"""All that clients make the gateway hold stays within `limits.memory`, and nothing acknowledged is lost to it."""

import gc
import tracemalloc

import pytest

from host_tests.support.gateway.rig import SITE, Rig, publish_packet, will_of
from wakepost_gateway.config.units import parse_size
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Ack, Disconnect
from wakepost_gateway.mqtt.properties import RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM
from wakepost_gateway.net.system import usable_memory_bytes


def rig_with(memory="4 MB", settings=""):
    return Rig(f'[limits]\nmemory = "{memory}"\n{settings}')


def usage(rig):
    return rig.core.services.memory.usage()


def numbered(count, size):
    return [b"%d" % number + bytes(size) for number in range(count)]


def test_the_default_is_half_of_the_machine(rig):
    assert rig.core.services.memory.limit == rig.machine.memory_bytes // 2


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/system.slice/a.service",
            {
                "system.slice/a.service/memory.max": "max",
                "system.slice/memory.max": "256000000",
            },
        ),
        ("0::/", {"memory.max": "512000000", "memory.high": "256000000"}),
        ("4:memory:/docker/abc\n1:cpu:/", {"memory/memory.limit_in_bytes": "256000000"}),
    ],
)
def test_a_cgroups_limit_counts_as_the_machines_memory(own, files, tmp_path):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_memory_bytes(tmp_path, tmp_path / "own") == 256_000_000


def test_a_budget_without_a_unit_is_refused():
    with pytest.raises(UserError, match="300 MB"):
        rig_with("300")


def test_offline_sessions_hold_no_message_even_after_a_restart():
    rig, payloads = rig_with("1 GB"), numbered(200, 2000)
    clients = [rig.subscriber("t", 1, f"{number}", expiry_s=600) for number in range(10)]
    rig.connect("publisher").flood("t", payloads)
    for client in clients[:5]:
        client.drop()
    rig.crash()
    assert [each.unacknowledged() for each in rig.broker.sessions.by_client.values()] == [[]] * 10
    assert usage(rig)["messages"] == 0
    resumed = [rig.connect(f"{number}", expiry_s=600) for number in range(10)]
    in_flight = [
        delivery for each in rig.broker.sessions.by_client.values() for delivery in each.unacknowledged()
    ]
    assert (len(in_flight), len({id(each.message) for each in in_flight})) == (2000, 200)
    for client in resumed:
        assert all(packet.duplicate for packet in client.inbox)
        assert client.payloads() == payloads


@pytest.mark.parametrize("restart", [False, True])
def test_a_resumed_session_continues_each_exchange_where_it_stopped(restart):
    rig = rig_with()
    client = rig.subscriber("t", 2, "a", expiry_s=600)
    for payload in numbered(4, 0):
        rig.publish("t", payload, qos=2)
    ids = [packet.packet_id for packet in client.take()]
    client.send(Ack(packets.PUBREC, ids[1]), Ack(packets.PUBCOMP, ids[1]), Ack(packets.PUBREC, ids[2]))
    client.drop()
    if restart:
        rig.wait(1)
        rig.crash()
    client = rig.connect("a", expiry_s=600, properties=[(RECEIVE_MAXIMUM, 1)])
    # Early: a PUBREL now would let the resend arrive as a new message.
    client.send(Ack(packets.PUBREC, ids[3]))
    assert [(packet.kind, packet.packet_id) for packet in client.inbox] == [(packets.PUBLISH, ids[0])]
    assert client.payloads() == [b"0", b"3"]
    assert rig.broker.sessions.by_client["a"].queued == 0


@pytest.mark.parametrize("share", ["", "$share/group/"])
@pytest.mark.parametrize("expiry_s", [0, 600])
def test_stalled_subscribers_stay_within_the_budget_and_miss_nothing(expiry_s, share):
    rig, payloads = rig_with(), numbered(60, 5000)
    stalled = [rig.subscriber(f"{share}{number}", 1, expiry_s=expiry_s) for number in range(17)]
    publisher, healthy = rig.connect("publisher"), rig.subscriber("0", 1)
    for number, client in enumerate(stalled):
        client.stop_reading()
        assert publisher.flood(f"{number}", payloads) == [0] * 60
        assert usage(rig)["messages"] < 700_000
    assert healthy.payloads() == payloads
    rig.wait(30)
    for client in stalled:
        client.resume_reading()
        assert client.payloads() == payloads
    rig.wait(1)
    assert usage(rig)["messages"] == rig.broker.queue_limits.total_bytes == 0


def test_when_neither_memory_nor_disk_has_room_the_publisher_is_refused():
    rig, payloads = rig_with(), numbered(200, 5000)
    stalled, publisher = rig.subscriber("t", 1), rig.connect("publisher")
    stalled.stop_reading()
    rig.disk = "full"
    rig.publish("retained", retain=True)
    reasons = publisher.flood("t", payloads)
    assert set(reasons) == {0, 0x97}
    stalled.resume_reading()
    assert stalled.payloads() == payloads[: reasons.count(0)]


def test_a_restart_deletes_what_overflowed_to_disk():
    rig = rig_with()
    rig.subscriber("t", 1).stop_reading()
    rig.connect("publisher").flood("t", numbered(200, 5000))
    rig.wait(1)
    assert rig.broker.queue_limits.total_bytes > 500_000
    rig.crash()
    rig.wait(1)
    assert rig.broker.queue_limits.total_bytes == 0


def test_a_publisher_that_outruns_the_disk_waits_and_its_last_packets_still_count():
    rig, payloads = rig_with(), numbered(100, 5000)
    rig.subscriber("t", 1, "away", expiry_s=600).disconnect()
    publisher, watcher = rig.connect("publisher", will=will_of("will")), rig.subscriber("will")
    rig.disk = "stalled"
    publisher.send(*[publish_packet("t", each, 1, publisher.next_id()) for each in payloads], Disconnect())
    assert publisher.connection.waiting and rig.core.services.memory.unsaved < 100_000
    publisher.drop()
    rig.disk = "ok"
    assert rig.connect("away", expiry_s=600).payloads() == payloads
    assert watcher.payloads() == []


def test_large_packets_take_turns():
    rig, packet = rig_with(), encode(publish_packet("t", bytes(500_000)))
    clients = [rig.connect(f"{number}") for number in range(6)]
    for client in clients:
        client.send(packet[:1000])
    assert [client.connection.waiting for client in clients] == [False] * 3 + [True] * 3
    for client in clients:
        assert not client.connection.waiting
        client.send(packet[1000:])
        assert client.take()[0].kind == packets.PUBACK


def test_large_packets_that_end_together_do_not_all_join_one_commit():
    rig, packet = rig_with(), encode(publish_packet("t", bytes(300_000)))
    rig.subscriber("t", 1, "away", expiry_s=600).disconnect()
    clients = [rig.connect(f"{number}") for number in range(4)]
    rig.disk = "stalled"
    for part in (packet[:1000], packet[1000:]):
        for client in clients:
            client.send(part)
    assert rig.core.services.memory.unsaved < 310_000
    rig.disk = "ok"
    rig.settle()
    assert [client.take()[0].reason for client in clients] == [0] * 4


def test_clients_that_keep_the_budget_full_are_closed_largest_first():
    rig = rig_with()
    subscriber, small, large = rig.subscriber("t"), rig.connect("small"), rig.connect("large")
    small.send(encode(publish_packet("t", bytes(100_000)))[:1000])
    large.send(encode(publish_packet("t", bytes(1_900_000)))[:1000])
    rig.publish("t", b"waits")
    rig.wait(5.1)
    assert (small.close_reason, large.close_reason) == (None, 0x97)
    assert "limits.memory" in rig.logged("disconnect")[0].text
    assert subscriber.payloads() == [b"waits"]


def store_session(rig, number):
    client = rig.connect(f"{number}", expiry_s=600)
    client.drop()
    return client.connack.reason


def store_subscription(rig, number):
    client = rig.connect("a", expiry_s=600)
    return client.subscribe(f"{number}/+/a/b/c/#")


def store_will(rig, number):
    client = rig.connect(f"{number}", expiry_s=600, will=will_of("t", bytes(5000), delay_s=600))
    client.drop()
    return client.connack.reason


def store_retained(rig, number):
    return rig.publish(f"a/{number}/b", bytes(100), retain=True).reason


def store_command(rig, number):
    return rig.publish(f"{SITE}/{number}/command", bytes(2000)).reason


@pytest.mark.parametrize(
    "store", [store_session, store_subscription, store_will, store_retained, store_command]
)
def test_stored_state_is_refused_past_its_part_and_loads_again_within_the_budget(store):
    rig = rig_with("1 MB")
    assert next(number for number in range(2000) if store(rig, number) == 0x97) > 50
    assert "memory" in rig.logged("refusal")[0].text
    rig.wait(2)
    assert "limits.memory" in rig.problems.get("memory").text
    assert rig.subscriber("for/an/operator").connack.reason == 0
    gc.collect()
    tracemalloc.start()
    rig.crash()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_300_000


def test_readings_from_made_up_devices_stay_within_the_budget():
    rig = rig_with("1 MB")
    client = rig.connect("a")
    for kind in ("telemetry", "count", "diagnostics"):
        client.send(*[publish_packet(f"{SITE}/{number}/{kind}", bytes(2000), 0) for number in range(1000)])
    assert 500_000 < sum(usage(rig).values()) < 750_000


def test_connections_are_told_to_try_later_and_give_back_all_that_they_held():
    rig = rig_with("1 MB")
    clients = [
        rig.connect(f"{n}", properties=[(TOPIC_ALIAS_MAXIMUM, 100)], will=will_of("t")) for n in range(150)
    ]
    assert clients[0].connack.reason == 0 and clients[-1].close_reason == 0x89
    clients[0].subscribe("$share/group/#")
    clients[0].send(publish_packet("t", qos=2, alias=1), encode(publish_packet("t", bytes(9000)))[:20])
    for client in clients:
        client.drop()
    assert {kind for kind, size in usage(rig).items() if size} <= {"caches"}
    assert rig.connect("later").connack.reason == 0


def test_the_queues_on_disk_are_bounded_together_and_a_shared_message_counts_once():
    rig, payloads = rig_with(settings='total_queue_size = "200 kB"'), numbered(30, 10_000)
    for number in range(20):
        rig.subscriber("t", 1, f"{number}", expiry_s=600).disconnect()
    present = rig.subscriber("t", 1, expiry_s=600)
    for payload in payloads:
        rig.publish("t", payload)
        assert present.payloads() == [payload]
    assert 170_000 < rig.broker.queue_limits.total_bytes < parse_size("200 kB")
    assert "limits.total_queue_size" in rig.logged("drop")[0].text
    assert rig.connect("0", expiry_s=600).payloads() == payloads[:18]
