"""Launches a real Chromium: the one on PATH, or else Playwright's own."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import Error, sync_playwright

from wakepost_tools.bench.features.report import CHROMIUM_FLAGS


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
