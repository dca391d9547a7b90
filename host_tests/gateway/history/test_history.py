"""What the history keeps, when it dates it, and how it stays within its limits."""

import json
import random
import sqlite3
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from host_tests.support.gateway.web import SITE, STATE
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import wakepost
from wakepost_gateway.history.archive import Archive
from wakepost_gateway.history.blocks import Row, decode_block, rows_to_blocks
from wakepost_gateway.history.database import OrderedDatabase
from wakepost_gateway.store.room import Room
from wakepost_tools.provision.backup import back_up, restore

NOW, DAY, SEQ = 1_800_000_000, 86_400, 31_000_000_000


def readings(count, first=NOW - DAY, step=60, seq=SEQ):
    noise = random.Random(first)
    return [
        {"seq": seq + n, "time": first + n * step, "level": round(noise.uniform(0, 99), 3)}
        for n in range(count)
    ]


def times(site, **options):
    return [round(datetime.fromisoformat(time).timestamp()) for (time,) in site.rows("time", **options)]


VALUES = (
    st.integers(-(2**63) + 1, 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.decimals(-100, 100, places=2).map(float)
    | st.text(max_size=3)
)


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), min_size=1, max_size=6))
def test_a_block_gives_back_exactly_the_values_that_went_in(values):
    rows = [Row(NOW + n / 2, 0, SEQ + n, each) for n, each in enumerate(values)]
    assert [row for block in rows_to_blocks(rows, {}, None) for row in decode_block(block).rows()] == rows


def test_every_acknowledged_reading_survives_kill_9_exactly_once(start_web):
    server = start_web('[history]\nsize = "200 kB"')  # So small that it saves after every few readings.
    now = int(datetime.now().timestamp())
    sent = readings(450, now - 3000, 5)
    for start in range(0, len(sent), 150):
        with Paho(server.url, "shed") as client:
            for reading in sent[max(0, start - 20) : start + 150]:  # It repeats what might not have arrived.
                client.publish(f"{SITE}/shed/telemetry", json.dumps(reading))
            server.kill()
        server.start()
    running = wakepost("export", "-c", server.config, "--format", "jsonl").stdout
    assert [row["level"] for row in map(json.loads, running.splitlines())] == [each["level"] for each in sent]
    server.kill()
    assert wakepost("export", "-c", server.config, "--format", "jsonl").stdout == running


def test_a_late_backlog_is_placed_at_the_time_that_it_was_taken(site):
    sent = readings(3000, NOW - 2 * DAY, 30)
    site.report("shed", *sent[1::2])
    site.save()
    site.report("shed", *sent[::2], *sent[:100])
    assert times(site) == [each["time"] for each in sent]


def test_a_repeat_with_a_corrected_time_is_dropped_even_after_a_restart(site):
    site.report("shed", {"seq": SEQ, "time": NOW - 100, "level": 1})
    site.save()
    site.start().report("shed", {"seq": SEQ, "time": NOW - 20, "level": 1}, {"seq": SEQ, "level": 1})
    assert times(site) == [NOW - 100]


def test_a_seq_that_starts_again_and_readings_with_none_are_not_taken_for_repeats(site):
    site.report("shed", {"seq": 1, "time": NOW - 9, "level": 1}, {"seq": 1, "time": NOW - 5, "level": 1})
    site.report("shed", {"level": 1}, {"level": 1})
    assert len(site.rows()) == 4


@pytest.mark.parametrize("time", [946_684_800, NOW + DAY, NOW * 1000, "noon", None])
def test_a_time_that_cannot_be_true_gives_way_to_the_arrival(site, time):
    site.report("shed", {"time": time, "level": 1})
    assert site.rows("time", "time_source") == [("2027-01-15T08:00:00+00:00", "gateway")]


@pytest.mark.parametrize("archived_first", [False, True])
def test_an_untrusted_clock_keeps_true_spacing_and_the_times_are_mended_once_it_is_set(site, archived_first):
    site.unix = None
    site.report(
        "shed", *[{"seq": SEQ + n, "age_s": age, "level": n} for n, age in enumerate([DAY, 70, 10, 0])]
    )
    site.report("shed", {"time": NOW - 5000, "level": 9})
    if archived_first:
        site.save()
        assert {source for (source,) in site.rows("time_source")} == {"estimated", "device"}
    site.start().unix = NOW
    assert times(site) == site.roughly([NOW - DAY, NOW - 5000, NOW - 70, NOW - 10, NOW])
    assert {source for (source,) in site.start().rows("time_source")} == {"gateway", "device"}


@pytest.mark.parametrize("set_at_boot", [False, True])
@pytest.mark.parametrize("archived_first", [False, True])
def test_times_from_before_a_reboot_are_mended_once_the_clock_is_set(site, archived_first, set_at_boot):
    site.reboot(None).report("shed", {"age_s": 900, "level": 1}, {"age_s": 600, "level": 2})
    if archived_first:
        site.save()
    site.reboot(None).report("shed", {"age_s": 300, "level": 3})
    site.reboot(NOW if set_at_boot else None).report("shed", {"level": 4})
    site.unix = NOW
    assert times(site) == site.roughly([NOW - 900, NOW - 600, NOW - 300, NOW])
    assert site.start().rows("time_source") == [("estimated",)] * 3 + [("gateway",)]


@pytest.mark.parametrize(
    "dated_seq, dated_at", [(SEQ + 2, NOW - 5 * DAY + 600), (SEQ - 1, NOW - 5 * DAY - 300)]
)
def test_a_device_that_kept_sampling_shows_how_long_the_gateway_was_off(site, dated_seq, dated_at):
    site.reboot(None).report("shed", {**STATE, "sample_s": 300}, kind="state")
    site.report("shed", {"seq": SEQ, "age_s": 300, "level": 1}, {"seq": SEQ + 1, "age_s": 0, "level": 2})
    site.report("plug", {"level": 3})
    site.reboot(NOW).report("shed", {"seq": dated_seq, "age_s": NOW - dated_at, "level": 4})
    expected = sorted([NOW - 5 * DAY, NOW - 5 * DAY + 300, dated_at])
    assert times(site, devices="shed") == site.roughly(expected)
    assert times(site, devices="plug") == site.roughly([NOW - 5 * DAY + 300])


def test_readings_are_added_once_though_only_some_devices_were_saved_before_a_restart(site):
    for level in range(3):
        site.report("shed", {"level": level})
        site.report("pond", {"level": level})
    assert len(site.rows(devices="shed")) == 3
    site.read(Archive.save)
    assert site.start().rows("device", "level") == [
        (name, level) for name in ("pond", "shed") for level in "012"
    ]


def test_samples_that_arrive_together_with_no_time_are_spaced_by_the_sampling_interval(site):
    site.report("shed", {**STATE, "sample_s": 300}, kind="state")
    site.report("shed", *[{"seq": n, "level": n} for n in range(3)])
    assert times(site) == [NOW - 600, NOW - 300, NOW]


def test_readings_older_than_keep_are_deleted(site):
    site.report("shed", *readings(10, NOW - 10 * DAY + 60, DAY))
    site.report("gone", *readings(1, NOW - 10 * DAY))
    site.start('[history]\nkeep = "3d"').save()
    assert times(site.start()) == [NOW - n * DAY + 60 for n in (3, 2, 1)]


def test_a_clock_that_is_set_years_ahead_does_not_erase_the_history(site):
    site.report("shed", *readings(5))
    site.save()
    site.unix = NOW + 3000 * DAY
    site.start().save()
    site.unix = NOW
    assert len(site.start().rows()) == 5


def test_at_its_size_limit_the_device_that_takes_the_most_room_loses_its_oldest(site):
    site.start('[history]\nsize = "100 kB"').report("quiet", *readings(50, NOW - 300 * DAY))
    site.report("greedy", *readings(25_000, NOW - 200 * DAY, 600))
    site.save()
    assert (site.folder / "history.db").stat().st_size <= 100_000
    kept = times(site, devices="greedy")
    assert len(kept) > 5000 and kept == [NOW - 200 * DAY + 600 * n for n in range(25_000)][-len(kept) :]
    assert len(site.rows(devices="quiet")) == 50
    assert "history.size" in site.problems["history-size"]


def test_on_a_nearly_full_disk_it_stops_growing(site, monkeypatch):
    monkeypatch.setattr("wakepost_gateway.store.disk.space.Space.measure", lambda _: Room(590_000, 1_600_000))
    site.start()
    for day in range(200, 0, -10):
        site.report("shed", *readings(1000, NOW - day * DAY, 600, SEQ + 1000 * day))
        site.save()
    assert (site.folder / "history.db").stat().st_size <= 100_000
    assert "disk is nearly full" in site.problems["history-size"]


def test_readings_wait_in_the_database_while_the_file_cannot_be_written(site, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    site.report("shed", *readings(5))
    with monkeypatch.context() as patch:
        patch.setattr(OrderedDatabase, "write", fail)
        site.archive_until(lambda: "history" in site.problems)
        assert len(site.rows()) == 5
    site.start().save()
    assert len(site.rows()) == 5 and "history" not in site.problems


@pytest.mark.parametrize("fraction", [0, 0.3, 0.6, 0.9])
def test_damage_costs_only_the_days_that_it_touches_and_is_reported(site, fraction):
    sent = readings(6000, NOW - 60 * DAY, 800)
    site.report("shed", *sent)
    site.save()
    site.stop()
    with (path := site.folder / "history.db").open("r+b") as file:
        file.seek(int(path.stat().st_size * fraction) // 4096 * 4096)
        file.write(b"\xa5" * 4096)
    site.start().archive_until(lambda: site.problems)
    kept = {(int(seq), float(level)) for seq, level in site.rows("seq", "level")}
    assert len(kept) > 4500 and kept <= {(each["seq"], each["level"]) for each in sent}
    (text,) = site.problems.values()
    assert "history was damaged" in text and ("Lost: nothing" not in text or len(kept) == len(sent))


def test_odd_values_are_kept_and_what_cannot_be_is_counted(site):
    site.report(
        "shed", {"on": True, "note": "é", "list": [1], "huge": 10**30, "none": None}, b"{not json", b"text"
    )
    site.report("noisy", {f"field{n}": n for n in range(300)}, {"text": "x" * 20_000})
    assert site.rows("on", "note", "list", "huge", devices="shed") == [("1", "é", "[1]", str(10**30))]
    site.save()
    assert ": 2." in site.problems["history-unreadable"] and ": 1." in site.problems["history-skipped"]


def test_with_history_off_nothing_is_stored(site):
    site.start("[history]\nenabled = false").report("shed", {"level": 1})
    assert site.rows() == []


def test_a_backup_holds_the_archived_readings_and_those_that_wait(site, tmp_path_factory):
    (config := site.folder / "wakepost.toml").write_text(f'site = "{SITE}"\ndata_dir = "."')
    site.report("shed", *readings(5))
    site.save()
    site.report("shed", *readings(5, NOW - 600, seq=SEQ + 5))
    back_up(config, backup := tmp_path_factory.mktemp("backup") / "backup.zip")
    site.stop()
    site.folder = tmp_path_factory.mktemp("restored")
    restore(backup, site.folder / "wakepost.toml")
    assert len(site.start().rows()) == 10
