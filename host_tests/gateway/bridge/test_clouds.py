"""A cloud's limits, announced or not; reconnecting and failover; and topic aliases."""

from collections import deque
from itertools import pairwise

import pytest

from host_tests.support.gateway.cloud import World, backlog, is_status, reading, topic
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import Connack, Disconnect
from wakepost_gateway.mqtt.properties import MAX_PROPERTIES, USER_PROPERTY, decode_properties

NODES = 'urls = ["mqtt://127.0.0.1:1", "mqtt://127.0.0.1:2", "mqtt://127.0.0.1:3"]'

# Each cloud's announced limits, then its unannounced ones: messages a second, topic levels and the longest keep-alive.
CLOUDS = {
    "aws": ('receive_maximum = 100\ntopic_alias_maximum = 8\nmaximum_packet_size = "128 kB"', 100, 8, 1200),
    "azure": ('topic_alias_maximum = 10\nmaximum_packet_size = "512 KiB"', 1000, 15, 1160),
}


def refuse_connect(world, reason, when=lambda connect: True):
    def tamper(connection, packet, upward):
        if packet.kind != packets.CONNECT or not when(packet):
            return True
        connection.answer(Connack(reason))
        return False

    world.tamper = tamper


def reconnect_gaps_s(world):
    return [after.opened_at - before.opened_at for before, after in pairwise(world.connections)]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("profile", CLOUDS)
def test_a_profile_keeps_within_the_limits_that_its_cloud_does_not_announce(profile, protocol):
    announced, rate, levels, keep_alive_s = CLOUDS[profile]
    settings = (
        f'profile = "{profile}"\nprotocol = "{protocol}"\nkeep_alive = "1h"\n[types.any]\ntopic = "any/#"'
    )
    world = World(settings, f"maximum_qos = 1\n{announced}", reachable=False)
    times = deque(maxlen=rate + 1)

    def enforce(connection, packet, upward):
        if upward and packet.kind == packets.CONNECT:
            assert 30 <= packet.keep_alive_s <= keep_alive_s
            assert not packet.properties.user()
        elif upward and packet.kind == packets.SUBSCRIBE:
            assert len(packet.subscriptions) <= 8
            assert not any(each.identifier or each.qos > 1 for each in packet.subscriptions)
        elif upward and packet.kind == packets.PUBLISH:
            times.append(world.now)
            assert len(times) <= rate or times[-1] - times[0] >= 1
            assert len(packet.message.topic.encode()) <= 256 and packet.message.topic.count("/") < levels
            assert packet.qos < 2
        return True

    world.tamper = enforce
    over_limits = [
        ("any/" + "ñ" * 130, b"long"),
        ("any" + "/x" * levels, b"deep"),
        ("any/large", bytes(600_000)),
    ]
    world.fill([(topic("alarm"), b"fire"), *over_limits, *backlog(2 * rate)])
    world.reachable = True
    world.until(lambda: len(world.received) > rate)
    world.cut()
    assert world.drain() < 5
    assert [each.topic for each in world.refused] == [name for name, _ in over_limits]
    assert len(set(world.payloads("telemetry"))) == 2 * rate and world.payloads("alarm")
    assert min(reconnect_gaps_s(world)) >= 1


def test_without_qos_2_a_message_keeps_its_identifier_across_a_power_cut():
    world = World(limits="maximum_qos = 1")
    world.drain()
    world.lose(packets.PUBACK, False)
    world.publish([(topic("alarm"), b"fire")])
    world.until(lambda: world.status.state == "waiting")
    world.restart()
    world.publish([(topic("alarm"), b"fire")])
    world.drain()
    first, repeat, other = [decode_properties(each.message.properties).user() for each in world.sent()]
    assert first == repeat != other and first[0][0] == "wakepost-id"


def test_messages_in_flight_are_adapted_to_lower_limits_after_a_reconnect():
    world = World()
    world.drain()
    world.drops_packets = True
    world.publish([(topic("alarm"), b"fire"), (topic("state"), b"s"), (topic("telemetry"), bytes(900))])
    world.new_cloud("maximum_qos = 1\nretain_available = false\nmaximum_packet_size = 500")
    world.drops_packets = False
    world.drain()
    assert (world.payloads("alarm"), world.payloads("state")) == ([b"fire"], [b"s"])
    assert [each.reason for each in world.refused] == [reasons.PACKET_TOO_LARGE]


def test_a_cloud_with_only_qos_0_still_gets_everything():
    world = World(limits="maximum_qos = 0")
    world.fill([*backlog(500), (topic("alarm"), b"fire")])
    world.drain()
    assert (len(world.payloads("telemetry")), world.payloads("alarm")) == (500, [b"fire"])


def test_a_server_keep_alive_is_obeyed():
    world = World(limits='maximum_keep_alive = "5s"')
    world.run(100)
    assert (len(world.connections), world.status.state) == (1, "connected")


def test_the_bridge_falls_back_to_mqtt_3_1_1():
    world = World()
    refuse_connect(
        world, reasons.UNSUPPORTED_PROTOCOL_VERSION, lambda it: it.properties.get(props.SESSION_EXPIRY)
    )
    world.publish([reading(1)])
    assert world.drain() < 2


def test_the_wait_starts_near_a_second_and_doubles_with_jitter_to_a_cap():
    world = World(reachable=False)
    world.run(600)
    assert all(2**number <= gap < 1.6 * 2**number for number, gap in enumerate(reconnect_gaps_s(world)[:5]))
    assert 20 <= min(reconnect_gaps_s(world)[5:]) < max(reconnect_gaps_s(world)) - 3 < 28
    assert len(world.gateway.logged("disconnect")) == 1


@pytest.mark.parametrize(
    ("reason", "kind", "tries"),
    [
        (reasons.BAD_USER_NAME_OR_PASSWORD, "credentials", range(5, 12)),
        (reasons.SERVER_BUSY, "busy", range(25, 40)),
    ],
)
def test_a_wrong_password_is_distinguished_from_a_busy_server(reason, kind, tries):
    world = World()
    refuse_connect(world, reason)
    world.run(3600)
    assert (world.status.failure.kind, world.status.failure.reason) == (kind, reason)
    assert len(world.connections) in tries
    assert bool(world.gateway.logged("alert")) == (kind == "credentials")


@pytest.mark.parametrize("status", ["true", "false"])
def test_a_forbidden_status_topic_is_explained_and_no_message_is_set_aside(status):
    def tamper(connection, packet, upward):
        if is_status(packet):
            connection.answer(Disconnect(reasons.NOT_AUTHORIZED))
            connection.cut(gracefully=True)
        return connection.alive

    world = World(f"status = {status}")
    world.tamper = tamper
    world.publish([reading(1)])
    world.run(600)
    assert world.status.refused == 0
    assert "status = false" in world.status.failure.text if status == "true" else world.payloads("telemetry")


def test_the_bridge_fails_over_to_the_node_that_answers_and_stays_there():
    world = World(urls=NODES)
    world.tamper = lambda connection, packet, upward: connection.client.address.port == 3 or connection.cut()
    world.publish([reading(1)])
    assert world.drain() < 4
    world.cut()
    world.run(5)
    assert [connection.client.address.port for connection in world.connections] == [1, 2, 3, 3]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("rounds", [1, 2, 5])
def test_eight_aliases_for_200_devices_save_at_least_what_first_come_aliases_would(rounds, live):
    def cost(aliases):
        world = World(limits=f"topic_alias_maximum = {aliases}")
        world.drain()
        before, messages = world.bytes, backlog(200 * rounds)
        for batch in [[each] for each in messages] if live else [messages]:
            world.publish(batch)
        world.drain()
        return world.bytes - before

    first_come_saving = 8 * ((rounds - 1) * (len(topic("telemetry")) - 3) - 3)
    assert cost(8) <= cost(0) - first_come_saving


@pytest.mark.parametrize("devices", [2, 30])
def test_a_backlog_sends_each_topic_only_once_though_other_topics_hold_all_the_aliases(devices):
    world = World(limits="topic_alias_maximum = 2")
    world.publish([reading(1, "first"), reading(2, "second")])
    world.drain()
    world.publish(backlog(10 * devices, devices))
    world.drain()
    assert sum(bool(packet.topic) for packet in world.sent()[2:]) == devices


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('ca = "ca.pem"', "needs TLS"),
        ('password_file = "a"\npassword_env = "B"', "Keep one"),
        ('remap = {"a/#" = "b"}', "no \\+ or #"),
        ('remap = {"a" = "c", "b" = "c/"}', "same name"),
        ("spool_size = 500", "Give its unit"),
        ('keep_alive = "0s"', "from 1s"),
    ],
)
def test_settings_that_cannot_work_are_explained(setting, cause):
    with pytest.raises(UserError, match=cause):
        World(setting)


def test_aws_gets_one_retained_message_a_second_on_a_topic_and_ends_with_the_latest():
    world, times = World('profile = "aws"'), []
    world.drain()
    world.cloud.broker.watch(topic("state"), lambda message: times.append(world.now))
    for number in range(30):
        world.publish([(topic("state"), b"%d" % number), reading(number)])
        world.run(0.1)
        assert len(world.payloads("telemetry")) == number + 1
    world.drain()
    assert world.payloads("state")[-1] == b"29"
    assert min(after - before for before, after in pairwise(times)) >= 1


def test_azure_gets_under_a_megabyte_a_second():
    world = World('profile = "azure"')
    world.delay_s = 0.001
    world.fill([(topic("telemetry", f"d{number}"), bytes(20_000)) for number in range(150)])
    assert world.drain() > 3


def test_an_alarm_with_the_most_properties_allowed_still_has_room_for_its_identifier():
    world = World(limits="maximum_qos = 1")
    world.drain()
    properties = [(USER_PROPERTY, ("a", "b"))] * MAX_PROPERTIES
    world.gateway.connect("sensor").publish(topic("alarm"), b"fire", 2, properties=properties)
    world.drain()
    (sent,) = world.sent()
    assert len(decode_properties(sent.message.properties).user()) == MAX_PROPERTIES + 1
    assert world.payloads("alarm") == [b"fire"]
