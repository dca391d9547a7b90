"""A released pack decodes, and `wakepost unpack` carries on from a released state folder."""

import json
import subprocess
from operator import itemgetter

from paho.mqtt.client import topic_matches_sub

from host_tests.formats.released import FIXTURES, SITE, extract
from host_tests.support.board.workbench import payloads_on, wait_for_queued
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import WAKEPOST, eventually
from wakepost_gateway.bridge.packs import decode

UNPACKED, RECEIPTS = f"{SITE}/+/+", f"{SITE}/receipts"
PACK = (FIXTURES / "readings.pack").read_bytes()
MESSAGES = [
    (topic, payload.encode("latin-1"), qos, retain, bytes.fromhex(properties), expiry_s)
    for topic, payload, qos, retain, properties, expiry_s in map(
        json.loads, (FIXTURES / "readings.jsonl").read_text().splitlines()
    )
]


def unpack(cloud, state, pack):
    """Runs `unpack` on one pack. Returns the topics and payloads that it published, and its log."""
    log = state.with_suffix(".log")
    command = [*WAKEPOST, "unpack", "--url", cloud.url, "--site", SITE, "--state", state]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stderr=output) as process,
        Paho(cloud.url) as consumer,
    ):
        try:
            eventually(lambda: "unpacking" in log.read_text())
            consumer.subscribe(UNPACKED)
            consumer.subscribe(RECEIPTS)
            consumer.publish(f"{SITE}/packs", pack)
            consumer.wait_until(lambda: any("done" in each for each in payloads_on(consumer, RECEIPTS)))
            wait_for_queued(consumer)
        finally:
            process.terminate()
    published = [each for each in consumer.messages if topic_matches_sub(UNPACKED, each.topic)]
    return [(each.topic, each.payload) for each in published], log.read_text()


def test_a_pack_decodes_to_the_messages_that_went_into_it():
    pack = decode(PACK)
    assert (pack.id, pack.time, len(pack.entries)) == (b"released", 1_798_800_000, 87)
    assert [
        (each.topic, each.payload, each.qos, each.retain, each.properties, each.expiry_s)
        for each in pack.entries
    ] == MESSAGES


def test_unpack_publishes_a_released_pack(start_mosquitto, tmp_path):
    published, _ = unpack(start_mosquitto(), tmp_path / "state", PACK)
    # Mosquitto lets QoS 0 overtake QoS 1, so only the order within each topic is compared.
    by_topic = itemgetter(0)
    assert sorted(published, key=by_topic) == sorted([message[:2] for message in MESSAGES], key=by_topic)


def test_unpack_drops_a_pack_that_it_finished_before_the_upgrade_and_keeps_a_refused_one(
    start_mosquitto, tmp_path
):
    state = extract("unpack-state", tmp_path / "state")
    (refused,) = state.glob("refused/*")
    published, log = unpack(start_mosquitto(), state, PACK)
    assert published == [] and "repeats=1" in log
    assert [each.topic for each in decode(refused.read_bytes()).entries] == ["elsewhere/d0/telemetry"]
