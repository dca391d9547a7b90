"""The broker's and the fleet's records in a released database, seen through MQTT and the API."""

import sqlite3
from contextlib import closing
from string import ascii_lowercase

import pytest
from paho.mqtt.client import MQTTv311

from host_tests.formats.clients import PROPERTIES, Client, properties_of
from host_tests.formats.released import EXPIRY_LEFT_S, FIXTURES, SITE, UpgradedGateway, extract
from host_tests.support.gateway.rig import publish_packet
from host_tests.support.programs.paho import Paho
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import Ack
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.disk.schema import FORMAT

MAIL = [b"released", b"sent", b"queued"]


def test_todays_database_format_has_fixtures():
    assert list(FIXTURES.with_name(str(FORMAT)).glob("database-*"))


def test_the_three_databases_hold_their_data_in_different_places(tmp_path):
    def tables_in_use(name):
        with closing(sqlite3.connect(tmp_path / name / "data/wakepost.db")) as stored:
            return [
                table
                for table in ("records", "batches")
                if stored.execute(f"SELECT 1 FROM {table}").fetchall()
            ]

    for name in "records", "batches":
        extract(f"database-{name}", tmp_path / name)
        assert tables_in_use(name) == [name]
    extract("database-wal", tmp_path / "wal")
    assert tables_in_use("wal") == ["records", "batches"]
    (extract("database-wal", tmp_path / "no-wal") / "data/wakepost.db-wal").unlink()
    assert tables_in_use("no-wal") == ["records"]


def test_sessions_resume_each_exchange_where_it_was(gateway):
    with Client(gateway, "reader", "ayse") as reader, Client(gateway, "sender") as sender:
        assert reader.connack.session_present and sender.connack.session_present
        release, sent, queued = reader.take(3)
        assert (release.kind, release.packet_id) == (packets.PUBREL, 1)
        assert (sent.message.payload, sent.packet_id, sent.duplicate) == (b"sent", 2, True)
        assert (queued.topic, queued.qos, queued.expiry_s) == ("mail/b", 2, EXPIRY_LEFT_S)
        assert (queued.subscription_ids, properties_of(queued)) == (b"\x0b\7", PROPERTIES)

        sender.send(publish_packet("mail/b", b"a repeat", 2, 9), publish_packet("mail/b", b"new"))
        assert reader.payloads(1) == [b"new"]
        assert reader.subscribe("secrets") == reasons.NOT_AUTHORIZED


def test_a_session_still_belongs_to_the_user_who_made_it(gateway):
    with Client(gateway, "reader") as anonymous:
        assert anonymous.connack.reason == reasons.NOT_AUTHORIZED


def test_a_shared_subscription_has_its_backlog(gateway):
    with Client(gateway, "member") as member:
        assert member.payloads(3) == MAIL


def test_an_mqtt_3_session_has_its_backlog(gateway):
    with Paho(gateway.url, "old", version=MQTTv311, expiry_s=1) as old:
        assert old.payloads(3) == MAIL


def test_retained_messages_are_there_and_deleted_ones_are_not(gateway):
    with Client(gateway, "newcomer") as client:
        client.subscribe("kept/#")
        kept = client.receive()
        assert (kept.topic, kept.message.payload, kept.retain) == ("kept/ñ", b"retained", True)
        assert (kept.expiry_s, properties_of(kept)) == (EXPIRY_LEFT_S, PROPERTIES)
        assert client.has_nothing_more()


def test_the_fleet_shows_each_devices_last_reports(gateway):
    devices = {device["name"]: device for device in gateway.api.get("devices")["devices"]}
    assert (set(devices), devices["silent"]["status"]) == ({"d1", "pump", "sensor", "silent"}, "new")
    sensor = devices["sensor"]
    assert (sensor["battery"], sensor["signal"], sensor["interval_s"]) == (3.55, -71, 900)
    assert sensor["alarms"] == {"temperature": "high"}
    assert sensor["readings"] == {"temperature": 20.5, "rain": 12}
    assert sensor["readings_age_s"] == pytest.approx(130, abs=30)


def test_the_command_log_has_each_outcome(gateway):
    *settled, waiting = gateway.api.get("commands", device="sensor")["commands"][::-1]
    assert [(each["payload"], each["outcome"], each["from_cloud"]) for each in settled] == [
        ("too late", "expired", False),
        ("read", "answered", False),
        ("local", "delivered", False),
        ("remote", "delivered", True),
    ]
    assert (settled[1]["reply"]["payload"], waiting["payload"]) == ("21.5", "waiting")


def test_a_device_has_its_command_and_may_still_answer_an_earlier_one(gateway):
    with Client(gateway, "sensor", "sensor") as device:
        command = device.receive()
        assert (command.message.payload, command.qos, command.expiry_s) == (b"waiting", 2, EXPIRY_LEFT_S)
        assert properties_of(command) == [(props.CORRELATION_DATA, b"id")]
        assert device.publish("answers/1", b"done") < reasons.FAILURE
        assert device.publish("answers/2", b"done") == reasons.NOT_AUTHORIZED


def test_home_assistants_old_announcement_is_withdrawn_when_the_prefix_changes(
    database, closed_port, tmp_path
):
    gateway = UpgradedGateway(database, tmp_path, closed_port)
    gateway.edit_config("[home_assistant]", '[home_assistant]\nprefix = "moved"')
    with gateway, Client(gateway, "assistant") as assistant:
        assistant.subscribe("+/device/+/config")
        assert assistant.receive().topic.startswith("moved/device/wakepost_sensor")
        assert gateway.api.get("retained", filter="homeassistant/#")["total"] == 0


def test_the_wills_of_a_connected_and_a_departed_client_are_published_after_their_delay(gateway):
    with Paho(gateway.url) as watcher:
        watcher.subscribe("wills/#")
        wills = {each.topic: (each.payload, each.properties.UserProperty) for each in watcher.receive(2)}
    assert wills == dict.fromkeys(["wills/connected", "wills/away"], (b"gone", [("unit", "°C")]))


def test_a_half_deleted_queue_is_not_delivered_and_its_deletion_is_finished(database, closed_port, tmp_path):
    with UpgradedGateway(database, tmp_path, closed_port) as gateway, Client(gateway, "restarted") as client:
        assert client.payloads(1) == [b"wanted"]
        assert client.has_nothing_more()
    with closing(Database(tmp_path / "data/wakepost.db")) as stored:
        values = [value for initial in ascii_lowercase for _, value in stored.scan(initial)]
    assert any(b"wanted" in value for value in values)
    assert not any(b"discarded" in value for value in values)


def test_new_traffic_and_a_restart_leave_the_stored_messages_intact(database, closed_port, tmp_path):
    gateway = UpgradedGateway(database, tmp_path, closed_port)
    with gateway, Client(gateway, "member") as member, Client(gateway, "newcomer") as newcomer:
        # Other sessions still wait for these three messages, which are stored only once.
        member.send(*[Ack(packets.PUBACK, each.packet_id) for each in member.take(3)])
        assert member.has_nothing_more()
        # Enough commits to overwrite stored messages, if the numbering of new ones started again.
        assert {newcomer.publish("junk", b"new") for _ in range(80)} == {reasons.SUCCESS}
        newcomer.publish(f"{SITE}/fan/command", b"newer")

    with (
        gateway,
        Client(gateway, "fan") as fan,
        Paho(gateway.url, "old", version=MQTTv311, expiry_s=1) as old,
    ):
        assert old.payloads(3) == MAIL
        fan.subscribe(f"{SITE}/fan/command")
        assert fan.payloads(2) == [b"at QoS 2", b"newer"]
