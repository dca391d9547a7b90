"""Messages to the cloud: their QoS and properties, priority, order, retained state and expiry."""

import pytest

from host_tests.support.gateway.cloud import SLOW, UplinkConnection, World, backlog, reading, topic
from host_tests.support.gateway.rig import SITE
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.properties import decode_properties


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_each_type_goes_up_on_its_own_topic_at_its_own_qos(protocol):
    world = World(
        f'protocol = "{protocol}"\n[types.count]\nuplink_qos = 1\n[types.telemetry]\nuplink_qos = 2'
    )
    world.drain()
    kinds = ["alarm", "reply", "count", "status", "state", "telemetry", "diagnostics", "config", "other"]
    world.publish([(topic(kind), b"x") for kind in kinds])
    world.drain()
    assert {each.message.topic: (each.qos, each.retain) for each in world.sent()} == {
        topic("alarm"): (2, False),
        topic("reply"): (1, False),
        topic("count"): (1, False),
        topic("status"): (1, True),
        topic("state"): (1, True),
        topic("telemetry"): (2, False),
        topic("diagnostics"): (0, False),
    }


def test_properties_travel_intact_and_the_expiry_counts_down():
    world = World(reachable=False)
    properties = [(props.CONTENT_TYPE, "a/b"), (props.USER_PROPERTY, ("ñ", "°")), (props.RESPONSE_TOPIC, "r")]
    world.publish([reading(1)], properties=properties, expiry_s=500)
    world.run(100)
    waited_s = 100 + world.drain()
    (packet,) = world.sent()
    assert decode_properties(packet.message.properties).items == properties
    assert packet.expiry_s == pytest.approx(500 - waited_s, abs=1)


@pytest.mark.parametrize("pack", ["false", "true"])
@pytest.mark.parametrize("after_s", [0.05, 1.3, 2.9])
def test_an_alarm_overtakes_a_backlog_on_a_slow_link(pack, after_s):
    world = World(f"[types.telemetry]\npack = {pack}", reachable=False)
    world.bytes_per_second, world.delay_s = SLOW, 0.1
    noise = world.gateway.machine.random
    world.fill([(name, payload + b"%d" % noise.getrandbits(40)) for name, payload in backlog(5000)])
    world.reachable = True
    world.until(lambda: world.status.state == "connected")
    world.run(after_s)
    world.publish([(topic("alarm"), b"fire")])
    assert world.until(lambda: world.sent(packets.PUBREL)) < 1.5
    assert world.payloads("alarm") == [b"fire"]
    assert world.of_type("telemetry").waiting


def test_a_slow_link_is_kept_busy():
    world = World(reachable=False)
    world.bytes_per_second, world.delay_s = SLOW, 0.3
    world.fill(backlog(1500))
    world.reachable = True
    world.until(lambda: world.status.state == "connected")
    assert world.drain() < 1.1 * world.bytes / SLOW + 2


def test_an_alarm_overtakes_a_backlog_at_qos_0():
    world = World("[types.telemetry]\nuplink_qos = 0")
    world.bytes_per_second = SLOW
    world.drain()
    world.fill(backlog(2000))
    world.run(2)
    world.publish([(topic("alarm"), b"fire")])
    assert world.until(lambda: world.payloads("alarm")) < 1.5
    world.until(lambda: len(world.payloads("telemetry")) == 2000)


def test_no_priority_is_starved():
    world = World(reachable=False)
    for kind in "reply", "count", "telemetry":
        world.fill([(topic(kind), b"%100d" % number) for number in range(1500)])
    world.drain()
    first = [packet.message.topic.rpartition("/")[2] for packet in world.sent()[:1500]]
    assert first[:100] == ["reply"] * 100
    assert first.count("reply") > 3 * first.count("count") > 3 * first.count("telemetry") > 60


def test_order_holds_within_each_topic_through_cuts_and_restarts():
    world = World(limits="topic_alias_maximum = 8", reachable=False)
    world.bytes_per_second = SLOW
    messages = backlog(1500, devices=30)
    world.fill(messages)
    world.reachable = True
    for fault in world.cut, world.restart, world.cut:
        count = len(world.received)
        world.until(lambda count=count: len(world.received) > count + 300)
        fault()
    world.drain()
    arrived = dict.fromkeys((each.topic, each.payload) for each in world.received if "/d" in each.topic)
    assert sorted(arrived, key=lambda each: each[0]) == sorted(messages, key=lambda each: each[0])


def test_only_the_latest_state_waits():
    world = World(reachable=False)
    for value in b"1", b"2", b"3":
        world.publish([(topic("state"), value), (topic("state", "d2"), value * 2)])
        world.restart()
    assert (world.of_type("state").waiting, world.of_type("state").superseded) == (2, 4)
    world.drain()
    assert world.payloads("state") == [b"3", b"33"]
    assert world.status.spool_bytes == 0


def test_a_reconnect_sends_only_the_state_that_changed():
    world = World()
    world.publish([(topic("state", f"d{number}"), b"same") for number in range(200)])
    world.drain()
    world.outage()
    world.publish([(topic("state", "d1"), b"new"), (topic("state", "d2"), b"new")])
    world.publish([(topic("state", "d2"), b"same"), (topic("state", "d3"), b"same")])
    world.restart()
    world.drain()
    assert world.payloads("state")[200:] == [b"new"]
    assert world.connection.bytes < 400


def test_state_that_changes_back_while_the_change_is_in_flight_is_sent():
    world = World()
    world.publish([(topic("status"), b"online")])
    world.drain()
    world.drops_packets = True
    world.publish([(topic("status"), b"offline")])
    world.outage()
    world.drops_packets = False
    world.publish([(topic("status"), b"online")])
    world.drain()
    assert world.cloud.broker.retained.get(topic("status")).payload == b"online"


def test_a_new_state_is_not_sent_until_the_record_of_the_cloud_s_old_one_is_cleared_on_disk():
    world = World()
    world.publish([(topic("status"), b"online")])
    world.drain()
    world.gateway.publish("elsewhere", retain=True)  # Forces a synced commit.
    world.gateway.disk = "stalled"
    world.publish([(topic("status"), b"offline")])
    world.run(1)
    world.gateway.disk = "ok"
    world.restart()
    world.publish([(topic("status"), b"online")])
    world.drain()
    assert world.cloud.broker.retained.get(topic("status")).payload == b"online"


def test_a_cloud_that_has_lost_everything_gets_all_retained_state_again():
    world = World("[types.mode]\nretain = true")
    world.publish([(topic("state", f"d{number}"), b"s") for number in range(1200)] + [(topic("mode"), b"m")])
    world.drain()
    world.new_cloud()
    world.run(5)
    world.drain()
    assert len(world.cloud.broker.retained.matching(f"{SITE}/+/+")) == 1201


def test_clearing_a_device_clears_it_in_the_cloud():
    world = World()
    world.publish([(topic("state"), b"s")])
    world.cloud.publish(topic("config"), b"{}", retain=True)
    world.drain()
    world.gateway.broker.forget_device("d1")
    world.drain()
    assert world.cloud.broker.retained.matching(f"{SITE}/d1/#") == []


def test_diagnostics_go_only_while_connected():
    world = World(reachable=False)
    world.publish([(topic("diagnostics"), b"early")])
    world.drain()
    world.publish([(topic("diagnostics"), b"late")])
    world.drain()
    assert world.payloads("diagnostics") == [b"late"]
    assert world.of_type("diagnostics").dropped == 1


def test_expired_messages_leave_the_spool_during_an_outage():
    world = World('[types.telemetry]\nexpiry = "1m"', reachable=False)
    world.fill(backlog(6000))
    world.run(62)
    assert (world.status.spool_bytes, world.of_type("telemetry").expired) == (0, 6000)


def test_a_message_that_expires_in_flight_is_not_sent_again():
    world = World()
    world.drain()
    world.drops_packets = True
    world.publish([reading(1)], expiry_s=5)
    world.run(10)
    world.drops_packets = False
    world.drain()
    assert (world.payloads("telemetry"), world.of_type("telemetry").expired) == ([], 1)


def test_topics_are_remapped_by_prefix():
    world = World(f'remap = {{"{SITE}" = "sites/7/", "{SITE}/d2" = "special"}}')
    request = [(props.RESPONSE_TOPIC, topic("config"))]
    world.publish([reading(1), reading(2, "d2"), reading(3, "d22")], properties=request)
    world.drain()
    topics = ["sites/7/status", "sites/7/d1/telemetry", "special/telemetry", "sites/7/d22/telemetry"]
    assert [message.topic for message in world.received] == topics
    assert decode_properties(world.received[1].properties).text(props.RESPONSE_TOPIC) == "sites/7/d1/config"


def test_the_gateway_has_a_retained_status_and_a_will():
    world = World()

    def status():
        world.run(0.1)
        return world.cloud.broker.retained.get(f"{SITE}/status").payload

    world.drain()
    assert status() == b'{"online":true}'
    world.outage()
    assert status() == b'{"online":false}'
    world.drain()
    world.cloud.publish(f"{SITE}/status", b'{"online":false}', retain=True)  # A late will, from another node.
    assert status() == b'{"online":true}'
    world.gateway.core.shut_down()
    assert status() == b'{"online":false}'
    assert world.status.state == "stopped"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[types.photo]", ""),
        ("[types.photo]\nlatest_only = true", ""),
        ("[types.photo]", "[types.photo]\nspool = false"),
    ],
)
def test_what_was_spooled_under_other_settings_still_drains(before, after):
    world = World(before, reachable=False)
    world.publish([(topic("photo"), b"jpeg")])
    world.restart(after)
    world.drain()
    assert world.payloads("photo") == [b"jpeg"]


def test_an_alarm_does_not_share_a_write_and_so_a_tls_record_with_the_backlog_behind_it(monkeypatch):
    writes, write = [], UplinkConnection.write
    monkeypatch.setattr(
        UplinkConnection, "write", lambda connection, data: writes.append(data) or write(connection, data)
    )
    world = World(reachable=False)
    world.bytes_per_second = SLOW
    world.fill([*backlog(500), (topic("alarm"), b"fire")])
    world.drain()
    urgent = [data for data in writes if b"fire" in data or data[0] >> 4 == packets.PUBREL]
    assert len(urgent) == 2 and max(map(len, urgent)) < 200
