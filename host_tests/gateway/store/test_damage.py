"""A damaged database is set aside, never deleted, and the gateway starts and raises an alert."""

import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest

from host_tests.support.gateway.rig import Rig, will_of
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import wakepost
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.folder import DataFolder

DAMAGE = {
    "zero-filled": lambda data: bytes(len(data)),
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "overwritten": lambda data: Random(0).randbytes(len(data)),
}


def damaged_files(data_dir):
    return [path.read_bytes() for path in data_dir.glob("wakepost.db.damaged-*")]


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_the_gateway_starts_afresh_and_keeps_the_damaged_file(start_gateway, damage):
    gateway = start_gateway()
    with Paho(gateway.url) as client:
        client.publish("t", bytes(100_000), retain=True)
    gateway.stop()
    database = gateway.folder / "data" / "wakepost.db"
    damaged = damage(database.read_bytes())
    database.write_bytes(damaged)

    with Paho(gateway.start().url) as client:
        assert client.publish("t", retain=True) < 0x80
    assert damaged_files(database.parent) == [damaged]
    assert "ERROR alert: the database was damaged" in gateway.log and "Traceback" not in gateway.log


def test_damage_deep_in_a_large_database_is_set_aside_once_it_is_read(start_gateway):
    gateway = start_gateway()
    with Paho(gateway.url, "away", expiry_s=600) as away:
        away.subscribe("t")
    with Paho(gateway.url) as sender:
        for _ in range(40):
            sender.publish("t", bytes(1_000_000))
    gateway.stop()
    with (gateway.folder / "data" / "wakepost.db").open("r+b") as database:
        database.seek(20_000_000)
        database.write(bytes(100_000))

    with Paho(gateway.start().url, "away", expiry_s=600):
        assert gateway.process.wait(20) != 0
    assert "is damaged" in gateway.log and "Traceback" not in gateway.log
    assert "alert: the database was damaged" in gateway.start().log


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    """A data folder as a power cut leaves it: with the newest commits in the write-ahead log."""
    live, copy = tmp_path_factory.mktemp("live"), tmp_path_factory.mktemp("crashed")
    for round_ in range(2):
        with closing(Database(live / "wakepost.db")) as database:
            rig = Rig(database=database)
            for number in range(20):
                name = f"client {round_} {number}"
                client = rig.subscriber("t/#", 2, name, expiry_s=600, will=will_of("will", delay_s=60))
                client.publish(f"t/{name}", bytes(300), 2, retain=True)
                client.publish(f"acme/izmir/{name}/command")
            shutil.copytree(live, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*-shm"))
            database.fold()
    return copy


def start(folder):
    database, _, damaged_path = DataFolder(folder).open(lambda database: Rig(database=database))
    database.close()
    return damaged_path


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_the_write_ahead_log_is_kept_with_the_damaged_database(crashed, tmp_path, damage):
    folder = shutil.copytree(crashed, tmp_path / "data")
    damaged = damage((folder / "wakepost.db").read_bytes())
    (folder / "wakepost.db").write_bytes(damaged)
    assert start(folder)
    assert any(b"client 1 19" in data for data in damaged_files(folder))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 3000), marks=pytest.mark.soak)])
def test_no_bad_sector_stops_the_gateway_from_starting(crashed, tmp_path, seeds):
    intact = shutil.copytree(crashed, tmp_path / "whole")
    assert start(intact) is None
    damaged_paths = []
    for seed in seeds:
        print("seed", seed)
        random, data = Random(seed), bytearray((intact / "wakepost.db").read_bytes())
        length = random.choice([512, 4096])
        offset = random.randrange(0, len(data), length)
        data[offset : offset + length] = random.choice([bytes, random.randbytes])(length)
        (folder := tmp_path / "data").mkdir()
        (folder / "wakepost.db").write_bytes(data)
        damaged_paths.append(start(folder))
        shutil.rmtree(folder)
    assert any(damaged_paths)


def test_a_database_from_a_later_version_is_left_alone(start_gateway):
    gateway = start_gateway()
    gateway.stop()
    database = gateway.folder / "data" / "wakepost.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    result = wakepost("gateway", "-c", gateway.config)
    assert result.returncode and "later Wakepost" in result.stderr and "Traceback" not in result.stderr
    assert database.read_bytes() == before
