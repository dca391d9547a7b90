"""Fixtures for the dashboard's tests: a browser, and a gateway with a simulated fleet."""

import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from host_tests.support.gateway.web import PASSWORD, SITE, add_user, module_web, start_web, web_gateway  # noqa: F401
from host_tests.support.programs.browser import chromium
from host_tests.support.programs.processes import (
    WAKEPOST,
    WAKEPOST_WITH_SHORT_BACKOFF,
    eventually,
    gateway_server,
)

TIMEOUT_MS = 30_000
SENSORS = 3
# Shortens the pause between the page's polls, for which the tests would otherwise spend much of their time waiting.
POLL_SOONER = """{
    const later = setTimeout;
    setTimeout = (action, ms, ...rest) => later(action, action.name === "refresh" ? ms / 4 : ms, ...rest);
}"""

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A gateway with a simulated fleet, and a bridge to a `cloud` that accepts every type but `count`."""
    with ExitStack() as stack:
        cloud = gateway_server(tmp_path_factory.mktemp("cloud"), site="cloud", anonymous=False)
        kinds = ("alarm", "reply", "status", "state", "telemetry", "diagnostics", "config")
        add_user(cloud, "bridge", write=[f"{SITE}/status", *[f"{SITE}/+/{kind}" for kind in kinds]])
        stack.callback(cloud.start().kill)

        folder = tmp_path_factory.mktemp("gateway")
        (folder / "password").write_text(PASSWORD)
        bridge = f'urls = ["{cloud.url}"]\nusername = "bridge"\npassword_file = "password"\nbudget = "50 GB"'
        gateway = web_gateway(folder, f"[bridge]\n{bridge}", command=WAKEPOST_WITH_SHORT_BACKOFF)
        stack.callback(gateway.start().kill)
        gateway.cloud = cloud

        options = ["--url", gateway.url, "--site", SITE, "--devices", str(SENSORS), "--interval", "1s"]
        fleet = stack.enter_context(subprocess.Popen([*WAKEPOST, "sim", *options], stdout=subprocess.DEVNULL))
        stack.callback(fleet.kill)
        eventually(
            lambda: sum(bool(each["units"]) for each in gateway.api.get("devices")["devices"]) == SENSORS
        )
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture
def visit(browser):
    """Opens a view. The test fails if a script throws, opens an alert, or requests another origin."""
    errors = []

    def open_view(gateway, view, **options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.add_init_script(POLL_SOONER)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("console", lambda line: "Content Security" in line.text and errors.append(line))
        page.on("request", lambda sent: sent.url.startswith(gateway.web_url) or errors.append(sent))
        page.goto(f"{gateway.web_url}/#/{view}")
        return page

    with ExitStack() as stack:
        yield open_view
    assert errors == []
