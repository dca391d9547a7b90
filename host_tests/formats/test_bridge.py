"""The bridge's records in a released database, seen from the cloud and through the API."""

from contextlib import closing

import pytest

from host_tests.formats.clients import PROPERTIES, Client, Cloud, properties_of
from host_tests.formats.released import EXPIRY_LEFT_S, SITE, UpgradedGateway
from host_tests.support.gateway.rig import publish_packet
from wakepost_gateway.bridge import packs
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt.packets import Ack

PACK_IN_FLIGHT_ID = bytes.fromhex("09e7a54d87bdc1f7")
SENSOR_STATE = (
    '{"battery":3.7,"commands":["read"],"interval_s":900,"mode":"sleep","sensors":{"temperature":"°C"}}'
)


@pytest.fixture
def cloud():
    with closing(Cloud()) as listening:
        yield listening


@pytest.fixture
def bridged(database, cloud, tmp_path):
    """A gateway whose bridge has reconnected and has sent the cloud its whole backlog."""
    gateway = UpgradedGateway(database, tmp_path, cloud.port)
    gateway.edit_config('pack_age = "1s"', 'pack_age = "0.05s"')
    with gateway:
        # The cloud already retains this state, and the database records that, so it must not go up again.
        gateway.api.post("publish", topic=f"{SITE}/sensor/state", payload=SENSOR_STATE)
        cloud.accept()
        cloud.serve_until(lambda: len(payloads(cloud)) >= 9)
        yield gateway


def publishes(cloud):
    """All but the gateway's own status and dictionary."""
    own = f"{SITE}/status", f"{SITE}/dictionary"
    return [each for each in cloud.of_kind(packets.PUBLISH) if each.topic not in own]


def payloads(cloud, topic=None):
    """With each pack replaced by the messages that it holds."""
    messages = []
    for publish in publishes(cloud):
        is_pack = publish.topic == f"{SITE}/packs"
        messages += packs.decode(publish.message.payload).entries if is_pack else [publish.message]
    return [message.payload for message in messages if topic in (None, message.topic)]


def test_the_meter_and_the_backlog_have_their_counts(gateway):
    uplink = gateway.api.get("uplink")
    counted = ["month", "saved_by_aliases", "saved_by_packing", "waiting"]
    assert [uplink[key] for key in counted] == ["2027-01-01", 81, 3149, 10]
    assert 2007 <= uplink["month_bytes"] == uplink["total_bytes"] < 3000  # Attempts to connect add to these.
    types = {each["name"]: each for each in uplink["types"]}
    assert [types["telemetry"][key] for key in ("waiting", "delivered", "total_bytes")] == [4, 50, 408]
    assert [types["state"][key] for key in ("waiting", "waiting_bytes", "superseded")] == [2, 100, 1]
    assert types["alarm"]["oldest_s"] == pytest.approx(130, abs=30)


def test_refused_messages_are_listed_with_their_reasons(gateway):
    listed = gateway.api.get("refused")["messages"]
    assert [(each["number"], each["topic"], each["preview"], each["reason"]) for each in listed] == [
        (1, f"{SITE}/valve/command", "one too many", reasons.QUOTA_EXCEEDED),
        (2, f"{SITE}/pump/count", "refused count", reasons.NOT_AUTHORIZED),
        (3, f"{SITE}/packs", "a pack of 2", reasons.NOT_AUTHORIZED),
    ]


def test_the_session_resumes_and_the_backlog_goes_up(bridged, cloud):
    (subscribe,) = cloud.of_kind(packets.SUBSCRIBE)
    assert [each.topic_filter for each in subscribe.subscriptions] == [f"{SITE}/receipts"]
    assert not cloud.received[0].clean_start
    assert cloud.of_kind(packets.PUBREL)[0].packet_id == 16
    pack, alarm, state = resent = [each for each in publishes(cloud) if each.duplicate]
    assert [(each.packet_id, each.qos) for each in resent] == [(15, 1), (17, 2), (18, 1)]
    assert packs.decode(pack.message.payload).id == PACK_IN_FLIGHT_ID
    assert (alarm.topic, alarm.message.payload) == ("plants/7/alarm", b"sent alarm")
    assert (state.topic, state.message.payload, state.retain) == ("plants/7/state", b"sent state", True)

    assert payloads(cloud, f"{SITE}/d1/telemetry") == [b"reading %d" % number for number in (1, 2, 3, 4)]
    assert payloads(cloud, f"{SITE}/d1/reply") == [b"busy reply"]
    assert payloads(cloud, f"{SITE}/d1/state") == [b"latest"]
    (spooled,) = [each for each in publishes(cloud) if each.topic == f"{SITE}/d1/alarm"]
    assert (spooled.message.payload, spooled.qos, properties_of(spooled)) == (b"spooled alarm", 2, PROPERTIES)
    assert spooled.expiry_s == EXPIRY_LEFT_S


def test_what_either_side_already_has_is_not_taken_or_sent_again(bridged, cloud):
    cloud.send(
        publish_packet(f"{SITE}/fan/command", b"at QoS 2", 2, 6, duplicate=True),
        Ack(packets.PUBREL, 6),
        publish_packet(f"{SITE}/lamp/command", b"at QoS 1", 1, 7, duplicate=True),
        publish_packet(f"{SITE}/sensor/config", b'{"interval_s":60}', 1, 8, retain=True),
    )
    cloud.serve_until(lambda: len(cloud.of_kind(packets.PUBACK)) == 2)
    for name, payload in ("fan", b"at QoS 2"), ("lamp", b"at QoS 1"):
        with Client(bridged, name) as device:
            device.subscribe(f"{SITE}/{name}/command")
            assert device.payloads(1) == [payload] and device.has_nothing_more()
    assert bridged.api.get("device", name="sensor")["config"] == {"interval_s": 900}

    bridged.api.post("publish", topic=f"{SITE}/d1/state", payload="changed")
    cloud.serve_until(lambda: b"changed" in payloads(cloud))
    assert payloads(cloud, f"{SITE}/sensor/state") == []


def test_refused_messages_can_be_retried_and_a_clouds_command_can_be_answered(bridged, cloud):
    with Client(bridged, "valve") as valve:
        valve.subscribe(f"{SITE}/valve/command")
        assert valve.payloads(2) == [b"first", b"second"]
        for packet_id in 1, 2:
            valve.ask(Ack(packets.PUBREC, packet_id))
            valve.send(Ack(packets.PUBCOMP, packet_id))
        assert valve.has_nothing_more()
        assert bridged.api.post("refused/retry", numbers=None)["count"] == 3
        assert valve.payloads(1) == [b"one too many"]
    with Client(bridged, "sensor", "sensor") as sensor:
        assert sensor.payloads(1) == [b"waiting"]
        assert sensor.publish("cloud/answers", b"done") < reasons.FAILURE

    cloud.serve_until(lambda: len(payloads(cloud)) >= 13)
    assert payloads(cloud, "plants/7/count") == [b"refused count"]
    assert payloads(cloud, f"{SITE}/d1/telemetry")[4:] == [b"refused reading 1", b"refused reading 2"]
    assert payloads(cloud, "cloud/answers") == [b"done"]
