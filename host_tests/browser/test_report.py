"""The simulator's report adds up, and can be read on a phone."""

import re
from pathlib import Path

from host_tests.support.programs.processes import wakepost

SCENARIO = Path(__file__).parents[1] / "sim/scenarios/full.toml"


def test_the_report_of_harsh_faults_adds_up_and_fits_a_phone(browser, tmp_path):
    wakepost("sim", SCENARIO, "--faults", "harsh", "--seed", 3, "--report", tmp_path / "report.html")
    with browser.new_context(viewport={"width": 390, "height": 740}) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        headline = page.locator(".tiles span").first.inner_text()
        pattern = r"of (\d+) readings: (\d+) arrived (\d+) lost \(\d+ cut by power[^)]*\)(?: (\d+) pending)?"
        made, *parts = map(int, re.fullmatch(pattern, headline.replace(",", "")).groups(0))
        assert made == sum(parts)
        assert page.locator("svg text").first.bounding_box()["height"] >= 12
        assert page.evaluate(
            "[...document.querySelectorAll('html, section')].every(box => box.scrollWidth <= box.clientWidth)"
        )
