"""Trials of a running site: its history, alarms, notifications and retained messages."""

import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import TYPE_CHECKING

from msgspec import json

from wakepost_gateway.errors import UserError
from wakepost_gateway.history.archive import DAY_S
from wakepost_gateway.mqtt.packets import Message, Publish
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.bench import history, servers
from wakepost_tools.bench.broker import secure_wakes
from wakepost_tools.bench.broker.workloads import SITE, device_name
from wakepost_tools.bench.client import Reading
from wakepost_tools.bench.features.site import Context, Figure, Figures, Site
from wakepost_tools.bench.fleet import STATE
from wakepost_tools.provision.initial import FIRST_USER, PASSWORD_FILE

if TYPE_CHECKING:
    from playwright.sync_api import Page

EXPORTED_DEVICES = 20
NOTIFICATION_TIMEOUT_S = 60


def readings(context: Context) -> Figures:
    """36 days of history from 20 devices, a reading every 5 minutes"""
    days = context.size(36)
    history.fill(
        DataFolder(context.folder / "data"), EXPORTED_DEVICES, int(time.time()) // DAY_S - days, days
    )
    with Site(context) as site:
        site.publish([(f"{SITE}/freezer-1/state", json.encode(STATE))], retain=True)
        yield site.get("history", name="freezer-1", **{"from": "400d"})
        yield from site.page("device?name=freezer-1&range=year", ".chart svg", export=_download)
        yield site.get("export")
        for options in "--format csv", "--format jsonl", "--format xlsx -o all.xlsx", "--summary":
            yield site.command(f"export {options}")


def _download(page: "Page") -> None:
    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.path()


def alarms(context: Context) -> Figures:
    """1,000 devices raise an alarm each, and a webhook is notified"""
    devices = context.size(1000)
    with _Webhook() as webhook, Site(context, webhook.table) as site:

        def notify(numbers: range) -> None:
            site.publish(map(_alarm, numbers))
            webhook.handle_request()

        site.publish([(f"{SITE}/{device_name(n)}/state", json.encode(STATE)) for n in range(devices)], True)
        yield site.time("one alarm, until it is notified", lambda: notify(range(1)))
        yield site.time(
            "the others at once, until the next notification", lambda: notify(range(1, devices + 1))
        )
        yield site.get("alarms")
        yield from site.page("alarms", ".alarms li")
        yield site.command(f"alarms list --limit {10**5}")
        yield site.command("export --alarms")
        yield site.command("alarms ack --all")


def _alarm(number: int) -> Reading:
    return f"{SITE}/{device_name(number)}/alarm", b'{"seq":1,"field":"temperature","level":"high","value":9}'


class _Accept(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(204)
        self.end_headers()


class _Webhook(HTTPServer):
    """It stands in for a notification service."""

    timeout = NOTIFICATION_TIMEOUT_S

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Accept)
        self.table = f'[[notify]]\nurl = "json://127.0.0.1:{self.server_port}/"\n'

    def handle_timeout(self) -> None:
        raise UserError("No notification came.")


def retained(context: Context) -> Figures:
    """5,000 devices, with 100,000 retained messages"""
    devices, topics = context.size(5000), context.size(100_000)
    names, state = [device_name(number) for number in range(devices)], json.encode(STATE)
    with Site(context, 'limits.retained_size = "2 GB"\nlimits.memory = "12 GB"') as site:
        site.publish(((f"{SITE}/{name}/state", state) for name in names), retain=True)
        notes = ((f"{SITE}/{names[n % devices]}/note-{n // devices}", b"1") for n in range(topics - devices))
        site.publish(notes, retain=True)
        yield from site.page("fleet", "tbody tr")
        yield from site.page("topics", ".tree ul ul ul li")
        yield site.get("topics", parent=SITE)
        yield site.get("retained", limit=100)
        yield site.command("retained list")
        yield site.command("backup")
        yield site.command("retained clear # --yes")


def idle(context: Context) -> Figures:
    """The gateway that `init` sets up"""
    port, web_port = servers.free_port(), servers.free_port()
    settings = secure_wakes.set_up_gateway(context.folder, port, [device_name(0)], web_port=web_port)
    with _Webhook() as webhook, servers.gateway(context.folder, port, settings + webhook.table) as gateway:
        yield Figure("memory, MB", gateway.memory_mb())
        topic, payload = _alarm(0)
        alarm = Publish(Message(topic, payload), 0, False)
        secure_wakes.run_wakes(port, "PSK", [secure_wakes.wake_request(0, b'{"temperature":9}', [alarm])])
        webhook.handle_request()
        yield Figure("after a wake and a notification, MB", gateway.memory_mb())
        if context.browser is not None:
            with context.browser.new_page() as page:
                page.goto(f"http://127.0.0.1:{web_port}/#/device?name={device_name(0)}")
                page.get_by_label("Name").fill(FIRST_USER)
                page.get_by_label("Password").fill((context.folder / PASSWORD_FILE).read_text().strip())
                page.keyboard.press("Enter")
                page.wait_for_selector(".chart")
            yield Figure("after a login and a chart on the dashboard, MB", gateway.memory_mb())
