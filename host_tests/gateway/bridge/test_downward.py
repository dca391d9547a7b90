"""Commands and config from the cloud, and the replies to them."""

import pytest

from host_tests.support.gateway.cloud import World, topic
from host_tests.support.gateway.rig import SITE
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.properties import decode_properties


def connected(*arguments, **options):
    world = World(*arguments, **options)
    world.drain()
    return world


def connect_device(world):
    device = world.gateway.connect("d1")
    device.subscribe(topic("command"), 2)
    return device


def config(world):
    return world.gateway.broker.retained.get(topic("config")).payload


def test_a_command_sent_in_an_outage_waits_in_the_cloud_and_keeps_its_expiry():
    world = connected()
    world.outage()
    world.cloud.publish(topic("command"), b"late", 2, expiry_s=50)
    world.cloud.publish(topic("command"), b"read", 2, expiry_s=500)
    world.run(100)
    waited_s = 100 + world.drain()
    (command,) = connect_device(world).receive()
    assert (command.message.payload, command.expiry_s) == (b"read", pytest.approx(500 - waited_s, abs=2))


@pytest.mark.parametrize("qos", [1, 2])
def test_a_command_is_on_disk_before_it_is_acknowledged(qos):
    world = connected()
    world.gateway.disk = "stalled"
    world.cloud.publish(topic("command"), b"read", qos)
    world.run(5)
    assert not world.sent(packets.PUBLISH + qos)
    world.gateway.disk = "ok"
    world.until(lambda: world.sent(packets.PUBLISH + qos))
    world.restart()
    assert connect_device(world).payloads() == [b"read"]


def test_a_subscription_does_not_take_the_packet_identifier_of_a_message_in_flight():
    world = connected()
    world.drops_packets = True
    world.publish([(topic("count"), b"1"), (topic("count"), b"2")], 2)
    world.run(1)
    world.restart('[types.valve]\nway = "down"')
    world.drops_packets = False
    world.drain()
    (subscribe,) = [each for each in world.connection.sent if each.kind == packets.SUBSCRIBE]
    in_flight = {
        each.packet_id for each in world.connection.sent if each.kind == packets.PUBLISH and each.qos
    }
    assert len(in_flight) == 2
    assert subscribe.packet_id not in in_flight


def test_commands_stay_in_the_cloud_while_the_disk_is_full():
    world = connected()
    world.gateway.disk = "full"
    for payload in b"1", b"2":
        world.cloud.publish(topic("command"), payload, 1)
        world.run(20)
    assert not world.sent(packets.PUBACK)
    world.gateway.disk = "ok"
    world.drain()
    assert connect_device(world).payloads() == [b"1", b"2"]


def test_a_command_that_a_qos_1_cloud_resends_is_delivered_once():
    world = connected(limits="maximum_qos = 1")
    world.lose(packets.PUBACK, True)
    world.cloud.publish(topic("command"), b"toggle")
    world.until(lambda: world.status.state == "waiting")
    world.restart()
    world.drain()
    assert connect_device(world).payloads() == [b"toggle"]
    world.cloud.publish(topic("command"), b"toggle")
    world.run(1)
    assert connect_device(world).payloads() == [b"toggle"]


@pytest.mark.parametrize("remap", ["", f'remap = {{"{SITE}" = "far"}}'])
@pytest.mark.parametrize("response_topic", ["app/answers", "far/d1/reply", f"{SITE}/answers/7"])
def test_the_answer_goes_to_the_response_topic_in_the_cloud(remap, response_topic):
    world = connected(remap)
    request = [(props.RESPONSE_TOPIC, response_topic), (props.CORRELATION_DATA, b"42")]
    world.cloud.publish("far/d1/command" if remap else topic("command"), b"read", 2, properties=request)
    world.run(1)
    device = connect_device(world)
    assert decode_properties(device.receive()[0].message.properties).items == request
    device.publish(response_topic, b"21.5", properties=request[1:])
    world.drain()
    answer = world.received[-1]
    assert (answer.topic, decode_properties(answer.properties).items) == (response_topic, request[1:])


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_retained_config_is_applied_once_and_a_retained_command_never_replayed(protocol):
    world = World(f'protocol = "{protocol}"', reachable=False)
    world.cloud.publish(topic("config"), b"cloud", retain=True)
    world.cloud.publish(topic("command"), b"stale", retain=True)
    world.drain()
    assert config(world) == b"cloud"
    world.publish([(topic("config"), b"local")])
    world.new_cloud()
    world.cloud.publish(topic("config"), b"cloud", retain=True)
    world.restart()
    world.drain()
    assert (config(world), connect_device(world).payloads()) == (b"local", [])
    world.cloud.publish(topic("config"), b"cloud", retain=True)
    world.run(1)
    assert config(world) == b"cloud"


def test_subscriptions_follow_the_settings():
    world = connected('[types.firmware]\nway = "down"')
    world.restart("".join(f'[types.down{number}]\nway = "down"\n' for number in range(10)))
    world.drain()
    assert [packet.topic_filters for packet in world.sent(packets.UNSUBSCRIBE)] == [[f"{SITE}/+/firmware"]]
    assert [len(packet.subscriptions) for packet in world.sent(packets.SUBSCRIBE)] == [4, 8, 2]


def test_a_device_with_its_own_remap_prefix_gets_its_commands():
    world = connected(f'remap = {{"{SITE}/d1" = "pump"}}')
    world.cloud.publish("pump/command", b"yes")
    world.cloud.publish(topic("command"), b"no")
    world.run(1)
    assert connect_device(world).payloads() == [b"yes"]


def test_a_command_that_the_gateway_refuses_is_set_aside():
    world = connected("[limits]\ncommands = 1")
    for payload in b"1", b"2":
        world.cloud.publish(topic("command"), payload, 2)
    world.run(1)
    assert "already wait" in world.refused[0].text
    assert connect_device(world).payloads() == [b"1"]
    world.bridge.refused.retry(None)
    assert connect_device(world).payloads() == [b"2"]


def test_a_subscription_that_the_cloud_denies_raises_an_alert():
    world = connected(limits="wildcard_subscription_available = false")
    assert f"{SITE}/+/config" in world.gateway.logged("alert")[0].text
