"""What an earlier version stored opens whole.

`formats/` has a data folder for each format there has been. They are never rewritten. When `database.FORMAT` rises,
add one with `python -m host_tests.gateway.store.test_formats`.
"""

import shutil
from contextlib import closing
from pathlib import Path
from string import ascii_lowercase

import pytest

from host_tests.support.gateway.cloud import URLS, World, topic
from host_tests.support.gateway.rig import SITE, Machine, Rig, accounts_of, publish_packet, will_of
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import Ack
from wakepost_gateway.mqtt.properties import decode_properties
from wakepost_gateway.store.database import FORMAT, Database
from wakepost_gateway.store.folder import DataFolder

FORMATS = Path(__file__).with_name("formats")
COMMAND = f"{SITE}/sensor/command"
ABOUT = [(props.CONTENT_TYPE, "text/plain"), (props.USER_PROPERTY, ("unit", "°C"))]
LASTING = {"expiry_s": 10_000}


def write_history(rig):
    """Leaves one of each record, some folded and some still in batches."""
    reader = rig.log_in("ayse", "reader", **LASTING)
    reader.subscribe("mail/#", 2, identifier=7)
    rig.subscriber("$share/group/mail/#", 1, "member", **LASTING).disconnect()
    for payload, qos in [(b"released", 2), (b"sent", 1)]:
        rig.publish("mail/a", payload, qos)
    reader.send(Ack(packets.PUBREC, reader.take()[0].packet_id))
    reader.drop()
    rig.publish("kept/ñ", b"retained", retain=True, properties=ABOUT, expiry_s=1000)
    rig.publish("kept/deleted", retain=True)
    rig.publish(COMMAND, b"answered", properties=[(props.RESPONSE_TOPIC, "answers/1")])
    device = rig.log_in("sensor", will=will_of(f"{SITE}/sensor/status", delay_s=500), **LASTING)
    device.subscribe(COMMAND, 2)
    device.receive()
    device.disconnect(0x04)
    rig.publish(topic("telemetry"), b"first reading")
    rig.publish(topic("state"), b"superseded")
    rig.database.fold()

    for kind, payload in [("telemetry", b"second reading"), ("state", b"latest"), ("alarm", b"too hot")]:
        rig.publish(topic(kind), payload, 2)
    rig.publish("kept/deleted", b"", retain=True)
    rig.publish(COMMAND, b"waiting", properties=[(props.CORRELATION_DATA, b"id")], expiry_s=1000)
    sender = rig.connect("sender", **LASTING)
    sender.send(publish_packet("mail/b", b"queued", 2, 9, properties=ABOUT, expiry_s=1000))
    sender.drop()
    rig.wait(1)


@pytest.fixture(params=sorted(FORMATS.glob("*")), ids=lambda path: path.name)
def rig(request, tmp_path):
    """Started from the stored folder after a reboot, 100 s on."""
    folder, machine = DataFolder(shutil.copytree(request.param, tmp_path / "data")), Machine()
    machine.boot_id = "a later boot"
    machine.pass_time(100)
    database, rig, aside = folder.open(lambda database: Rig("", folder.read_accounts(), machine, database))
    assert aside is None
    with closing(database):
        yield rig


def test_todays_format_has_a_folder():
    assert (FORMATS / str(FORMAT) / "wakepost.db").exists()


def test_a_session_resumes_each_exchange_where_it_was(rig):
    reader = rig.log_in("ayse", "reader", **LASTING)
    release, sent, queued = reader.take()
    assert (release.kind, release.packet_id) == (packets.PUBREL, 1)
    assert (sent.message.payload, sent.packet_id, sent.duplicate) == (b"sent", 2, True)
    assert (queued.topic, queued.qos, queued.expiry_s, queued.subscription_ids) == (
        "mail/b",
        2,
        900,
        b"\x0b\7",
    )
    assert decode_properties(queued.message.properties).items == ABOUT

    sender = rig.connect("sender", **LASTING)
    sender.send(publish_packet("mail/b", b"a repeat", 2, 9), publish_packet("mail/b", b"new"))
    assert reader.payloads() == [b"new"]
    assert reader.subscribe("secrets") == rig.connect("reader").close_reason == 0x87


def test_a_shared_subscription_has_its_backlog(rig):
    assert rig.connect("member", **LASTING).payloads() == [b"released", b"sent", b"queued"]


def test_retained_messages_are_there_and_deleted_ones_are_not(rig):
    (kept,) = rig.subscriber("kept/#").receive()
    assert (kept.topic, kept.message.payload, kept.expiry_s) == ("kept/ñ", b"retained", 900)
    assert decode_properties(kept.message.properties).items == ABOUT


def test_a_device_has_its_command_and_may_still_answer_the_last(rig):
    device = rig.log_in("sensor", **LASTING)
    (command,) = device.receive()
    assert (command.message.payload, command.expiry_s) == (b"waiting", 900)
    assert decode_properties(command.message.properties).binary(props.CORRELATION_DATA) == b"id"
    assert device.publish("answers/1").reason < 0x80


def test_a_pending_will_is_published(rig):
    rig.wait(501)
    assert rig.subscriber(f"{SITE}/sensor/status").payloads() == [b"gone"]


def test_the_bridges_spool_reaches_the_cloud(rig):
    records = dict(record for initial in ascii_lowercase for record in rig.database.scan(initial))
    world = World()
    world.gateway.replace_database(records)
    world.restart(down_s=100)
    world.run(60)
    assert world.payloads("telemetry") == [b"first reading", b"second reading"]
    assert (world.payloads("state"), world.payloads("alarm")) == ([b"latest"], [b"too hot"])


if __name__ == "__main__":
    folder = DataFolder(FORMATS / str(FORMAT))
    folder.path.mkdir(parents=True)
    with folder.edit_accounts() as accounts, closing(Database(folder.database)) as database:
        wanted = accounts_of("sensor", ayse=(["mail/#"], []))
        accounts.devices, accounts.users = wanted.devices, wanted.users
        write_history(Rig(f"[bridge]\n{URLS}", accounts, database=database))
    (folder.path / "accounts.lock").unlink(missing_ok=True)
