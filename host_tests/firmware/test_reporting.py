"""A wake's traffic, presence, time, and the ways to run."""

import pytest

from host_tests.support.board.node import Node, started
from host_tests.support.gateway.rig import Rig
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.packets import CONNACK, CONNECT, DISCONNECT, PINGREQ, PUBLISH, SUBACK, SUBSCRIBE
from wakepost_gateway.mqtt.properties import SERVER_KEEP_ALIVE, SESSION_EXPIRY

ONLINE, OFFLINE = {"online": True}, {"online": False}
HOUR, DAY = 3600, 86400


def end_session(node):
    node.rig.connect("d1").drop()


def test_the_first_wake_publishes_status_state_and_a_reading():
    node = started(battery={"pin": 35, "divider": 2})
    assert node.received("status") == [ONLINE]
    assert node.received("telemetry") == [{"seq": 1, "time": 1_800_000_000, "temperature": 21.0}]
    assert node.received("state") == [
        {
            "config_version": 2,
            "firmware": "0.1.0",
            "mode": "sleep",
            "interval_s": 900,
            "sample_s": 900,
            "diagnostics": False,
            "sensors": {"temperature": "°C"},
            "commands": ["read", "reboot", "set", "status"],
            "dropped": 0,
            "battery": 3.9,
            "signal": -67,
        }
    ]


def test_a_routine_wake_is_one_round_trip_and_two_writes_and_leaves_flash_alone():
    node = started()
    flash_writes = node.flash.writes
    assert node.wake() == pytest.approx(900, abs=0.1)
    connection = node.link.connections[-1]
    assert [packet.kind for packet in connection.up] == [CONNECT, PUBLISH, DISCONNECT]
    assert (connection.round_trips, connection.writes, node.flash.writes) == (1, 2, flash_writes)
    assert (connection.up[1].alias, connection.up[2].reason) == (0, 0x04)


def test_twenty_samples_to_a_report_still_take_one_round_trip():
    node = started(interval_s=1200, sample_s=60)
    node.wake(20)
    assert len(node.link.connections) == 2
    connection = node.link.connections[-1]
    assert connection.round_trips == 1
    assert [bool(packet.topic) for packet in connection.sent(PUBLISH)] == [True] + [False] * 19
    assert [reading["seq"] for reading in node.received("telemetry")] == list(range(1, 22))


def test_each_type_goes_at_the_qos_retention_and_expiry_of_its_row():
    rows = {"telemetry": {"qos": 2, "retain": True, "expiry_s": 60}, "state": {"qos": 0, "retain": False}}
    node = started(types=rows, diagnostics=True)
    sent = {each.topic.split("/")[-1]: each for each in node.link.connections[0].sent(PUBLISH)}
    assert {kind: (each.qos, each.retain) for kind, each in sent.items()} == {
        "status": (1, True),
        "state": (0, False),
        "diagnostics": (0, False),
        "telemetry": (2, True),
    }
    assert sent["telemetry"].expiry_s == 60


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_backlog_drains_once_at_any_qos_without_a_timeout(qos):
    node = started(types={"telemetry": {"qos": qos}}, sample_s=10)
    node.run(905)
    assert [reading["seq"] for reading in node.received("telemetry")] == list(range(1, 92))
    assert not node.logged("error")


def test_will_delay_and_session_expiry_follow_from_the_interval():
    connect = started(interval_s=DAY).link.connections[0].up[0]
    assert connect.will.delay_s == 3 * DAY + 10
    assert connect.properties.get(SESSION_EXPIRY) == 10 * DAY


def test_a_sleeping_device_is_online_until_it_fails_to_return():
    node = started()
    node.run(5 * HOUR)
    assert node.received("status") == [ONLINE]
    node.link.down = True
    node.run(HOUR)
    assert node.received("status") == [ONLINE, OFFLINE]
    node.link.heal()
    node.run(HOUR)
    assert node.received("status") == [ONLINE, OFFLINE, ONLINE]


def test_a_longer_interval_takes_effect_only_with_a_connection_that_sets_its_will_delay():
    node = started(interval_s=60)
    node.send_to_device("config", {"interval_s": HOUR})
    node.link.to_broker = lambda packet: (
        None if packet.kind == CONNECT and packet.will.delay_s > 190 else packet
    )
    assert node.wake() <= 60
    node.link.heal()
    node.run(6 * HOUR)
    assert OFFLINE not in node.received("status")
    assert node.wake() == pytest.approx(HOUR, abs=1)


def test_state_is_sent_daily_and_when_the_battery_moves():
    node = started(battery={"pin": 35})
    node.run(DAY + HOUR)
    assert len(node.received("state")) == 2
    node.pins.battery_v = 3.75
    node.wake(3)
    assert [state["battery"] for state in node.received("state")] == [3.9, 3.9, 3.75]


def test_a_lost_session_brings_subscriptions_state_and_presence_again():
    node = started()
    end_session(node)
    node.wake()
    assert len(node.link.connections[-1].sent(SUBSCRIBE)) == 2
    assert (len(node.received("state")), node.received("status")[-1]) == (2, ONLINE)


@pytest.mark.parametrize("lost", [CONNACK, SUBACK])
def test_after_a_lost_connack_or_suback_session_present_proves_nothing(lost):
    node = started()
    end_session(node)
    node.link.to_device = lambda packet: None if lost in (CONNACK, packet.kind) else packet
    node.wake()
    node.link.heal()
    node.wake()
    connection = node.link.connections[-1]
    assert connection.down[0].session_present
    assert len(connection.sent(SUBSCRIBE)) == 2


def test_a_cautious_device_neither_sends_early_nor_delays_its_will():
    node = started(cautious=True)
    node.wake(3)
    connection = node.link.connections[-1]
    assert (connection.up[0].will.delay_s, connection.up[-1].reason) == (0, 0)
    assert connection.writes == 3


def test_a_cautious_device_always_says_online_since_a_broker_that_crashed_may_have_published_its_will():
    node = started(cautious=True)
    node.wake(3)
    assert node.received("status") == [ONLINE] * len(node.link.connections)


def test_connected_mode_uses_aliases_pings_and_runs_commands_at_once():
    node = Node(mode="connected", interval_s=300)
    node.run(1000)
    node.send_to_device("command", b"read")
    node.run(2)
    assert node.received("reply") == [{"command": "read", "ok": True, "result": {"temperature": 21.0}}]
    [connection] = node.link.connections
    readings = [each for each in connection.sent(PUBLISH) if b'"seq"' in each.message.payload]
    assert [bool(each.topic) for each in readings] == [True, True, False, False, False]
    assert 15 <= len(connection.sent(PINGREQ)) <= 20


def test_a_silent_link_is_noticed_within_the_keep_alive():
    node = Node(mode="connected", cellular={"apn": "iot"}, interval_s=DAY)
    node.run(1)
    node.link.to_broker = node.link.to_device = lambda packet: None
    node.run(300)
    assert len(node.logged("error")) == 1
    node.link.heal()
    node.run(60)
    assert len(node.link.connections) > 1
    assert node.received("status")[-1] == ONLINE


def test_a_server_keep_alive_is_obeyed():
    def shorten(packet):
        if packet.kind == CONNACK:
            packet.properties.add(SERVER_KEEP_ALIVE, 10)
        return packet

    node = Node(mode="connected")
    node.link.to_device = shorten
    node.run(100)
    assert len(node.link.connections[0].sent(packets.PINGREQ)) >= 10


def test_readings_from_before_the_clock_was_known_get_their_time_afterwards():
    node = Node()
    node.link.down = True
    node.run(12 * HOUR)
    node.link.heal()
    node.run(HOUR)
    times = [reading["time"] - 1_800_000_000 for reading in node.received("telemetry")]
    assert times == pytest.approx(range(0, 900 * len(times), 900), abs=1)
    assert len(times) > 48


def test_time_is_absent_where_a_second_power_cut_hides_it():
    node = Node(interval_s=60)
    node.link.down = True
    node.run(HOUR)
    node.power_cut()
    node.run(600)
    node.link.heal()
    node.run(600)
    readings = node.received("telemetry")
    assert {"time" in each or "age_s" in each for each in readings if each["seq"] < 256} == {False}
    assert {each["time"] > 1_800_003_600 for each in readings if each["seq"] > 256} == {True}


def test_where_nobody_knows_the_time_readings_give_their_ages():
    rig = Rig()
    rig.machine.clock_trusted = False
    node = started(rig=rig, sample_s=300)
    node.run(905)
    assert [each.get("age_s", 0) for each in node.received("telemetry")] == pytest.approx(
        [0, 600, 300, 0], abs=2
    )


def test_the_drift_of_a_long_outage_is_taken_out_of_the_backlog():
    node = started()
    node.drift, node.link.down = 0.03, True
    node.run(2 * DAY)
    node.link.heal()
    node.run(HOUR)
    for reading in node.received("telemetry")[:190]:
        assert reading["time"] - 1_800_000_000 == pytest.approx((reading["seq"] - 1) * 900 / 1.03, abs=30)


def test_ntp_is_asked_daily_and_only_if_connack_has_no_time():
    on_gateway = started(ntp="127.0.0.1")
    on_gateway.run(3 * DAY)
    assert on_gateway.link.ntp_requests == 1

    rig = Rig()
    rig.machine.clock_trusted = False
    on_other_broker = started(rig=rig, ntp="127.0.0.1")
    on_other_broker.run(3 * DAY - HOUR)
    assert on_other_broker.link.ntp_requests == 3
    assert all("time" in reading for reading in on_other_broker.received("telemetry"))


def test_with_no_source_of_time_readings_have_none_and_still_take_one_round_trip():
    rig = Rig()
    rig.machine.clock_trusted = False
    node = started(rig=rig)
    node.wake()
    assert node.received("telemetry")[-1] == {"seq": 2, "temperature": 21.0}
    assert node.link.connections[-1].round_trips == 1


def test_a_broker_with_neither_qos_2_nor_retain_gets_everything_all_the_same():
    rig = Rig("[limits]\nmaximum_qos = 1\nretain_available = false")
    node = Node(rig, thresholds={"temperature": {"above": 20}})
    node.run(60)
    assert [len(node.received(kind)) for kind in ("status", "state", "alarm", "telemetry")] == [1, 1, 1, 1]


def test_limits_that_shrank_while_it_slept_cost_one_retry_at_most():
    node = started(interval_s=1200, sample_s=60)
    node.rig.config = Rig("[limits]\nreceive_maximum = 2\ntopic_alias_maximum = 0").config
    node.rig.crash()
    node.subscribe_to_all()
    node.run(1210)
    assert {reading["seq"] for reading in node.received("telemetry")} >= set(range(2, 22))
    assert len(node.link.connections) <= 3


@pytest.mark.parametrize("kind", ["status", "state", "diagnostics"])
def test_any_type_at_qos_2_keeps_its_identifier_across_sleep_and_does_not_pile_up(kind):
    node = Node(types={kind: {"qos": 2}}, diagnostics=True)
    node.link.lose(packets.PUBREL)
    node.wake(80)
    published = [each for connection in node.link.connections for each in connection.sent(PUBLISH)]
    assert [each.qos for each in published].count(2) == 1

    node.link.heal()
    node.wake()
    assert node.link.connections[-1].sent(packets.PUBREL)
    assert [reading["seq"] for reading in node.received("telemetry")] == node.logged("telemetry")
