"""QoS 1 and 2 packet by packet (sections 4.3, 4.4, 4.6 and 4.9), and output that waits for its commit."""

import pytest

from host_tests.support.gateway.rig import Rig, publish_packet
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import (
    PINGREQ,
    PINGRESP,
    PUBACK,
    PUBCOMP,
    PUBLISH,
    PUBREC,
    PUBREL,
    SUBACK,
    Ack,
    Packet,
    Subscribe,
    Subscription,
)


def receive_maximum(size):
    return [(props.RECEIVE_MAXIMUM, size)]


def kinds_and_ids(client):
    return [(packet.kind, packet.packet_id) for packet in client.take()]


def test_a_repeated_qos_2_message_is_acknowledged_but_forwarded_once_until_released(rig):
    subscriber, client = rig.subscriber("t"), rig.connect("a")
    client.send(publish_packet("t", b"1", 2, 5), publish_packet("t", b"1", 2, 5, duplicate=True))
    client.send(Ack(PUBREL, 5), publish_packet("t", b"2", 2, 5))
    assert kinds_and_ids(client) == [(PUBREC, 5), (PUBREC, 5), (PUBCOMP, 5), (PUBREC, 5)]
    assert subscriber.payloads() == [b"1", b"2"]


def test_a_refused_qos_2_message_frees_its_identifier(rig):
    subscriber, client = rig.subscriber("t"), rig.connect("a")
    client.send(publish_packet("$SYS/t", qos=2), publish_packet("t", qos=2))
    assert subscriber.payloads() == [b"x"]


def test_a_repeated_qos_1_message_is_new_and_its_dup_flag_is_not_forwarded(rig):
    subscriber = rig.subscriber("t")
    rig.connect("a").send(publish_packet("t"), publish_packet("t", duplicate=True))
    assert [each.duplicate for each in subscriber.receive()] == [False, False]


def test_an_unknown_identifier_is_answered_where_the_standard_has_an_answer(rig):
    client = rig.connect("a")
    client.send(Ack(PUBACK, 9), Ack(PUBCOMP, 9), Ack(PUBREL, 9), Ack(PUBREC, 9))
    assert [(ack.kind, ack.reason) for ack in client.take()] == [(PUBCOMP, 0x92), (PUBREL, 0x92)]
    assert not client.closed


@pytest.mark.parametrize(("qos", "answer"), [(1, PUBREC), (1, PUBCOMP), (2, PUBACK), (2, PUBCOMP)])
def test_the_wrong_acknowledgement_is_a_protocol_error_and_settles_nothing(rig, qos, answer):
    client = rig.subscriber("t", 2, "a", expiry_s=60)
    rig.publish("t", qos=qos)
    client.send(Ack(answer, client.take()[0].packet_id))
    assert client.close_reason == 0x82
    assert rig.connect("a", expiry_s=60).payloads() == [b"x"]


@pytest.mark.parametrize(("qos", "answer"), [(1, PUBACK), (2, PUBREC)])
def test_a_message_that_the_client_refuses_is_not_sent_again(rig, qos, answer):
    client = rig.subscriber("t", 2, "a", expiry_s=60, properties=receive_maximum(1))
    rig.publish("t", b"refused", qos)
    rig.publish("t", b"next", qos)
    client.send(Ack(answer, client.take()[0].packet_id, 0x80))
    assert client.payloads() == [b"next"]
    assert rig.connect("a", expiry_s=60).inbox == []


@pytest.mark.parametrize("restart", [False, True])
def test_unacknowledged_packets_are_resent_on_reconnecting_and_only_then(rig, version, restart):
    client = rig.subscriber("t", 2, "a", version=version, expiry_s=6000)
    for qos in (2, 1, 1, 2):
        rig.publish("t", qos=qos)
    ids = [each.packet_id for each in client.take()]
    client.send(Ack(PUBREC, ids[0]), Ack(PUBACK, ids[2]))
    rig.wait(1000)
    assert kinds_and_ids(client) == [(PUBREL, ids[0])]
    client.drop()
    rig.publish("t", b"new")
    if restart:
        rig.crash()
    client = rig.connect("a", version, expiry_s=6000)
    assert [each.duplicate for each in client.inbox[1:]] == [True, True, False]
    assert kinds_and_ids(client)[:3] == [(PUBREL, ids[0]), (PUBLISH, ids[1]), (PUBLISH, ids[3])]


def test_the_clients_receive_maximum_holds_back_only_qos_1_and_2(rig):
    client = rig.subscriber("t", properties=receive_maximum(2))
    for qos in (2, 1, 1, 1, 0):
        rig.publish("t", qos=qos)
    sent = client.take()
    assert [each.qos for each in sent] == [2, 1, 0]
    client.send(Ack(PUBREC, sent[0].packet_id), Packet(PINGREQ))
    assert [each.kind for each in client.take()] == [PUBREL, PINGRESP]
    client.send(Ack(PUBCOMP, sent[0].packet_id))
    assert [each.kind for each in client.take()] == [PUBLISH]


def test_resends_obey_a_smaller_receive_maximum(rig):
    rig.subscriber("t", 1, "a", expiry_s=60, properties=receive_maximum(10))
    payloads = [b"%d" % number for number in range(12)]
    rig.connect("b").flood("t", payloads)
    client = rig.connect("a", expiry_s=60, properties=receive_maximum(2))
    assert len(client.inbox) == 2
    assert client.payloads() == payloads


def test_identifiers_wrap_round_but_never_onto_one_that_is_in_use(rig):
    client, sender, seen = rig.subscriber("t", 1), rig.connect("b"), []
    sender.publish("t")
    (stuck,) = client.take()
    for _ in range(17):
        sender.flood("t", [b""] * 4000)
        seen += [each.packet_id for each in client.receive()]
    assert stuck.packet_id not in seen
    client.send(Ack(PUBACK, stuck.packet_id))
    assert len(seen) + len(client.receive()) == 68_000


@pytest.mark.parametrize(
    ("request_", "answer"),
    [
        (publish_packet("queued"), PUBACK),
        (publish_packet("t", retain=True), PUBACK),
        (publish_packet("acme/izmir/sensor/command"), PUBACK),
        (publish_packet("t", qos=2), PUBREC),
        (Ack(PUBREL, 1), PUBCOMP),
        (Subscribe(1, [Subscription("t")]), SUBACK),
    ],
    ids=["queued", "retained", "command", "QoS 2", "PUBREL", "SUBSCRIBE"],
)
def test_an_acknowledgement_of_durable_state_waits_for_a_synced_commit(rig, request_, answer):
    rig.subscriber("queued", expiry_s=60).disconnect()
    client = rig.connect("a", expiry_s=60)
    rig.disk = "stalled"
    client.send(request_)
    rig.wait(5)
    assert client.inbox == []
    rig.disk = "ok"
    rig.settle()
    assert [each.kind for each in client.take()] == [answer]
    assert rig.commits[-1].sync


def test_traffic_that_touches_no_durable_state_does_not_wait_for_the_disk(rig):
    rig.disk = "stalled"
    assert rig.connect("durable", expiry_s=60).connack is None
    subscriber = rig.subscriber("t")
    assert [rig.publish("t", qos=qos).reason for qos in (1, 2)] == [0, 0]
    assert len(subscriber.receive()) == 2


def test_all_that_arrives_during_a_commit_shares_the_next_commit():
    rig = Rig()
    rig.subscriber("t", expiry_s=60).disconnect()
    senders = [rig.connect(f"sender {number}") for number in range(50)]
    rig.disk, before = "stalled", len(rig.commits)
    for sender in senders:
        sender.publish("t")
    rig.disk = "ok"
    rig.settle()
    assert all(kinds_and_ids(sender) == [(PUBACK, 1)] for sender in senders)
    assert len(rig.commits) - before == 2


def test_a_qos_2_message_is_not_forwarded_while_a_crash_could_make_its_sender_repeat_it(rig):
    subscriber, sender = rig.subscriber("t"), rig.connect("a", expiry_s=60)
    rig.disk = "stalled"
    sender.publish("t", qos=2)
    assert subscriber.inbox == []
    rig.disk = "ok"
    rig.settle()
    assert subscriber.payloads() == [b"x"]


def test_each_step_of_sending_at_qos_2_is_on_disk_before_the_client_sees_it(rig):
    client = rig.subscriber("t", 2, "a", expiry_s=60, properties=receive_maximum(1))
    rig.publish("t", qos=1)
    rig.publish("t", qos=2)
    for answer, step in [(PUBACK, PUBLISH), (PUBREC, PUBREL)]:
        rig.disk = "stalled"
        client.send(Ack(answer, client.take()[0].packet_id))
        assert client.inbox == []
        rig.disk = "ok"
        rig.settle()
        assert [each.kind for each in client.inbox] == [step]


def test_a_connection_that_was_waiting_to_close_is_closed_when_its_commit_fails(rig):
    client = rig.connect("a")
    rig.disk = "stalled"
    client.publish("t", retain=True)
    client.disconnect()
    rig.disk = "full"
    rig.settle()
    assert client.closed and client.inbox == []
