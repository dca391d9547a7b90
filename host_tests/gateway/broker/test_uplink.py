"""What the broker's clients see of the bridge: a full spool, and responses to the cloud's commands."""

from host_tests.support.gateway.cloud import World, topic
from host_tests.support.gateway.rig import accounts_of, will_of
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import V311


def test_a_full_spool_refuses_a_reading_as_a_whole_but_has_room_for_alarms_and_wills():
    world = World('spool_size = "1 MB"', reachable=False)
    rig = world.gateway
    while rig.publish(topic("telemetry"), bytes(1000)).reason == 0:
        pass
    subscriber, old = rig.subscriber("#"), rig.connect("old", V311)
    subscriber.receive()
    assert rig.publish(topic("telemetry"), bytes(1000), retain=True).reason == 0x97
    assert old.publish(topic("telemetry"), bytes(1000)) is None and old.closed
    assert subscriber.payloads() == rig.subscriber(topic("telemetry")).payloads() == []

    assert rig.publish(topic("alarm"), bytes(1000), 2).reason == 0
    rig.connect("d1", will=will_of(topic("status"), bytes(1000))).drop()
    world.reachable = True
    world.run(600)
    assert world.payloads("alarm") == [bytes(1000)]
    assert bytes(1000) in world.payloads("status")


def test_the_response_to_a_command_from_the_cloud_goes_only_to_the_cloud():
    world = World()
    world.gateway.set_accounts(accounts_of("d1"))
    world.run(5)
    world.cloud.publish(topic("command"), properties=[(props.RESPONSE_TOPIC, "doors/answer")])
    world.run(5)
    local, device = world.gateway.subscriber("doors/#"), world.gateway.log_in("d1")
    device.subscribe(topic("command"), 2)
    assert device.payloads() == [b"x"]
    assert device.publish("doors/answer", b"done").reason == 0
    world.run(5)
    assert (world.payloads("answer"), local.payloads()) == ([b"done"], [])


def test_a_reading_is_acknowledged_only_once_it_is_in_the_spool_on_disk():
    world = World(reachable=False)
    assert world.gateway.publish(topic("telemetry")).reason == 0
    world.restart()
    world.reachable = True
    world.run(600)
    assert world.payloads("telemetry") == [b"x"]
