"""Each limit allows use up to its value, refuses just past it, and allows use again once there is room."""

import tracemalloc

import pytest

from host_tests.support.gateway.rig import SECRET, SITE, Rig, accounts_of, publish_packet, will_of
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V311, Ack, Connect, Packet, Subscribe, Subscription, Unsubscribe


def rig_with_limits(setting, **options):
    return Rig(f"[limits]\n{setting}", **options)


@pytest.mark.parametrize("maximum", [0, 1])
def test_maximum_qos(maximum):
    rig = rig_with_limits(f"maximum_qos = {maximum}")
    client = rig.connect("a")
    assert client.subscribe("t", 2) == maximum
    client.publish("t", qos=maximum + 1)
    assert client.close_reason == rig.connect("b", will=will_of("t", qos=maximum + 1)).close_reason == 0x9B


def test_retain_available():
    rig = rig_with_limits("retain_available = false")
    client = rig.connect("a")
    client.publish("t", retain=True)
    assert client.close_reason == rig.connect("b", will=will_of("t", retain=True)).close_reason == 0x9A


@pytest.mark.parametrize(
    ("feature", "subscription", "reason"),
    [
        ("wildcard_subscription", Subscription("a/+"), 0xA2),
        ("wildcard_subscription", Subscription("$share/group/#"), 0xA2),
        ("shared_subscription", Subscription("$share/group/t"), 0x9E),
        ("subscription_identifier", Subscription("t", identifier=1), 0xA1),
    ],
)
def test_a_feature_that_connack_ruled_out_is_a_protocol_error(feature, subscription, reason):
    client = rig_with_limits(f"{feature}_available = false").connect("a")
    assert client.subscribe("plain") == 1
    client.send(Subscribe(1, [subscription]))
    assert client.close_reason == reason


def test_in_311_a_feature_that_is_turned_off_fails_only_that_subscription():
    client = rig_with_limits("wildcard_subscription_available = false").connect("a", V311)
    assert client.subscribe("#") == 0x80
    assert not client.closed


def test_receive_maximum_counts_qos_2_until_it_is_released():
    client = rig_with_limits("receive_maximum = 2").connect("a")
    for packet in [publish_packet("t", qos=2, packet_id=n) for n in (1, 2, 2)]:
        client.send(packet)
    client.send(Ack(packets.PUBREL, 1), publish_packet("t", qos=2, packet_id=3), publish_packet("t", qos=0))
    assert not client.closed
    client.send(publish_packet("t", qos=1, packet_id=4))
    assert client.close_reason == 0x93


def test_receive_maximum_counts_qos_1_until_it_is_acknowledged():
    client = rig_with_limits("receive_maximum = 2").connect("a")
    for _ in range(5):
        assert client.flood("t", [b"x"] * 2) == [0x10] * 2
    client.flood("t", [b"x"] * 3)
    assert client.close_reason == 0x93


def test_receive_maximum_does_not_apply_to_a_311_client():
    assert rig_with_limits("receive_maximum = 2").connect("a", V311).flood("t", [b"x"] * 50) == [0] * 50


@pytest.mark.parametrize("maximum", [0, 3])
def test_topic_alias_maximum(maximum):
    client = rig_with_limits(f"topic_alias_maximum = {maximum}").connect("a")
    client.send(publish_packet("t", alias=maximum))
    assert not client.closed
    client.send(publish_packet("t", alias=maximum + 1))
    assert client.close_reason == 0x94


def test_maximum_packet_size_is_judged_from_the_header_alone():
    fits, too_large = (encode(publish_packet("t", bytes(size))) for size in (991, 992))
    client = rig_with_limits(f"maximum_packet_size = {len(fits)}").connect("a")
    client.send(fits)
    assert client.take()[0].reason == 0x10
    client.send(too_large[:3])
    assert client.close_reason == 0x95


def test_a_connect_far_larger_than_any_real_one_is_refused_from_its_first_bytes():
    client = Rig().open(anonymous=False)
    padding = props.Properties([(props.USER_PROPERTY, ("", "x" * 60_000))] * 20)
    client.send(encode(Connect("a", properties=padding))[:20])
    assert client.close_reason == 0x95


def test_only_100_connections_at_once_may_buffer_a_large_connect():
    rig, connect_packet = Rig(), encode(Connect("", will=will_of("t", bytes(60_000))))
    clients = [rig.open() for _ in range(101)]
    for client in clients:
        client.send(connect_packet[:-1])
    assert [client.closed for client in clients] == [False] * 100 + [True]
    assert rig.connect("small").connack.reason == 0
    clients[0].send(connect_packet[-1:])
    assert clients[0].take()[0].reason == 0


def test_the_length_of_a_client_identifier():
    assert [Rig().connect("x" * length).connack.reason for length in (1024, 1025)] == [0, 0x85]


def test_the_number_of_properties():
    client, pair = Rig().connect("a"), (props.USER_PROPERTY, ("", ""))
    assert client.publish(f"{SITE}/sensor/command", properties=[pair] * 1000).reason == 0
    client.publish("t", properties=[pair] * 1001)
    assert client.close_reason == 0x97


def test_what_is_sent_ahead_of_connack_is_bounded():
    rig = rig_with_limits('maximum_packet_size = "10 kB"', accounts=accounts_of(ayse=([], ["#"])))
    client = rig.open()
    client.send(Connect("a", username="ayse", password=SECRET), *[publish_packet("t", bytes(5000))] * 4)
    assert client.close_reason == 0x97


def test_the_limit_on_connections(version):
    rig = rig_with_limits("connections = 2")
    first, _ = rig.connect("a"), rig.connect("b")
    assert rig.connect("c", version).close_reason == (0x88 if version == V311 else 0x89)
    assert rig.connect("b", version).connack.reason == 0
    first.disconnect()
    assert rig.connect("c", version).connack.reason == 0


def test_connections_that_send_nothing_are_limited_too():
    rig = rig_with_limits("connections = 2")
    silent = [rig.open() for _ in range(1100)]
    rig.settle()
    assert sum(not client.closed for client in silent) == 1002


def test_the_limit_on_sessions():
    rig = rig_with_limits("sessions = 2")
    rig.connect("a", expiry_s=10).disconnect()
    rig.connect("b", expiry_s=100).disconnect()
    assert rig.connect("c").close_reason == 0x97
    assert rig.connect("b", expiry_s=100).connack.session_present
    rig.wait(11)
    assert rig.connect("c").connack.reason == 0


def test_connect_timeout_is_not_extended_by_sending_slowly():
    rig = rig_with_limits('connect_timeout = "5s"')
    slow, prompt = rig.open(), rig.connect("a")
    for byte in encode(Connect("slow"))[:5]:
        assert not slow.closed
        slow.send(bytes([byte]))
        rig.wait(1.01)
    assert slow.closed and not prompt.closed


def test_failed_logins():
    rig = rig_with_limits("failed_logins = 2")
    assert [rig.log_in(f"guess {n}").close_reason for n in range(3)] == [0x86, 0x86, 0x9F]


def test_pending_password_checks_are_limited():
    rig = rig_with_limits("failed_logins = 1000", accounts=accounts_of(ayse=([], [])))
    rig.machine.check_password = lambda hashed, password, done: None
    refusals = [rig.log_in("ayse", password=b"%d" % n).close_reason for n in range(201)]
    assert refusals == [None] * 200 + [0x89]


def test_topic_levels():
    rig = rig_with_limits("topic_levels = 20")
    client, deepest = rig.connect("a"), "/".join("x" * 20)
    assert client.subscribe(deepest) == client.subscribe(f"$share/group/{deepest}") == 1
    assert client.publish(deepest).reason == 0
    assert client.subscribe(deepest + "/#") == 0x8F
    assert (
        client.publish(deepest + "/").reason
        == rig.connect("b", will=will_of(deepest + "/")).close_reason
        == 0x90
    )


@pytest.mark.parametrize("key", ["subscriptions", "total_subscriptions"])
def test_the_limits_on_subscriptions(key):
    rig = rig_with_limits(f"{key} = 2")
    client = rig.connect("a")
    assert [client.subscribe(each) for each in ("a", "$share/group/b", "c", "a")] == [1, 1, 0x97, 1]
    assert rig.connect("b").subscribe("c") == (1 if key == "subscriptions" else 0x97)
    client.send(Unsubscribe(1, ["a"]))
    assert client.subscribe("c") == 1


def test_a_long_filter_counts_as_several_subscriptions():
    device = Rig(accounts=accounts_of("sensor")).log_in("sensor")
    reasons = [device.subscribe(f"$share/{n:060000}/{SITE}/sensor/config") for n in range(100)]
    assert reasons[0] == 1 and reasons[-1] == 0x97


def test_retained_size():
    rig = rig_with_limits('retained_size = "25 kB"')
    subscriber = rig.subscriber("c")
    assert [rig.publish(topic, bytes(10_000), retain=True).reason for topic in "abca"] == [16, 16, 0x97, 16]
    assert subscriber.payloads() == []
    rig.crash()
    assert rig.publish("c", bytes(10_000), retain=True).reason == 0x97
    rig.publish("a", b"", retain=True)
    assert rig.publish("c", bytes(10_000), retain=True).reason == 0x10


def test_retained_size_limits_retained_wills_too():
    rig = rig_with_limits('retained_size = "100 kB"')
    for number in range(100):
        rig.connect("a", will=will_of(f"t/{number}", bytes(10_000), retain=True)).drop()
    assert 9 <= len(rig.subscriber("#").receive()) <= 20


def test_the_limit_on_commands_for_one_device():
    rig = rig_with_limits("commands = 2")
    assert [rig.publish(f"{SITE}/{name}/command").reason for name in "aaab"] == [0, 0, 0x97, 0]
    rig.subscriber(f"{SITE}/a/command", 2, "a").receive()
    assert rig.publish(f"{SITE}/a/command").reason == 0


def test_command_size():
    rig = rig_with_limits('command_size = "25 kB"')
    assert [rig.publish(f"{SITE}/{name}/command", bytes(10_000)).reason for name in "abc"] == [0, 0, 0x97]
    rig.wait(3601)
    assert rig.publish(f"{SITE}/c/command", bytes(10_000)).reason == 0


@pytest.mark.parametrize("topic_filter", ["t", "$share/group/t"])
@pytest.mark.parametrize("setting", ["queue_messages = 3", 'queue_size = "2.5 kB"'])
def test_a_full_queue_drops_the_newest_messages_for_that_subscriber_alone_and_logs_it(setting, topic_filter):
    rig = rig_with_limits(setting)
    rig.subscriber(topic_filter, 1, "away", expiry_s=600).disconnect()
    present, payloads = rig.subscriber("t", expiry_s=600), [bytes([number]) * 1000 for number in range(10)]
    for payload in payloads:
        assert rig.publish("t", payload).reason == 0
        assert present.payloads() == [payload]
    rig.wait(11)
    assert [event.reason for event in rig.logged("drop")] == [0x97, 0x97]
    assert "6 more" in rig.logged("drop")[1].text
    assert rig.subscriber("$SYS/broker/publish/messages/dropped").payloads() == [b"7"]
    away = rig.connect("away", expiry_s=600)
    assert away.payloads() == payloads[:3]
    rig.publish("t")
    assert away.payloads() == [b"x"]


@pytest.mark.parametrize("topic_filter", ["t", "$share/group/t"])
@pytest.mark.parametrize("clean_start", [False, True])
def test_a_stored_queue_warns_before_it_drops_and_its_loss_stays_a_problem(topic_filter, clean_start):
    rig = rig_with_limits("queue_messages = 10")
    rig.subscriber(topic_filter, 1, "away", expiry_s=600).disconnect()

    def problems_after(count):
        for _ in range(count):
            rig.publish("t")
        rig.wait(11)
        return {each.level: each.text for each in rig.problems.current()}

    assert problems_after(8) == {}
    ((level, text),) = problems_after(1).items()
    assert level == "warning" and ("away" in text or topic_filter in text)
    assert "dropped 4 messages" in problems_after(5)["critical"]
    assert len(rig.connect("away", expiry_s=600, clean_start=clean_start).payloads()) == 10 * (
        not clean_start
    )
    assert problems_after(0).keys() == {"critical"}
    rig.crash()
    assert "dropped 4 messages" in problems_after(0)["critical"]


def test_a_client_that_sends_but_never_reads_is_closed():
    rig = rig_with_limits('memory_queue_size = "1 kB"')
    client = rig.connect("a")
    client.stop_reading()
    client.send(encode(Packet(packets.PINGREQ)) * 510_000)
    assert client.close_reason == 0x97


def test_the_route_cache_is_bounded():
    client = Rig().connect("a")
    tracemalloc.start()
    for number in range(1500):
        client.publish(f"{number:060000}", qos=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40_000_000  # The topics are 90 MB.


def test_the_size_of_the_brokers_topic_aliases_is_bounded_however_many_the_client_allows():
    client = Rig().subscriber("#", properties=[(props.TOPIC_ALIAS_MAXIMUM, 65_535)])
    for number in range(200):
        client.publish(f"{number:060000}", qos=0)
    assert sum(len(each.topic) for each in client.receive() if each.alias) < 1_000_000


def test_pending_wills_are_bounded_but_a_small_one_always_fits():
    rig, reasons = Rig(), []
    for number in range(1500):
        client = rig.connect(f"{number}", expiry_s=60, will=will_of("t", bytes(60_000), delay_s=60))
        reasons.append(client.connack.reason)
        rig.commits.clear()
        client.drop()
    assert reasons[0] == 0 and reasons[-1] == 0x97
    assert rig.connect("sensor", expiry_s=60, will=will_of("t", delay_s=60)).connack.reason == 0
    rig.wait(61)
    assert rig.connect("late", will=will_of("t", bytes(60_000))).connack.reason == 0
