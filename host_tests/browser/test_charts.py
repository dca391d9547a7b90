"""The dashboard's charts and its Export button, in a real browser."""

import json
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from host_tests.support.gateway.web import SITE, STATE, report, web_gateway
from host_tests.support.programs.paho import Paho

DAY = 86_400
NOON = int(time.time()) // DAY * DAY - DAY // 2  # Yesterday's, in UTC.
VIEWER = {"timezone_id": "UTC", "locale": "en-GB"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Two devices with a reading each hour for two days, and an alarm. The gateway has since been killed."""
    server = web_gateway(tmp_path_factory.mktemp("charts")).start()
    state = {
        **STATE,
        "sample_s": 3600,
        "sensors": {"current": "A"},
        "thresholds": {"current": {"above": 0.001}},
    }
    with Paho(server.url, "meters") as client:
        for name in "meter-1", "meter-2":
            report(server, name, "state", state)
            for hour in range(-48, 1):
                reading = {"time": NOON + 3600 * hour, "current": 0.002 if hour == -24 else 0.0004}
                client.publish(f"{SITE}/{name}/telemetry", json.dumps(reading))
    for level, at in ("high", NOON - DAY), ("ok", NOON - DAY + 3600):
        report(server, "meter-1", "alarm", {"time": at, "field": "current", "level": level})
    report(server, "meter-1", "count", {"time": NOON - 40 * DAY, "rain": 1284})
    server.kill()
    yield server.start()
    server.kill()


def date_of(unix):
    return f"{datetime.fromtimestamp(unix, UTC):%-d %b}"


def test_a_chart_survives_a_restart_and_is_read_by_touch_with_dates_and_all_its_digits(server, visit):
    view = f"device?name=meter-1&from={NOON - 2 * DAY}&to={NOON}"
    page = visit(server, view, viewport={"width": 390, "height": 800}, has_touch=True, **VIEWER)
    chart = page.locator(".chart", has_text="current")
    expect(chart.locator(".readout strong")).to_have_text("0.0004 A")
    expect(chart).to_contain_text("above 0.001 A1 alarm")
    expect(chart.locator(".axis")).to_contain_text(date_of(NOON))
    expect(page.locator(".chart", has_text="rain")).to_contain_text("1,284")
    chart.locator(".plot").tap()
    expect(chart.locator(".readout strong")).to_have_text("0.002 A")
    expect(chart.locator(".readout")).to_contain_text(date_of(NOON - DAY))
    expect(chart.locator(".readout")).to_contain_text("12:00:00")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_charts_are_ranged_zoomed_compared_and_exported(server, visit):
    page = visit(server, "device?name=meter-1", **VIEWER)
    page.get_by_role("button", name="Week").click()
    page.get_by_label("Compare with").fill("meter-*")
    page.get_by_role("button", name="Compare").click()
    plot = page.locator(".plot").first
    expect(plot).to_have_accessible_name("current: 98 readings, from 0.0004\xa0A to 0.002\xa0A")

    box, now = plot.bounding_box(), time.time()
    for at, act in (NOON - 5.5 * 3600, page.mouse.down), (NOON + 5 * 3600, page.mouse.up):
        page.mouse.move(box["x"] + box["width"] * (1 - (now - at) / (7 * DAY)), box["y"] + 20)
        act()
    expect(plot).to_have_accessible_name("current: 12 readings, from 0.0004\xa0A to 0.0004\xa0A")
    page.reload()
    expect(plot).to_have_accessible_name("current: 12 readings, from 0.0004\xa0A to 0.0004\xa0A")

    page.get_by_role("button", name="Export").click()
    page.get_by_label("Format").select_option("csv")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    header, *rows = download.value.path().read_text("utf-8-sig").splitlines()
    assert header.startswith("device,time,current (A)") and len(rows) == 2 * 13
