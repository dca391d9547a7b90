"""The trial of a whole fleet at once: its status, a setting, a command, an update, and adding and removing devices."""

import socket
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import json, structs

from wakepost_gateway.broker.connections.update_topic import UPDATE_TOPIC
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Disconnect, Message, Packet, Publish, Subscribe, Subscription
from wakepost_gateway.store.accounts import Device, digest
from wakepost_gateway.store.folder import DataFolder
from wakepost_node.update.description import public_settings
from wakepost_node.update.files import BUNDLE, SETTINGS
from wakepost_tools.bench.broker import secure_wakes
from wakepost_tools.bench.broker.load import SECRET
from wakepost_tools.bench.broker.workloads import SITE, device_name
from wakepost_tools.bench.features.site import Context, Figures, Site
from wakepost_tools.bench.fleet import STATE
from wakepost_tools.bench.timing import run_command
from wakepost_tools.flash.plan import bundle
from wakepost_tools.flash.plan.package import Description

if TYPE_CHECKING:
    from playwright.sync_api import Page

PLATFORM = {"machine": "A module with ESP32", "micropython": [1, 29, 0], "bytecode": 6, "flash": 2**21}
WAKES_AT_ONCE = 100
PAGE_TIMEOUT_MS = 120_000


def fleet(context: Context) -> Figures:
    """5,000 sleeping boards, each with a login and a session. A tenth as many are added and removed"""
    count, folder = context.size(5000), context.folder
    with DataFolder(folder / "data").edit_accounts() as accounts:
        accounts.devices = dict.fromkeys(map(device_name, range(count)), Device(digest(SECRET)))
    with Site(context, 'limits.command_size = "200 MB"') as site:
        _wake_all(site.port, count, _describe_new_board(folder))
        yield site.command("status")
        yield site.command("status --all")
        yield site.get("devices", limit=count)
        yield site.command("configure --all interval=5m")
        yield site.time(
            "POST /api/config", lambda: site.api.post("config", all=True, changes={"interval_s": 60})
        )
        yield site.command("send --all read")
        yield site.command("withdraw --all")
        yield site.time("POST /api/commands", lambda: site.api.post("commands", all=True, command="read"))
        yield site.command("withdraw --all")
        yield from site.page("fleet", "tbody tr", configure=_configure, send=_send)
        yield site.command("update --all --sensor ds18b20:pin=4,name=soil")
        yield site.get("rollout", number=1, limit=count)
        yield from site.page("updates", ".rollouts li")
        yield site.command("rollout cancel 1")
        added = [f"new-{number}" for number in range(context.size(500))]
        yield site.time("wakepost device add NAME...", lambda: run_command(folder, "device", "add", *added))
        yield site.command("device remove new-* --yes")


def _describe_new_board(folder: Path) -> bytes:
    """What a board that `flash` has just set up would say of itself."""
    run_command(folder, "flash", "model", "--sensor", "sht4x", "--wifi", "w", "--output", "model")
    settings = public_settings(json.decode((folder / "model" / SETTINGS).read_bytes()))
    files = bundle.unpack((folder / "model" / BUNDLE).read_bytes())
    return Description(settings, PLATFORM, {}, {path: bundle.stored(files[path]) for path in files}).encode()


def _wake_all(port: int, count: int, description: bytes) -> None:
    for first in range(0, count, WAKES_AT_ONCE):
        with ExitStack() as stack:
            clients = []
            for number in range(first, min(count, first + WAKES_AT_ONCE)):
                clients.append(stack.enter_context(socket.create_connection(("127.0.0.1", port))))
                clients[-1].sendall(_first_wake(number, description))
            for client in clients:
                while client.recv(4096):
                    pass


def _first_wake(number: int, description: bytes) -> bytes:
    prefix = f"{SITE}/{device_name(number)}"
    state = structs.replace(STATE, build="0123456789ab", revision=1, config_version=2, interval_s=900)
    messages = [
        Message(f"{prefix}/state", json.encode(state)),
        Message(UPDATE_TOPIC, b"+" + description),
        Message(UPDATE_TOPIC, b'{"revision":1}'),
    ]
    packets: list[Packet] = [
        Subscribe(2, [Subscription(f"{prefix}/config", 1), Subscription(f"{prefix}/command", 2)]),
        *[Publish(message, 0, False) for message in messages],
    ]
    return secure_wakes.wake_request(number, b'{"temperature":9}', packets)[1] + encode(Disconnect())


def _configure(page: "Page") -> None:
    page.click(".fleet-actions summary")
    page.get_by_label("Value").fill("7")
    _send_to_all(page, "Set for all", form=0)


def _send(page: "Page") -> None:
    page.get_by_label("Command", exact=True).fill("read")
    _send_to_all(page, "Send to all", form=1)


def _send_to_all(page: "Page", button: str, form: int) -> None:
    page.set_default_timeout(PAGE_TIMEOUT_MS)
    page.get_by_role("button", name=button).click()
    page.get_by_role("button", name="Send", exact=True).click()
    page.locator(".fleet-actions form").nth(form).get_by_text("Queued for").wait_for()
