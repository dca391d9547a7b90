"""One client's long job is spread over turns, so that the others are served meanwhile, and still gets done."""

from host_tests.support.gateway.rig import publish_packet
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Connect, Subscribe, Subscription


def send_and_run_one_turn(client, *sent):
    client.rig.core.begin_turn()
    client.connection.receive(b"".join(map(encode, sent)))
    client.rig.core.end_turn()


def test_many_searches_of_the_retained_messages_are_spread_over_turns(rig):
    for group in range(50):
        rig.connect("b").send(*[publish_packet(f"{group}/{n}", qos=0, retain=True) for n in range(100)])
    client = rig.connect("a")
    send_and_run_one_turn(client, *[Subscribe(1, [Subscription(f"+/{n}")]) for n in range(100)])
    assert len(client.take(packets.SUBACK)) == 100
    assert len(client.inbox) < 1000
    rig.settle()
    assert len(client.receive()) == 5000


def test_dropping_a_long_backlog_of_expired_messages_is_spread_over_turns(rig):
    rig.subscriber("t", 1, "a", expiry_s=600).disconnect()
    for _ in range(5):
        rig.connect("b").flood("t", [b"stale"] * 4000, expiry_s=5)
    rig.publish("t", b"fresh")
    rig.wait(10)
    client = rig.open()
    send_and_run_one_turn(client, Connect("a", clean_start=False))
    assert 0 < rig.broker.sys_counters()["publish/messages/dropped"] < 5000
    rig.settle()
    assert client.payloads() == [b"fresh"]
