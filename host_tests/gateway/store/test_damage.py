"""Damage to the database alters no message, costs little more than it touched, and is always reported."""

import os
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager
from random import Random

import pytest

from host_tests.support.gateway.cloud import topic
from host_tests.support.gateway.rig import Rig, will_of
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually, wakepost
from wakepost_gateway.mqtt.reasons import QUOTA_EXCEEDED
from wakepost_gateway.store.commits import last_commit
from wakepost_gateway.store.commits.last_commit import LastCommit
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.disk import database_file
from wakepost_gateway.store.disk.salvage import Salvage
from wakepost_gateway.store.disk.space import Space
from wakepost_gateway.store.journal import Batch
from wakepost_gateway.store.room import Room

PAGE = 4096
WEEK_S = 7 * 86_400
READINGS = [
    b'{"seq":%d,"time":%d,"temperature":%d.5}' % (n, 1_800_000_000 + n, n % 97) for n in range(20_000)
]


def flip_bit(data, random):
    data[random.randrange(len(data))] ^= 1 << random.randrange(8)


def zero_page(data, random):
    start = random.randrange(0, len(data), PAGE)
    data[start : start + PAGE] = bytes(len(data[start : start + PAGE]))


def cut_tail(data, random):
    del data[-random.randint(1, 2 * PAGE) :]


def garble_page(data, random):
    start = random.randrange(0, len(data) - PAGE + 1, PAGE)
    data[start : start + PAGE] = random.randbytes(PAGE)


def damage(path, change, seed=0):
    data = bytearray(path.read_bytes())
    change(data, Random(seed))
    path.write_bytes(data)


def flip_at(text, offset=0, copies=slice(None)):
    """Flips a bit in each copy of `text`, since free pages may hold old ones."""

    def change(data, _):
        matches = list(re.finditer(re.escape(text), bytes(data)))[copies]
        assert matches, text
        for found in matches:
            data[found.start() + offset] ^= 1

    return change


@contextmanager
def opened(folder, space=None):
    with closing(Database(folder / "wakepost.db", space)) as database:
        yield Rig(database=database)


def problems(rig):
    rig.wait(1)
    return " | ".join(problem.text for problem in rig.problems.current())


def drain(rig, client_id="away"):
    return rig.connect(client_id, expiry_s=WEEK_S).payloads()


def assert_unaltered_and_in_order(received):
    remaining = iter(READINGS)
    assert all(payload in remaining for payload in received)


@pytest.fixture(scope="module")
def backlogs(tmp_path_factory):
    """20,000 readings for one session: after a clean stop, and after `kill -9`.

    That leaves the oldest in SQLite and its write-ahead log, and the others in both files of the commit log.
    """
    stopped, killed = tmp_path_factory.mktemp("stopped"), tmp_path_factory.mktemp("killed")
    with opened(stopped) as rig, pytest.MonkeyPatch.context() as patch:
        patch.setattr("wakepost_gateway.store.database.MAX_LOG_BYTES", 1_400_000)
        rig.subscriber("acme/#", 1, "away", expiry_s=WEEK_S).disconnect()
        sender, random, start = rig.connect("sender"), Random(0), 0
        sender.publish("other/retained", b"kept value", retain=True)
        while start < len(READINGS):
            sender.flood(
                topic("telemetry"), READINGS[start : (start := start + random.choice([20, 100, 1000]))]
            )
        shutil.copytree(stopped, killed, dirs_exist_ok=True)
    return {"stopped": stopped, "killed": killed}


@pytest.fixture
def folder(backlogs, tmp_path):
    return shutil.copytree(backlogs["stopped"], tmp_path / "data")


TRIALS = [
    ("stopped", "wakepost.db", flip_bit),
    ("stopped", "wakepost.db", zero_page),
    ("stopped", "wakepost.db", cut_tail),
    ("killed", "wakepost.db-wal", None),
    ("killed", "wakepost.db-commits-a", None),
    ("killed", "wakepost.db-commits-b", None),
]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(300), marks=pytest.mark.soak)])
def test_seeded_damage_alters_nothing_and_loses_little_and_never_silently(backlogs, tmp_path, seeds):
    kept = []
    for seed in seeds:
        state, name, change = TRIALS[seed % len(TRIALS)]
        folder = shutil.copytree(backlogs[state], tmp_path / "data")
        damage(folder / name, change or Random(seed).choice([flip_bit, zero_page, cut_tail]), seed)
        with opened(folder) as rig:
            received = drain(rig)
            print(seed, name, len(received), problems(rig))
            assert_unaltered_and_in_order(received)
            assert len(received) == len(READINGS) or "was damaged" in problems(rig)
        kept += [len(received)] if change else []
        shutil.rmtree(folder)
    assert sum(count >= 0.98 * len(READINGS) for count in kept) >= 0.95 * len(kept)


def test_the_note_of_the_last_commit_is_soon_synced_so_that_it_outlasts_a_power_cut(tmp_path, monkeypatch):
    note, synced = LastCommit(tmp_path / "wakepost.db"), []
    monkeypatch.setattr(last_commit, "SYNC_AFTER_S", 0.01)
    monkeypatch.setattr(os, "fdatasync", lambda _: synced.append(note.read()))
    with closing(note):
        for number in (1, 2):
            note.write(position := Position(number, 0))
            eventually(lambda: position in synced)


def test_a_flipped_bit_costs_one_segment_which_is_counted_until_someone_dismisses_it(folder):
    damage(folder / "wakepost.db", flip_at(READINGS[12_345], 10))
    damaged = (folder / "wakepost.db").read_bytes()
    with opened(folder) as rig:
        received = drain(rig)
        assert_unaltered_and_in_order(received)
        assert 0 < rig.lost_messages() == len(READINGS) - len(received) <= 64
        assert rig.core.services.log.size == 0
    (kept,) = folder.glob("wakepost.db.damaged-*[0-9]")
    assert kept.read_bytes() == damaged
    with opened(folder) as rig:
        assert "1 x block of queued messages" in problems(rig) and kept.name in problems(rig)
        for problem in rig.problems.current():
            rig.problems.dismiss(problem.key)
        rig.settle()
        rig.wait(1)
    with opened(folder) as rig:
        assert problems(rig) == ""


@pytest.mark.parametrize("checked_at_start", [True, False])
@pytest.mark.parametrize(
    "key", [b"page/session/away/", b"segment/20", b"queue/session/away", b"session/away"]
)
@pytest.mark.parametrize("copies", [slice(1), slice(-1, None)])
def test_a_flipped_key_costs_no_more_than_its_record(folder, monkeypatch, key, copies, checked_at_start):
    monkeypatch.setattr(database_file, "MAX_CHECKED_BYTES", 10**9 * checked_at_start)
    damage(folder / "wakepost.db", flip_at(key, len(key) - 1, copies))
    with opened(folder) as rig:
        received = drain(rig)
        assert_unaltered_and_in_order(received)
        assert rig.lost_messages() == len(READINGS) - len(received) <= 128


@pytest.mark.parametrize("page", [1, 2, 3, 4])  # The header, the pointer map, and the roots of the trees.
def test_zeroing_a_page_that_holds_no_record_loses_nothing(folder, page):
    with (folder / "wakepost.db").open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(bytes(PAGE))
    with opened(folder) as rig:
        assert drain(rig) == READINGS
        assert rig.broker.retained.get("other/retained").payload == b"kept value"


def test_a_salvage_does_not_bring_back_what_was_deleted(folder):
    with opened(folder) as rig:
        assert drain(rig) == READINGS
        rig.connect("sender").publish("other/retained", b"", retain=True)
    damage(folder / "wakepost.db", flip_at(b"SQLite"))
    with opened(folder) as rig:
        assert (drain(rig), rig.broker.retained.get("other/retained")) == ([], None)
        assert "Nothing was lost" in problems(rig)


def test_a_lost_retained_message_is_named(folder):
    damage(folder / "wakepost.db", flip_at(b"kept value"))
    with opened(folder) as rig:
        assert rig.broker.retained.get("other/retained") is None
        assert "retained message (other/retained)" in problems(rig)


@pytest.mark.parametrize(
    ("log", "reading"), [("wakepost.db-commits-a", 11_000), ("wakepost.db-commits-b", 18_000)]
)
def test_the_commits_after_a_flipped_bit_in_a_log_are_salvaged(backlogs, tmp_path, log, reading):
    folder = shutil.copytree(backlogs["killed"], tmp_path / "data")
    damage(folder / log, flip_at(READINGS[reading]))
    with opened(folder) as rig:
        received = drain(rig)
        assert 0 < rig.lost_messages() == len(READINGS) - len(received) <= 64


@pytest.mark.parametrize("page", [0, 10])
def test_a_zeroed_page_of_the_commit_log_costs_no_more_than_the_rows_that_it_touches(
    backlogs, tmp_path, page
):
    folder = shutil.copytree(backlogs["killed"], tmp_path / "data")
    with (folder / "wakepost.db-commits-b").open("r+b") as file:
        file.seek(page * PAGE)
        file.write(bytes(PAGE))
    with opened(folder) as rig:
        received = drain(rig)
        assert_unaltered_and_in_order(received)
        assert rig.lost_messages() == len(READINGS) - len(received) <= 1000 and "was damaged" in problems(rig)


def test_the_messages_of_a_deleted_commit_log_are_counted(backlogs, tmp_path):
    folder = shutil.copytree(backlogs["killed"], tmp_path / "data")
    (folder / "wakepost.db-commits-b").unlink()
    with opened(folder) as rig:
        assert f"with {len(READINGS) - len(drain(rig)):,} queued messages" in problems(rig)


def test_the_commit_log_makes_up_for_a_deleted_write_ahead_log(backlogs, tmp_path):
    folder = shutil.copytree(backlogs["killed"], tmp_path / "data")
    assert READINGS[4000] in (folder / "wakepost.db-wal").read_bytes()
    (folder / "wakepost.db-wal").unlink()
    with opened(folder) as rig:
        assert (drain(rig), problems(rig)) == (READINGS, "")


def test_the_background_check_finds_damage_before_it_is_needed(folder):
    with opened(folder) as rig:
        damage(folder / "wakepost.db", flip_at(READINGS[19_000]))
        maintain_until(rig, lambda: rig.database.salvages)
        assert "block of queued messages" in problems(rig)
        assert len(drain(rig)) + rig.lost_messages() == len(READINGS)


def maintain_until(rig, condition):
    assert any(rig.database.maintain() and condition() for _ in range(100))


@pytest.mark.parametrize(
    "ending", ["its last step", "a fold", "a read of the damage", "a power cut", "a full disk"]
)
def test_commits_go_on_while_the_background_check_salvages_and_none_is_lost(
    folder, tmp_path, ending, monkeypatch
):
    late = [b"late %d" % number for number in range(3)]
    with opened(folder) as rig:
        damage(folder / "wakepost.db", flip_at(READINGS[19_000]))
        maintain_until(rig, (folder / "wakepost.new").exists)
        for payload in late:
            rig.publish(topic("telemetry"), payload)
            rig.database.maintain()
        assert not rig.database.salvages
        if ending == "a full disk":
            monkeypatch.setattr(Salvage, "step", failing_once(Salvage.step))
        if ending == "a power cut":
            folder = shutil.copytree(folder, tmp_path / "cut")
        elif ending == "a fold":
            rig.database.fold()
        elif ending == "a read of the damage":
            list(rig.database.scan("segment/"))
        else:
            maintain_until(rig, lambda: rig.database.salvages)
        assert rig.database.salvages or ending == "a power cut"
    with opened(folder) as rig:
        received = drain(rig)
        assert (
            received[-3:] == late and 0 < rig.lost_messages() == len(READINGS + late) - len(received) <= 1000
        )
        assert "perhaps" not in problems(rig)


def test_a_salvage_that_is_hurried_does_not_take_the_commits_since_its_start_for_damage(folder):
    with opened(folder) as rig:
        damage(folder / "wakepost.db", flip_at(READINGS[19_000]))
        maintain_until(rig, (folder / "wakepost.new").exists)
        for _ in range(40):  # Enough to make the file grow.
            rig.database.commit(Batch(0, {"other": bytes(90_000)}, False))
        list(rig.database.scan("segment/"))
        assert "block of queued messages" in problems(rig) and "perhaps" not in problems(rig)


def test_with_no_room_to_salvage_the_gateway_goes_on_in_bounded_memory_until_there_is(folder, monkeypatch):
    space, payload = Space(folder / "wakepost.db", folder / "reserve"), bytes(100_000)
    monkeypatch.setattr(database_file, "MAX_UNSALVAGED_BYTES", 1_000_000)
    monkeypatch.setattr(database_file, "TIGHT_BYTES", 0)
    monkeypatch.setattr(database_file, "RETRY_SALVAGE_S", 0)
    monkeypatch.setattr("wakepost_gateway.store.database.MEASURE_EVERY_S", 0)
    with opened(folder) as rig:
        rig.database.commit(Batch(0, {"ballast": bytes(5_000_000)}, True))
    damage(folder / "wakepost.db", flip_at(READINGS[19_000]))
    space.measure = lambda: Room(free=4_000_000, total=1_000_000)
    with opened(folder, space) as rig:
        assert "cannot be salvaged yet: a copy needs" in problems(rig)
        codes = [rig.publish(topic("telemetry"), payload).reason for _ in range(20)]
        assert 5 < codes.count(0) <= 10 and codes[-1] == QUOTA_EXCEEDED
        assert rig.publish(topic("alarm"), b"alarm").reason == 0

        space.measure = lambda: Room(free=10**10, total=10**10)
        maintain_until(rig, lambda: rig.database.salvages)
        assert "salvaged yet" not in problems(rig) and "disk is full" not in problems(rig)
        received = drain(rig)
        assert (received.count(payload), received[-1]) == (codes.count(0), b"alarm")
        assert rig.publish(topic("telemetry"), payload).reason == 0


def failing_once(method):
    errors = [sqlite3.OperationalError("database or disk is full")]

    def call(self):
        if errors:
            raise errors.pop()
        return method(self)

    return call


def test_a_lost_count_of_segments_does_not_give_one_session_the_messages_of_another(folder):
    path = folder / "wakepost.db"
    path.write_bytes(path.read_bytes().replace(b"segments", b"segmentz"))
    with opened(folder) as rig:
        rig.subscriber("private", 1, "other", expiry_s=WEEK_S).disconnect()
        rig.publish("private", b"secret")
        assert drain(rig) == READINGS


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Many kinds of record, some folded and some in the commit log, as a crash leaves them after a checkpoint."""
    live, copy = tmp_path_factory.mktemp("live"), tmp_path_factory.mktemp("crashed")
    for round_ in range(2):
        with opened(live) as rig:
            for number in range(20):
                name = f"client {round_} {number}"
                client = rig.subscriber("t/#", 2, name, expiry_s=600, will=will_of("will", delay_s=60))
                client.publish(f"t/{name}", b"payload", 2, retain=True)
                client.publish(f"acme/izmir/{name}/command")
            with closing(sqlite3.connect(live / "wakepost.db")) as connection:
                connection.execute("PRAGMA wal_checkpoint")
            shutil.copytree(live, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*-shm", "*-wal"))
    return copy


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 1000), marks=pytest.mark.soak)])
def test_no_bad_sector_stops_the_gateway(varied, tmp_path, seeds):
    for seed in seeds:
        print("seed", seed)
        folder = shutil.copytree(varied, tmp_path / "data")
        for count in range(1 + seed % 4):
            name = "wakepost.db-commits-a" if (seed + count) % 5 == 4 else "wakepost.db"
            damage(folder / name, [flip_bit, zero_page, garble_page][seed % 3], f"{seed} {count}")
        with opened(folder) as rig:
            assert set(drain(rig, f"client 0 {seed % 20}")) <= {b"payload"}
            rig.wait(700)
        shutil.rmtree(folder)


@pytest.mark.parametrize("content", [b"", bytes(100_000), Random(0).randbytes(100_000)], ids=len)
def test_a_database_with_nothing_left_is_replaced_and_kept(folder, content):
    (folder / "wakepost.db").write_bytes(content)
    with opened(folder) as rig:
        assert drain(rig) == [] and "unreadable" in problems(rig)
    assert [path.read_bytes() for path in folder.glob("wakepost.db.damaged-*[0-9]")] == [content]


def test_a_power_cut_while_a_salvaged_copy_is_swapped_in_loses_nothing(folder):
    (folder / "wakepost.db").rename(folder / "wakepost.db.salvaged-1")
    with opened(folder) as rig:
        assert drain(rig) == READINGS


def test_backup_reports_damage_and_the_gateway_then_serves_the_rest(start_gateway):
    gateway = start_gateway()
    with Paho(gateway.url, "away", expiry_s=600) as away:
        away.subscribe("t")
    with Paho(gateway.url) as sender:
        for payload in READINGS[:5]:
            sender.publish("t", payload)
    gateway.stop()
    damage(gateway.folder / "data/wakepost.db", flip_at(READINGS[2]))
    result = wakepost("backup", "-c", gateway.config, gateway.folder)
    assert result.returncode and "is damaged" in result.stderr and not list(gateway.folder.glob("*.zip"))

    with Paho(gateway.start().url, "away", expiry_s=600) as away:
        assert away.payloads(4) == [*READINGS[:2], *READINGS[3:5]]
    eventually(lambda: "destroyed 1 queued message" in str(gateway.api.get("status")["problems"]))
    assert "ERROR alert: The database was damaged" in gateway.log and "Traceback" not in gateway.log
    assert wakepost("backup", "-c", gateway.config, gateway.folder).returncode == 0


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
