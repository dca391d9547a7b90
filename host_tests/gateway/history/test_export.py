"""Exports: their formats, their dates, the daily summary, the alarms, and who may have them."""

import io
import json
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import openpyxl
import pytest

from host_tests.support.gateway.web import SITE, STATE, add_user, basic_auth, report, request
from host_tests.support.programs.processes import wakepost
from wakepost_gateway.errors import UserError
from wakepost_gateway.history.export import export, workbook
from wakepost_gateway.history.export.dates import parse_range

NOW, DAY, HOUR = 1_800_000_000, 86_400, 3600
MIDNIGHT = NOW - 8 * HOUR  # 2027-01-15 00:00 UTC
BERLIN = ZoneInfo("Europe/Berlin")
HIGH = {"field": "temperature", "level": "high", "limit": -12, "value": -11.5}
OK = {"field": "temperature", "level": "ok", "value": -15}


def test_csv_has_a_row_for_each_reading_and_a_column_for_each_field_with_its_unit(site):
    site.report("shed-10", {"seq": 7, "time": NOW - 60, "humidity": 48.25, "temperature": -0.0004})
    site.report("shed-10", {**STATE, "counters": {"rain": "pulses"}}, kind="state")
    site.report("shed-10", {"seq": 8, "time": NOW - 30, "rain": 12}, kind="count")
    site.report("shed-2", {"time": NOW - 0.5, "level": 3})
    assert site.export(timezone="Europe/Berlin").decode().splitlines() == [
        "device,time,humidity (%),level,rain (pulses),temperature (°C),seq,time_source",
        "shed-2,2027-01-15T08:59:59.500000+01:00,,3,,,,device",
        "shed-10,2027-01-15T08:59:00+01:00,48.25,,,-0.0004,7,device",
        "shed-10,2027-01-15T08:59:30+01:00,,,12,,8,device",
    ]
    last = json.loads(site.export(format="jsonl", devices="shed-1*").splitlines()[-1])
    assert last.pop("units")["rain"] == "pulses"
    assert last == {
        "device": "shed-10",
        "time": "2027-01-15T07:59:30+00:00",
        "rain": 12,
        "seq": 8,
        "time_source": "device",
    }


def test_the_hour_that_repeats_in_autumn_is_told_apart(site):
    change = int(datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN).timestamp())
    site.report("shed", {"time": change, "level": 1}, {"time": change + HOUR, "level": 2})
    assert site.rows("time", timezone="Europe/Berlin") == [
        ("2026-10-25T02:30:00+02:00",),
        ("2026-10-25T02:30:00+01:00",),
    ]


def test_a_devices_text_stays_text_in_a_spreadsheet(site):
    texts = {"=field": '=HYPERLINK("x")', "b": " +1", "c": 'a,"b"\n<c>&\x01_x0041_', "d": "x;=1"}
    site.report("@shed", {**texts, "e": -5, "device": "other"})
    row = site.rows("device", "'=field", "b", "c", "d", "e", "device field")
    assert row == [("'@shed", "'" + texts["=field"], "' +1", texts["c"], "x;'=1", "-5", "other")]
    header, cells = openpyxl.load_workbook(io.BytesIO(site.export(format="xlsx")))["Readings"].rows
    assert "f" not in {cell.data_type for cell in header + cells}
    assert [cell.value for cell in cells[3:5]] == [texts["=field"], " +1"]


def test_no_part_of_a_cell_starts_a_formula_where_a_spreadsheet_splits_on_semicolons(site):
    site.report("shed", {"a": "-;=1", "b": "=1\t=2", "c": "x;\uff1d1"})
    assert site.rows("a", "b", "c") == [("'-;'=1", "'=1\t'=2", "x;'\uff1d1")]


def test_a_workbook_has_real_dates_all_three_sheets_and_more_sheets_past_excels_rows(site, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 2)
    site.report("shed", *[{"time": NOW - n * DAY, "level": n + 0.5} for n in range(3)])
    book = openpyxl.load_workbook(io.BytesIO(site.export(format="xlsx", timezone="+03:00")))
    assert book.sheetnames == ["Readings", "Readings 2", "Daily summary", "Alarms"]
    assert list(book["Readings 2"].values) == [
        ("device", "time", "time_utc_offset", "level", "seq", "time_source"),
        ("shed", datetime(2027, 1, 15, 11), "+03:00", 0.5, None, "device"),
    ]
    assert book["Daily summary"]["B2"].value == datetime(2027, 1, 13)


def test_the_summary_gives_each_day_its_range_its_gaps_and_its_time_in_alarm(site):
    site.report("freezer", {**STATE, "interval_s": HOUR, "sample_s": HOUR}, kind="state")
    hours = [hour for hour in range(-72, 9) if not -50 < hour < -22 and hour != 3]
    site.report(
        "freezer", *[{"time": MIDNIGHT + hour * HOUR, "temperature": -20 + hour % 2} for hour in hours]
    )
    site.report("freezer", {**HIGH, "time": MIDNIGHT - 600}, {**OK, "time": MIDNIGHT + 60}, kind="alarm")
    assert site.export(summary=True).decode().splitlines() == [
        "device,date,field,unit,readings,lowest,highest,mean,gaps,gap_s,alarms,alarm_s",
        "freezer,2027-01-12,temperature,°C,23,-20,-19,-19.521739,1,7200,0,0",
        "freezer,2027-01-13,temperature,°C,0,,,,1,86400,0,0",
        "freezer,2027-01-14,temperature,°C,22,-20,-19,-19.5,1,7200,1,600",
        "freezer,2027-01-15,temperature,°C,8,-20,-19,-19.625,1,7200,1,60",
    ]
    silent_day = {"from": "2027-01-13", "to": "2027-01-13"}
    assert site.rows("readings", "gap_s", summary=True, **silent_day) == [("0", "86400")]


def test_a_sensor_that_was_added_later_has_gaps_only_from_its_first_reading_on(site):
    site.report("freezer", {**STATE, "interval_s": HOUR, "sample_s": HOUR}, kind="state")
    for hour in range(-96, 9):
        added = {"humidity": 50} if -60 <= hour < -48 else {}
        site.report("freezer", {"time": MIDNIGHT + hour * HOUR, "temperature": -20, **added})

    def gaps(first, last):
        return site.rows("field", "gap_s", summary=True, **{"from": first, "to": last})

    assert gaps("2027-01-14", "2027-01-14") == [("humidity", "86400"), ("temperature", "0")]
    assert gaps("2027-01-12 06:00", "2027-01-12") == [("humidity", "0"), ("temperature", "0")]


def test_a_summary_can_pause_after_each_block_although_its_rows_come_at_the_end(site, monkeypatch):
    site.report("shed", *[{"time": NOW - n * DAY, "level": n} for n in range(10)])
    whole = site.export(summary=True)
    monkeypatch.setattr(export, "WORK_S", -1)
    header, *chunks = site.export_chunks(summary=True)
    assert chunks[:10] == [b""] * 10 and header + b"".join(chunks) == whole


def test_alarms_are_exported_with_their_ends_and_who_acknowledged_them(site):
    site.report(
        "freezer", {**HIGH, "seq": 1, "time": NOW - 900}, {**OK, "seq": 2, "time": NOW - 300}, kind="alarm"
    )
    site.report("freezer", {**HIGH, "seq": 3, "time": NOW - 100}, kind="alarm")
    alarms = site.gateway.fleet.alarms
    alarms.acknowledge(alarms.of("freezer")[0], "ayse", "door left open")
    assert site.rows("began", "duration_s", "value", "limit", "acknowledged_by", "note", alarms=True) == [
        ("2027-01-15T07:45:00+00:00", "600", "-11.5", "-12", "ayse", "door left open"),
        ("2027-01-15T07:58:20+00:00", "", "-11.5", "-12", "", ""),
    ]
    # Its board was erased, so it never says that the alarm has ended.
    site.report("freezer", STATE, kind="state")
    assert site.rows("duration_s", alarms=True, **{"from": "2m ago"}) == [("100",)]


@pytest.mark.parametrize(
    ("texts", "start", "end"),
    [
        (
            [
                "2027-01-02",
                "2027/1/2",
                "20270102",
                "2.1.2027",
                "02.01.2027",
                "2 Jan 2027",
                " January 2nd,  2027",
                "2 jan",
                "Sat 2 Jan 2027",
                "02-Jan-2027",
            ],
            "2027-01-02",
            "2027-01-03",
        ),
        (["13/01/2027", "1/13/2027", "13-01-2027"], "2027-01-13", "2027-01-14"),
        (["2026-12", "Dec 2026", "12/2026", "december"], "2026-12-01", "2027-01-01"),
        (["2026"], "2026-01-01", "2027-01-01"),
        (["Yesterday"], "2027-01-14", "2027-01-15"),
        (
            [
                "2027-01-14 14:00",
                "2027-01-14T13:00:00Z",
                "14 Jan 2027 2pm",
                "yesterday 14:00",
                "2027-01-14 16:00 UTC+3",
                "2027-01-14T08:00-05:00",
                "14.01.2027 14:00",
                "19h ago",
                "19h",
                "-19h",
                "last 19 hours",
                str(NOW - 19 * HOUR),
            ],
            "2027-01-14 14:00",
            "2027-01-14 14:00:00.001",
        ),
        (["now", "9:00", "today 9am"], "2027-01-15 09:00", "2027-01-15 09:00:00.001"),
    ],
)
def test_dates_are_taken_as_people_type_them(texts, start, end):
    expected = tuple(datetime.fromisoformat(each).replace(tzinfo=BERLIN).timestamp() for each in (start, end))
    assert {text: parse_range(text, text, BERLIN, NOW) for text in texts} == dict.fromkeys(texts, expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2027", "could be 01 February or 02 January"),
        ("01/02/27", "four digits"),
        ("7", "four digits"),
        ("2027-02-30", "day is out of range"),
        ("2027-13-01", "month"),
        ("2026-10-25 02:30", "clocks change"),
        ("2027-03-28 02:30", "clocks change"),
        ("2027-01-02 10:00 CST", "several time zones"),
        ("monday", "which day"),
        ("0027-01-01", "year"),
        ("soon", "not a date"),
        ("", "not a date"),
    ],
)
def test_a_date_that_is_wrong_or_could_mean_two_things_is_refused_with_the_cause(text, cause):
    with pytest.raises(UserError, match=f"Cannot use the date '{text}': [^.]*{cause}"):
        parse_range(text, None, BERLIN, NOW)


def test_the_command_and_the_api_give_a_user_only_what_they_may_see(start_web, tmp_path):
    server, now = start_web(), int(time.time())
    for name in "mine", "theirs":
        report(server, name, "telemetry", {"time": now - 60, "level": 1})
    assert wakepost("export", "-c", server.config, "th*", "-o", tmp_path / "all.xlsx").returncode == 0
    assert openpyxl.load_workbook(tmp_path / "all.xlsx").active["A2"].value == "theirs"
    refused = wakepost(
        "export", "-c", server.config, "--from", "today", "--to", "2020", "-o", tmp_path / "no.csv"
    )
    assert "'today' is later than '2020'" in refused.stderr and not (tmp_path / "no.csv").exists()

    add_user(server, "ayse", read=[f"{SITE}/mine/#"])

    def get(path, **query):
        return request(server, "GET", f"/api/{path}", headers=basic_auth("ayse"), **query)

    assert [line.split(",")[0] for line in get("export").text.splitlines()] == ["device", "mine"]
    assert get("export", devices="theirs").status == get("history", name="theirs").status == 403
    assert get("history", name="mine").json["fields"]["level"]["points"] == [[now - 60, 1, 1, 1, 1]]
    assert request(server, "GET", "/api/export").status == 401


def test_a_chart_of_a_long_range_keeps_every_peak(start_web):
    server, now = start_web(), int(time.time())
    for n in range(40):
        report(server, "shed", "telemetry", {"time": now - n * 9 * HOUR, "level": 99 if n == 17 else 1})
    for points in 3, 100:
        found = server.api.get("history", name="shed", points=points, **{"from": "20d"})["fields"]["level"][
            "points"
        ]
        assert len(found) <= points + 1 and sum(point[4] for point in found) == 40
        assert max(point[3] for point in found) == 99
