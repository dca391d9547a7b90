"""Launches a real Chromium (the one on PATH, or else Playwright's own), and finds the parts of the dashboard."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import Error, sync_playwright

from wakepost_tools.bench.features.report import CHROMIUM_FLAGS

PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark", "has_touch": True}


@contextmanager
def chromium():
    """Without a browser the test is skipped, or in CI fails."""
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
            )
        except Error as error:
            advice = (
                f"Install chromium, or run `playwright install chromium`. {error.message.splitlines()[0]}"
            )
            (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)
        yield browser
        browser.close()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)
